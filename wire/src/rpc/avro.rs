//! The messages of Flume's `AvroSourceProtocol`.
//!
//! Its namespace and hash differ between versions of Flume, and its layout does not. So as a server we
//! agree to any handshake, and as a client we take on whatever protocol the server states.

use super::{Answer, MARK, NATIVE_VERSION, Reply, malformed, quote, unknown_method};
use crate::Headers;
use crate::avro::{put_bytes, put_size, take_blocks, take_bytes, take_event, take_long};

/// `BOTH`, and no protocol, hash or metadata.
const AGREED: [u8; 4] = [0; 4];

/// A protocol, as a handshake names it.
pub(super) struct Offer {
    hash: [u8; 16],
    text: Option<Vec<u8>>,
}

impl Offer {
    /// Flume 1.11's, which spares a round trip there.
    pub(super) const FIRST: Self =
        Self { hash: 0x86aa_dae2_c454_74c0_fe93_ffd0_f235_0a65_u128.to_be_bytes(), text: None };

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.hash);
        put_size(self.text.is_some().into(), out);
        self.text.iter().for_each(|text| put_bytes(text, out));
        out.extend(self.hash);
        out.push(0);
    }
}

/// Takes the server's handshake. The inner value is its own protocol, if it does not know ours.
pub(super) fn take_handshake_reply(input: &mut &[u8]) -> Option<Option<Offer>> {
    let agreement = take_long(input)?;
    let text = take_optional(input, take_bytes)?.map(Vec::from);
    let hash = take_optional(input, |input| input.split_off(..16)?.try_into().ok())?;
    take_optional(input, take_metadata)?;
    match agreement {
        0 | 1 => Some(None),
        2 => Some(Some(Offer { hash: hash?, text })),
        _ => None,
    }
}

pub(super) fn put_call(is_marked: bool, count: usize, events: &[u8], out: &mut Vec<u8>) {
    put_metadata(is_marked, out);
    put_bytes(b"appendBatch", out);
    if count > 0 {
        put_size(count, out);
    }
    out.reserve(events.len() + 1);
    out.extend_from_slice(events);
    out.push(0);
}

pub(super) fn take_reply(input: &mut &[u8]) -> Option<Reply> {
    let turns_native = take_metadata(input)? == Some(NATIVE_VERSION);
    let answer = match (input.split_off_first()?, take_long(input)?) {
        (0, 0) => Answer::Stored,
        (0, 1) => Answer::Failed("FAILED".into()),
        (0, 2) => Answer::Failed("UNKNOWN".into()),
        (1, 0) => Answer::Failed(quote(take_bytes(input)?)),
        _ => return None,
    };
    Some(Reply { answer, turns_native })
}

/// What a call has before its events.
pub(super) struct Head<'a> {
    pub is_marked: bool,
    /// Empty for a ping.
    pub name: &'a [u8],
}

pub(super) fn take_head<'a>(input: &mut &'a [u8], has_handshake: bool) -> Option<Head<'a>> {
    if has_handshake {
        input.split_off(..16)?;
        take_optional(input, take_bytes)?;
        input.split_off(..16)?;
        take_optional(input, take_metadata)?;
    }
    Some(Head { is_marked: take_metadata(input)? >= Some(NATIVE_VERSION), name: take_bytes(input)? })
}

pub(super) fn read_events(
    name: &[u8],
    mut input: &[u8],
    mut push: impl FnMut(&[u8], &Headers<'_>),
) -> Result<(), String> {
    let mut headers = Headers::default();
    let mut take_one = |input: &mut _| take_event(input, &mut headers).map(|body| push(body, &headers));
    let taken = match name {
        b"append" => take_one(&mut input),
        b"appendBatch" => {
            take_blocks(&mut input, |count, input| (0..count).try_for_each(|_| take_one(input)))
        }
        _ => return Err(unknown_method(name)),
    };
    taken.filter(|()| input.is_empty()).ok_or_else(malformed)
}

/// A ping has no `answer`.
pub(super) fn put_reply(has_handshake: bool, is_marked: bool, answer: Option<&Answer>, out: &mut Vec<u8>) {
    if has_handshake {
        out.extend(AGREED);
    }
    let Some(answer) = answer else { return };
    put_metadata(is_marked, out);
    match answer {
        Answer::Stored => out.extend([0, 0]),
        Answer::Full | Answer::Failed(_) => out.extend([0, 2]),
        Answer::Refused(why) => {
            out.extend([1, 0]);
            put_bytes(why.as_bytes(), out);
        }
    }
}

fn put_metadata(is_marked: bool, out: &mut Vec<u8>) {
    if is_marked {
        put_size(1, out);
        put_bytes(MARK.as_bytes(), out);
        put_bytes(&[NATIVE_VERSION], out);
    }
    out.push(0);
}

/// Returns the value of the mark, if it is there.
fn take_metadata(input: &mut &[u8]) -> Option<Option<u8>> {
    let mut version = None;
    take_blocks(input, |count, input| {
        for _ in 0..count {
            let (name, value) = (take_bytes(input)?, take_bytes(input)?);
            version = value.first().copied().filter(|_| name == MARK.as_bytes()).or(version);
        }
        Some(())
    })?;
    Some(version)
}

/// A union of null and one other type.
fn take_optional<'a, T>(
    input: &mut &'a [u8],
    take: impl FnOnce(&mut &'a [u8]) -> Option<T>,
) -> Option<Option<T>> {
    match take_long(input)? {
        0 => Some(None),
        1 => take(input).map(Some),
        _ => None,
    }
}
