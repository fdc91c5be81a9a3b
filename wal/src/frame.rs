//! The frame: the unit that is checksummed, and that survives a crash whole or not at all.
//!
//! The header's checksum covers the payload's checksum, and is bound to the log, the segment and
//! the position. So the payload can be summed before the frame has a place, and neither stale
//! bytes nor a frame quoted inside an event are ever accepted.

use std::ops::Range;

use crate::events::Index;
use crate::segment::{LogId, MAX_NUMBER};
use crate::state::{self, Change, State};
use crate::{Batch, Error, Result, varint};

/// The most that a batch and its changes may take together.
pub const MAX_FRAME_BYTES: usize = 128 << 20;

pub(crate) const HEADER_BYTES: usize = 40;
pub(crate) const MAGIC: &[u8; 3] = b"\xF1\x0Ff";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Changes to the state, then events.
    Batch = 1,
    /// The whole state.
    Snapshot = 2,
    /// Other frames, compressed.
    Packed = 3,
}

impl Kind {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Batch, Self::Snapshot, Self::Packed].into_iter().find(|kind| *kind as u8 == byte)
    }
}

/// What a frame holds, wherever it is stored.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Label {
    pub kind: Kind,
    pub first_offset: u64,
    pub count: u32,
    pub time_ms: i64,
}

impl Label {
    pub(crate) fn offsets(&self) -> Range<u64> {
        self.first_offset..self.first_offset.saturating_add(self.count.into())
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub label: Label,
    pub payload_bytes: u32,
    pub payload_crc: u32,
    /// How many of the bytes before this frame were not yet synced when it was written.
    pub unsynced_bytes: u32,
}

/// Binds header checksums to one segment of one log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Salt(u32);

impl Salt {
    pub(crate) fn new(log: LogId, sequence: u64) -> Self {
        let mut crc = crc32fast::Hasher::new();
        crc.update(&log.0);
        crc.update(&sequence.to_le_bytes());
        Self(crc.finalize())
    }

    fn checksum(self, position: u64, header: &[u8; HEADER_BYTES]) -> u32 {
        let mut covered = [0; 8 + HEADER_BYTES - 4];
        covered[..8].copy_from_slice(&position.to_le_bytes());
        covered[8..].copy_from_slice(&header[..HEADER_BYTES - 4]);
        let mut crc = crc32fast::Hasher::new_with_initial(self.0);
        crc.update(&covered);
        crc.finalize()
    }
}

/// The `N` bytes at `at`, for `from_le_bytes`.
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

impl Header {
    pub(crate) fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.payload_bytes)
    }

    pub(crate) fn encode(&self, salt: Salt, position: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..3].copy_from_slice(MAGIC);
        bytes[3] = self.label.kind as u8;
        bytes[4..8].copy_from_slice(&self.label.count.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.label.first_offset.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.label.time_ms.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.unsynced_bytes.to_le_bytes());
        bytes[28..32].copy_from_slice(&self.payload_bytes.to_le_bytes());
        bytes[32..36].copy_from_slice(&self.payload_crc.to_le_bytes());
        let checksum = salt.checksum(position, &bytes);
        bytes[36..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8], salt: Salt, position: u64) -> Option<Self> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>()?;
        if !bytes.starts_with(MAGIC) || u32::from_le_bytes(field(bytes, 36)) != salt.checksum(position, bytes)
        {
            return None;
        }
        let header = Self {
            label: Label {
                kind: Kind::from_byte(bytes[3])?,
                count: u32::from_le_bytes(field(bytes, 4)),
                first_offset: u64::from_le_bytes(field(bytes, 8)),
                time_ms: i64::from_le_bytes(field(bytes, 16)),
            },
            unsynced_bytes: u32::from_le_bytes(field(bytes, 24)),
            payload_bytes: u32::from_le_bytes(field(bytes, 28)),
            payload_crc: u32::from_le_bytes(field(bytes, 32)),
        };
        (header.payload_bytes as usize <= MAX_STORED_BYTES && header.label.first_offset <= MAX_NUMBER)
            .then_some(header)
    }
}

/// Above [`MAX_FRAME_BYTES`], because packing can add to a frame that does not compress.
pub(crate) const MAX_STORED_BYTES: usize = 2 * MAX_FRAME_BYTES;

/// A payload, in the pieces that it was given in.
pub(crate) struct Payload<'a> {
    head: Vec<u8>,
    rest: [&'a [u8]; 3],
}

impl<'a> Payload<'a> {
    pub(crate) fn of_batch(batch: &'a Batch<'_>, changes: &[Change]) -> Result<Self> {
        let mut head = Vec::new();
        varint::put_bytes(&mut head, &if changes.is_empty() { Vec::new() } else { state::encode(changes) });
        let payload = Self { rest: batch.encode(&mut head), head };
        match payload.len() {
            len if len > MAX_FRAME_BYTES => Err(Error::TooLarge(len)),
            _ => Ok(payload),
        }
    }

    pub(crate) fn of_bytes(bytes: &'a [u8]) -> Self {
        Self { head: Vec::new(), rest: [bytes, &[], &[]] }
    }

    pub(crate) fn owning(bytes: Vec<u8>) -> Self {
        Self { head: bytes, rest: [&[]; 3] }
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        [&self.head[..]].into_iter().chain(self.rest)
    }

    pub(crate) fn len(&self) -> usize {
        self.parts().map(<[u8]>::len).sum()
    }

    /// Apart from the header, so that it can be taken before any lock is.
    pub(crate) fn crc(&self) -> u32 {
        let mut crc = crc32fast::Hasher::new();
        self.parts().for_each(|part| crc.update(part));
        crc.finalize()
    }
}

/// The changes in the payload of a batch. `None` if they are malformed.
pub(crate) fn changes(mut payload: &[u8]) -> Option<Vec<Change>> {
    match varint::take_bytes(&mut payload)? {
        [] => Some(Vec::new()),
        changes => postcard::from_bytes(changes).ok(),
    }
}

/// Applies a frame to `state`. `None` if its payload is malformed.
pub(crate) fn replay(label: Label, payload: &[u8], state: &mut State) -> Option<()> {
    match label.kind {
        Kind::Snapshot => *state = postcard::from_bytes(payload).ok()?,
        Kind::Batch => state.apply(label, &changes(payload)?),
        Kind::Packed => return None,
    }
    Some(())
}

/// Checks the layout of payloads, as a reader and recovery would find it.
#[derive(Default)]
pub(crate) struct Checker(Index);

impl Checker {
    /// `None` if the payload is malformed.
    pub(crate) fn check(&mut self, label: Label, payload: &[u8]) -> Option<()> {
        replay(label, payload, &mut State::default())?;
        if label.count > 0 { self.0.build(payload, label.count as usize) } else { Some(()) }
    }
}
