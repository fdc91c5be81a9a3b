//! Compresses a sealed segment: the result is an ordinary segment, of packed frames only.
//!
//! Small frames are packed together, or they would not compress.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use flumen_host::now_ms;

use crate::disk::{AlignedBuf, File};
use crate::error::During;
use crate::folder::Folder;
use crate::frame::{Checker, Kind, Label, Payload};
use crate::group::Group;
use crate::packed::{Packer, THOROUGH, Unpacked};
use crate::scanner::Scanner;
use crate::segment::{self, LogId, Name};
use crate::walk::walk;
use crate::{Damage, Error, Result};

/// Frames share a run up to this size, since one flipped bit costs all of it.
const RUN_BYTES: usize = 128 << 10;
const WRITE_BYTES: usize = 1 << 20;

/// What becomes of damaged bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnDamage {
    /// They are an error, since the segment is their only copy.
    Fail,
    LeaveOut,
}

/// Writes the packed form of a sealed segment to `draft`, synced, and returns its size. Fails with
/// [`Error::Closed`] once `cancel` is set.
pub(crate) fn pack(
    folder: &Folder,
    log: LogId,
    name: Name,
    draft: &str,
    on_damage: OnDamage,
    cancel: &AtomicBool,
) -> Result<u64> {
    let mut scanner = Scanner::open(folder, log, name)?;
    let Name { sequence, first_offset, .. } = name;
    let header = match (scanner.segment, on_damage) {
        (Some(header), _) => header,
        // A time that is too late only keeps the segment before for longer.
        (None, OnDamage::LeaveOut) => {
            segment::Header { log, epoch: 0, sequence, first_offset, previous_latest_ms: now_ms() }
        }
        (None, OnDamage::Fail) => {
            let bytes = 0..segment::HEADER_BYTES as u64;
            return Err(Error::Damaged(Damage { path: scanner.path, bytes, offsets: 0..0 }));
        }
    };
    let (file, path) = (folder.create_draft(draft)?, folder.path(draft));
    let mut output =
        Output { file, group: Group::opening(header, AlignedBuf::default()), packer: Packer::default() };
    let (mut unpacked, mut checker) = (Unpacked::default(), Checker::default());
    let ending = walk(&mut scanner, first_offset, u64::MAX, |label, payload| {
        if cancel.load(Ordering::Relaxed) {
            return Err(Error::Closed);
        }
        output.make_way_for(label, payload.len()).during("write", &path)?;
        let copied = unpacked.visit(label, payload, |label, payload| {
            checker.check(label, payload).map(|()| output.packer.push(label, &Payload::of_bytes(payload)))
        });
        Ok(copied.is_some())
    })?;
    // A gap has no bytes to keep, and is as plain to see in the packed form.
    match ending.damage.into_iter().find(|damage| !damage.bytes.is_empty()) {
        Some(damage) if on_damage == OnDamage::Fail => Err(Error::Damaged(damage)),
        _ => output.finish().during("write", &path),
    }
}

struct Output {
    file: Box<dyn File>,
    group: Group,
    packer: Packer,
}

impl Output {
    /// Ends the run if the next frame does not fit in it, or does not continue its offsets.
    fn make_way_for(&mut self, next: Label, payload_bytes: usize) -> io::Result<()> {
        let fits = next.kind != Kind::Packed && self.packer.len() + payload_bytes <= RUN_BYTES;
        if !fits || !self.packer.is_continued_by(next) {
            self.end_run()?;
        }
        let Group { bytes, block_position, .. } = &mut self.group;
        if bytes.len() >= WRITE_BYTES {
            let whole = bytes.whole_blocks_len();
            self.file.write_at(&bytes[..whole], *block_position)?;
            bytes.drop_whole_blocks();
            *block_position += whole as u64;
        }
        Ok(())
    }

    fn end_run(&mut self) -> io::Result<()> {
        if let Some((label, payload)) = self.packer.finish(THOROUGH)? {
            self.group.push(label, &payload, payload.crc());
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<u64> {
        self.end_run()?;
        self.file.write_at(&self.group.bytes, self.group.block_position)?;
        self.file.sync("packed")?;
        Ok(self.group.end_position())
    }
}
