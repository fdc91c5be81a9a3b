//! Compresses sealed segments.
//!
//! A packed segment is an ordinary segment whose frames each hold a run of the original frames,
//! compressed with zstd. Small frames are packed together, or they would not compress.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::disk::AlignedBuf;
use crate::error::During;
use crate::folder::Folder;
use crate::frame::{self, Kind, Label, Payload, field};
use crate::group::Group;
use crate::scanner::Scanner;
use crate::segment::{LogId, Name};
use crate::{Damage, Error, Result};

/// Level 1 is the fastest that still codes entropy, which log text gains most from.
const ZSTD_LEVEL: i32 = 1;

/// A run ends once it is this large. It is also what one flipped bit can cost.
const RUN_BYTES: usize = 128 << 10;
const WRITE_BYTES: usize = 1 << 20;

/// Kind, count, time and length, before each payload in a run.
const INNER_HEADER_BYTES: usize = 17;

/// Writes the packed form of a sealed segment to `draft`, synced, and returns its size. Returns
/// `None` if `cancel` was set meanwhile. A damaged segment is an error: its bytes must be kept.
pub(crate) fn pack(
    folder: &Folder,
    log: LogId,
    job: Job,
    draft: &str,
    cancel: &AtomicBool,
) -> Result<Option<u64>> {
    let mut scanner = Scanner::open(folder, log, job.name)?;
    let damaged = |scanner: &Scanner, bytes, from| {
        Error::Damaged(Damage { path: scanner.path.clone(), bytes, offsets: from..job.end_offset })
    };
    let header = scanner.segment.ok_or_else(|| damaged(&scanner, 0..0, job.end_offset))?;
    let (mut file, path) = (folder.create_draft(draft)?, folder.path(draft));
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).during("compress", &path)?;
    let mut output = Group::opening(header, AlignedBuf::default());
    let (mut run, mut compressed) = (Vec::new(), Vec::new());

    while let Some(label) = gather_run(&mut scanner, &mut run)? {
        if cancel.load(Ordering::Relaxed) {
            return Ok(None);
        }
        compressed.clear();
        compressed.reserve(zstd::compress_bound(run.len()));
        compressor.compress_to_buffer(&run, &mut compressed).during("compress", &path)?;
        output.push(label, &Payload::of_bytes(&compressed));
        if output.bytes.len() >= WRITE_BYTES {
            let whole = output.bytes.whole_blocks_len();
            file.write_at(&output.bytes[..whole], output.block_position).during("write", &path)?;
            output.bytes.drop_whole_blocks();
            output.block_position += whole as u64;
        }
    }
    let end = scanner.position;
    if scanner.resync()?.is_some() || scanner.position > end || output.end_offset != job.end_offset {
        return Err(damaged(&scanner, end..scanner.position, output.end_offset));
    }
    file.write_at(&output.bytes, output.block_position).during("write", &path)?;
    file.sync().during("sync", &path)?;
    Ok(Some(output.end_position()))
}

/// A sealed segment to pack.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job {
    pub name: Name,
    pub end_offset: u64,
}

/// Fills `run` with the next frames, and returns the label of the frame that will hold them.
fn gather_run(scanner: &mut Scanner, run: &mut Vec<u8>) -> Result<Option<Label>> {
    let mut outer = None;
    run.clear();
    while run.len() < RUN_BYTES {
        let Some(header) = scanner.frame()? else { break };
        let label = header.label;
        run.push(label.kind as u8);
        run.extend(label.count.to_le_bytes());
        run.extend(label.time_ms.to_le_bytes());
        run.extend(header.payload_bytes.to_le_bytes());
        run.extend(scanner.payload(scanner.position, &header));
        scanner.position += header.frame_bytes();

        let outer = outer.get_or_insert(Label { kind: Kind::Packed, count: 0, ..label });
        outer.count += label.count;
        outer.time_ms = outer.time_ms.max(label.time_ms);
    }
    Ok(outer)
}

/// The frames inside one packed frame.
#[derive(Default)]
pub(crate) struct Unpacked {
    bytes: Vec<u8>,
    position: usize,
    next_offset: u64,
    decompressor: Option<zstd::bulk::Decompressor<'static>>,
}

impl Unpacked {
    /// `None` if the payload is malformed.
    pub(crate) fn load(&mut self, label: Label, payload: &[u8]) -> Option<()> {
        self.clear();
        let size = zstd::zstd_safe::get_frame_content_size(payload).ok()??;
        self.bytes.reserve(usize::try_from(size).ok().filter(|size| *size <= frame::MAX_STORED_BYTES)?);
        self.next_offset = label.first_offset;
        self.decompressor
            .get_or_insert_default()
            .decompress_to_buffer(payload, &mut self.bytes)
            .ok()
            .map(drop)
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.position = 0;
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.position >= self.bytes.len()
    }

    /// The next frame's label, and where [`Self::payload`] finds its bytes.
    pub(crate) fn next(&mut self) -> Option<(Label, Range<usize>)> {
        let header = self.bytes.get(self.position..)?.first_chunk::<INNER_HEADER_BYTES>()?;
        let label = Label {
            kind: Kind::from_byte(header[0])?,
            first_offset: self.next_offset,
            count: u32::from_le_bytes(field(header, 1)),
            time_ms: i64::from_le_bytes(field(header, 5)),
        };
        let start = self.position + INNER_HEADER_BYTES;
        let end = start + u32::from_le_bytes(field(header, 13)) as usize;
        (self.position, self.next_offset) = (end, label.offsets().end);
        (end <= self.bytes.len()).then_some((label, start..end))
    }

    pub(crate) fn payload(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }
}
