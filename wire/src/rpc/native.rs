//! What two Flumens say to each other.
//!
//! A call is one zstd frame, with its size and checksum. In it are an optional [`Stamp`], as postcard writes
//! it, and events as Avro data up to the end. A reply is one byte and, for a refusal, the reason.

use std::cell::RefCell;
use std::io;

use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe;

use super::{Answer, malformed, quote};
use crate::Headers;
use crate::avro::take_event;

/// Higher levels save a few percent of log lines, and no longer keep up with a gigabit link.
const ZSTD_LEVEL: i32 = 1;

/// Says which events a batch has, so that a receiver can tell if it has them already.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Stands for the sender's log, the epoch that wrote the events, and the generation of their delivery.
    pub series: u128,
    /// The offset of the first event. The others follow without a gap.
    pub first: u64,
    /// The sender has recorded all events before this offset as delivered.
    pub settled: u64,
    /// When they were appended: so many events, at this time.
    pub appended: Vec<(u32, i64)>,
}

impl Stamp {
    /// How many events it stands for.
    pub fn count(&self) -> u64 {
        self.appended.iter().map(|(count, _)| u64::from(*count)).sum()
    }
}

pub(super) fn compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(ZSTD_LEVEL)?;
    compressor.include_checksum(true)?;
    Ok(compressor)
}

pub(super) fn pack(
    compressor: &mut Compressor<'_>,
    stamp: Option<&Stamp>,
    events: &[u8],
) -> io::Result<Vec<u8>> {
    let mut raw = postcard::to_stdvec(&stamp).map_err(io::Error::other)?;
    raw.extend_from_slice(events);
    compressor.compress(&raw)
}

/// The size that a call unpacks to. `None` if it is garbled.
pub(super) fn unpacked_bytes(message: &[u8]) -> Option<usize> {
    zstd_safe::get_frame_content_size(message).ok()??.try_into().ok()
}

/// Makes no more than `bytes`, whatever the message says.
pub(super) fn unpack(message: &[u8], bytes: usize) -> io::Result<Vec<u8>> {
    // One for all the connections of a source.
    thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
    let mut raw = Vec::with_capacity(bytes);
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress_to_buffer(message, &mut raw))?;
    Ok(raw)
}

pub(super) fn read_events(
    raw: &[u8],
    mut push: impl FnMut(&[u8], &Headers<'_>),
) -> Result<Option<Stamp>, String> {
    let (stamp, mut input) = postcard::take_from_bytes::<Option<Stamp>>(raw).map_err(|_| malformed())?;
    let (mut headers, mut count) = (Headers::default(), 0);
    while !input.is_empty() {
        push(take_event(&mut input, &mut headers).ok_or_else(malformed)?, &headers);
        count += 1;
    }
    match stamp {
        Some(stamp) if stamp.count() != count || stamp.first.checked_add(count).is_none() => Err(malformed()),
        stamp => Ok(stamp),
    }
}

pub(super) fn put_reply(answer: &Answer, out: &mut Vec<u8>) {
    match answer {
        Answer::Stored => out.push(0),
        Answer::Full | Answer::Failed(_) => out.push(1),
        Answer::Refused(why) => out.extend([&[2], why.as_bytes()].concat()),
    }
}

pub(super) fn read_reply(message: &[u8]) -> Option<Answer> {
    match message {
        [0] => Some(Answer::Stored),
        [1] => Some(Answer::Full),
        [2, why @ ..] => Some(Answer::Refused(quote(why))),
        _ => None,
    }
}
