//! Segment files: their names and their headers.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::frame::field;
use crate::{Error, Result};

/// The version of the format that this release writes, and the newest that it reads.
const FORMAT_VERSION: u32 = 1;

/// Segments and the checkpoint both begin with a block of this size.
pub(crate) const HEADER_BYTES: usize = 64;

/// No log gets this far, so a larger sequence or offset is not ours, and adding to one cannot overflow.
pub(crate) const MAX_NUMBER: u64 = 1 << 62;

/// The random identity of a log, fixed when it is created.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogId(pub(crate) [u8; 16]);

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// What a segment's file name says. The order is the log's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub sequence: u64,
    pub first_offset: u64,
    pub is_packed: bool,
}

impl Name {
    pub(crate) fn parse(file_name: &str) -> Option<Self> {
        let (numbers, extension) = file_name.split_once('.')?;
        let (sequence, first_offset) = numbers.split_once('-')?;
        let name = Self {
            sequence: sequence.parse().ok()?,
            first_offset: first_offset.parse().ok()?,
            is_packed: extension == "zseg",
        };
        (name.to_string() == file_name && name.sequence.max(name.first_offset) <= MAX_NUMBER).then_some(name)
    }

    pub(crate) fn packed(self) -> Self {
        Self { is_packed: true, ..self }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = if self.is_packed { "zseg" } else { "seg" };
        write!(f, "{:010}-{:020}.{extension}", self.sequence, self.first_offset)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub log: LogId,
    pub epoch: u64,
    pub sequence: u64,
    pub first_offset: u64,
    /// The latest append time of any event in the segment before, or 0 if that has none.
    pub previous_latest_ms: i64,
}

impl Header {
    const MAGIC: &[u8; 8] = b"FLUMENSG";

    pub(crate) fn name(&self) -> Name {
        Name { sequence: self.sequence, first_offset: self.first_offset, is_packed: false }
    }

    pub(crate) fn encode(&self) -> [u8; HEADER_BYTES] {
        let words = [self.epoch, self.sequence, self.first_offset, self.previous_latest_ms as u64];
        encode_block(Self::MAGIC, self.log, words)
    }

    /// `None` if the bytes are damaged.
    pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<Option<Self>> {
        Ok(decode_block(Self::MAGIC, bytes, path)?.map(|(log, [epoch, sequence, first_offset, latest])| {
            Self { log, epoch, sequence, first_offset, previous_latest_ms: latest as i64 }
        }))
    }

    /// Undoes one flipped bit. Without the log's identity, no frame of it could be checked.
    pub(crate) fn decode_but_for_a_bit(bytes: Vec<u8>, path: &Path) -> Option<Self> {
        (0..8 * bytes.len()).find_map(|bit| {
            let mut mended = bytes.clone();
            mended[bit / 8] ^= 1 << (bit % 8);
            Self::decode(&mended, path).ok()?
        })
    }
}

pub(crate) fn encode_block(magic: &[u8; 8], log: LogId, words: [u64; 4]) -> [u8; HEADER_BYTES] {
    let mut bytes = [0; HEADER_BYTES];
    bytes[..8].copy_from_slice(magic);
    bytes[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    bytes[12..28].copy_from_slice(&log.0);
    bytes[28..60].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    let crc = crc32fast::hash(&bytes[..60]);
    bytes[60..].copy_from_slice(&crc.to_le_bytes());
    bytes
}

/// The checksum comes first, so that rot in the version is not taken for a newer release.
pub(crate) fn decode_block(magic: &[u8; 8], bytes: &[u8], path: &Path) -> Result<Option<(LogId, [u64; 4])>> {
    let Some(bytes) = bytes.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    if !bytes.starts_with(magic) || u32::from_le_bytes(field(bytes, 60)) != crc32fast::hash(&bytes[..60]) {
        return Ok(None);
    }
    match u32::from_le_bytes(field(bytes, 8)) {
        version if version > FORMAT_VERSION => Err(Error::NewerFormat { path: path.to_owned(), version }),
        _ => Ok(Some((
            LogId(field(bytes, 12)),
            [28, 36, 44, 52].map(|at| u64::from_le_bytes(field(bytes, at))),
        ))),
    }
}
