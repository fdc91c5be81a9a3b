//! The messages of Flume's `ThriftSourceProtocol`.

use super::{Answer, NATIVE_VERSION, Reply, malformed, quote, unknown_method};
use crate::Headers;
use crate::thrift::{Head, Protocol, STOP, Type};

/// The mark is this field of the arguments and of the result. Thrift skips fields that it does not know.
const MARK_FIELD: i16 = 0x464c;

/// The beginning of an event, up to its body.
pub(super) fn put_headers<'a>(
    protocol: Protocol,
    count: usize,
    headers: impl Iterator<Item = (&'a str, &'a str)>,
    out: &mut Vec<u8>,
) {
    protocol.put_field(0, 1, Type::Map, out);
    protocol.put_map(count, Type::Bytes, Type::Bytes, out);
    headers.flat_map(<[_; 2]>::from).for_each(|text| protocol.put_bytes(text.as_bytes(), out));
    protocol.put_field(1, 2, Type::Bytes, out);
}

#[inline]
pub(super) fn put_body(protocol: Protocol, body: &[u8], out: &mut Vec<u8>) {
    protocol.put_bytes(body, out);
    out.push(STOP);
}

pub(super) fn put_call(
    protocol: Protocol,
    serial: u32,
    is_marked: bool,
    count: usize,
    events: &[u8],
    out: &mut Vec<u8>,
) {
    protocol.put_head(Head { name: b"appendBatch", kind: Head::CALL, serial }, out);
    protocol.put_field(0, 1, Type::List, out);
    protocol.put_list(count, Type::Struct, out);
    out.reserve(events.len() + 1);
    out.extend_from_slice(events);
    end_struct(protocol, 1, is_marked, out);
}

/// With the serial number of its call.
pub(super) fn take_reply(protocol: Protocol, input: &mut &[u8]) -> Option<(u32, Reply)> {
    let (head, mut answer, mut turns_native) = (protocol.take_head(input)?, None, false);
    protocol.take_struct(input, |id, field, input| {
        match (head.kind, id, field) {
            (Head::REPLY, 0, Type::I32) => {
                answer = Some(match protocol.take_i32(input)? {
                    0 => Answer::Stored,
                    1 => Answer::Failed("FAILED".into()),
                    2 => Answer::Failed("ERROR".into()),
                    _ => Answer::Failed("UNKNOWN".into()),
                });
            }
            (Head::REPLY, MARK_FIELD, Type::I32) => {
                turns_native = protocol.take_i32(input)? == i32::from(NATIVE_VERSION);
            }
            (Head::EXCEPTION, 1, Type::Bytes) => {
                answer = Some(Answer::Failed(quote(protocol.take_bytes(input)?)))
            }
            _ => protocol.skip(field, input)?,
        }
        Some(())
    })?;
    let answer = answer.unwrap_or_else(|| Answer::Failed("with no result".into()));
    Some((head.serial, Reply { answer, turns_native }))
}

/// Returns whether the call has the mark.
pub(super) fn read_events(
    protocol: Protocol,
    name: &[u8],
    mut input: &[u8],
    mut push: impl FnMut(&[u8], &Headers<'_>),
) -> Result<bool, String> {
    let wanted = match name {
        b"append" => Type::Struct,
        b"appendBatch" => Type::List,
        _ => return Err(unknown_method(name)),
    };
    let (mut headers, mut has_events, mut is_marked) = (Headers::default(), false, false);
    let taken = protocol.take_struct(&mut input, |id, field, input| match (id, field) {
        (1, _) if field == wanted => {
            let (count, item) = if field == Type::List { protocol.take_list(input)? } else { (1, field) };
            has_events = count == 0 || item == Type::Struct;
            (0..count)
                .try_for_each(|_| take_event(protocol, input, &mut headers).map(|body| push(body, &headers)))
        }
        (MARK_FIELD, Type::I32) => {
            protocol.take_i32(input).map(|newest| is_marked = newest >= i32::from(NATIVE_VERSION))
        }
        _ => protocol.skip(field, input),
    });
    taken.filter(|()| has_events && input.is_empty()).map(|()| is_marked).ok_or_else(malformed)
}

#[inline]
fn take_event<'a>(protocol: Protocol, input: &mut &'a [u8], headers: &mut Headers<'a>) -> Option<&'a [u8]> {
    let (mut body, mut has_headers) = (None, false);
    protocol.take_struct(input, |id, field, input| match (id, field) {
        (1, Type::Map) => {
            has_headers = true;
            headers.take(input, |headers, input| {
                let (count, types) = protocol.take_map(input)?;
                (count == 0 || types == [Type::Bytes; 2]).then_some(())?;
                (0..count)
                    .try_for_each(|_| headers.add(protocol.take_bytes(input)?, protocol.take_bytes(input)?))
            })
        }
        (2, Type::Bytes) => protocol.take_bytes(input).map(|bytes| body = Some(bytes)),
        (1 | 2, _) => None,
        _ => protocol.skip(field, input),
    })?;
    if !has_headers {
        headers.clear();
    }
    body
}

pub(super) fn put_reply(
    protocol: Protocol,
    call: Head<'_>,
    is_marked: bool,
    answer: &Answer,
    out: &mut Vec<u8>,
) {
    if let Answer::Refused(why) = answer {
        protocol.put_head(Head { kind: Head::EXCEPTION, ..call }, out);
        protocol.put_field(0, 1, Type::Bytes, out);
        protocol.put_bytes(why.as_bytes(), out);
        return out.push(STOP);
    }
    protocol.put_head(Head { kind: Head::REPLY, ..call }, out);
    protocol.put_field(0, 0, Type::I32, out);
    protocol.put_i32((*answer != Answer::Stored).into(), out);
    end_struct(protocol, 0, is_marked, out);
}

fn end_struct(protocol: Protocol, last_field: i16, is_marked: bool, out: &mut Vec<u8>) {
    if is_marked {
        protocol.put_field(last_field, MARK_FIELD, Type::I32, out);
        protocol.put_i32(i32::from(NATIVE_VERSION), out);
    }
    out.push(STOP);
}
