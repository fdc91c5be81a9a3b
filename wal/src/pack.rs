//! Compresses a sealed segment: the result is an ordinary segment, of packed frames only.
//!
//! Small frames are packed together, or they would not compress.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::disk::AlignedBuf;
use crate::error::During;
use crate::folder::Folder;
use crate::frame::Payload;
use crate::group::Group;
use crate::packed::{Packer, THOROUGH, Unpacked};
use crate::scanner::Scanner;
use crate::segment::{LogId, Name};
use crate::{Damage, Error, Result};

/// A run ends once it is this large. It is also what one flipped bit can cost.
const RUN_BYTES: usize = 128 << 10;
const WRITE_BYTES: usize = 1 << 20;

/// A sealed segment to pack.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job {
    pub name: Name,
    pub end_offset: u64,
}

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
    let (mut output, mut packer) = (Group::opening(header, AlignedBuf::default()), Packer::default());
    let mut unpacked = Unpacked::default();
    loop {
        let frame = scanner.frame()?;
        let ends_run = packer.len() >= RUN_BYTES || frame.is_none();
        if ends_run && let Some((label, payload)) = packer.finish(THOROUGH).during("compress", &path)? {
            output.push(label, &payload, payload.crc());
        }
        let Some(frame) = frame else { break };
        let payload = scanner.payload(scanner.position, &frame);
        if unpacked
            .visit(frame.label, payload, |label, payload| packer.push(label, &Payload::of_bytes(payload)))
            .is_none()
        {
            return Err(damaged(&scanner, scanner.position..scanner.position, frame.label.first_offset));
        }
        scanner.position += frame.frame_bytes();

        if cancel.load(Ordering::Relaxed) {
            return Ok(None);
        }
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
    file.sync("packed").during("sync", &path)?;
    Ok(Some(output.end_position()))
}
