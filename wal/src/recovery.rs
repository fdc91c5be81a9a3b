//! Finds out what a log holds, and makes its tail fit to append after.
//!
//! Every segment begins with a snapshot of the state, so this reads one segment however long the
//! log is, and an older one only if that snapshot is damaged. Each step can be repeated, so a crash
//! in the middle does no harm.

use std::path::{Path, PathBuf};

use crate::checkpoint::{self, Mark};
use crate::delivery::Delivery;
use crate::disk::{AlignedBuf, BLOCK_BYTES, File};
use crate::error::During;
use crate::folder::Folder;
use crate::frame::{self, Kind, Label};
use crate::packed::Unpacked;
use crate::scanner::Scanner;
use crate::segment::{LogId, Name};
use crate::walk::{Ending, walk};
use crate::{Damage, Error, Result, State};

/// What opening a log found wrong with it.
#[derive(Debug, Clone, Default)]
pub struct Recovery {
    /// The size of the unfinished write that was cut from the end. None of it was acknowledged.
    pub torn_bytes: u64,
    /// Where a copy of those bytes is kept.
    pub torn_copy: Option<PathBuf>,
    /// Synced bytes that cannot be read back. They are left where they are.
    pub damage: Vec<Damage>,
}

pub(crate) struct Survey {
    pub log: LogId,
    pub segments: Vec<Name>,
    pub state: State,
    pub end_offset: u64,
    /// The latest append time in the newest segment.
    pub latest_ms: i64,
    pub newest: Name,
    mark: Mark,
    /// How that segment ends, with the damage in all that was read.
    pub ending: Ending,
}

impl Survey {
    /// Reads only. `None` if the folder has no segments.
    pub(crate) fn take(folder: &Folder) -> Result<Option<Self>> {
        let checkpoint = checkpoint::read(folder)?;
        let segments = folder.segments()?;
        let Some(&newest) = segments.last() else { return Ok(None) };
        let log = folder.identify(&segments)?;
        let mark = Mark::proven_by(checkpoint, log);

        let (state, ending) = Default::default();
        let mut survey = Self { log, segments, state, end_offset: 0, latest_ms: 0, newest, mark, ending };
        survey.replay(folder)?;
        Ok(Some(survey))
    }

    /// Of a log that another process may be writing, and so packing and removing segments of.
    pub(crate) fn of_existing(folder: &Folder) -> Result<Self> {
        let mut attempts = std::iter::repeat_with(|| Self::take(folder)).take(8);
        let survey = attempts.find(|survey| !survey.as_ref().is_err_and(Error::is_not_found));
        survey.unwrap_or_else(|| Self::take(folder))?.ok_or_else(|| Error::NotALog(folder.dir.clone()))
    }

    fn replay(&mut self, folder: &Folder) -> Result<()> {
        let mut state = State::default();
        state.delivery = Delivery::up_to(self.segments[0].first_offset);
        let (mut unpacked, mut damage) = (Unpacked::default(), Vec::new());
        for &name in &self.segments[newest_snapshot(folder, self.log, &self.segments)?..] {
            let (mut scanner, mut latest_ms) = (Scanner::open(folder, self.log, name)?, 0);
            damage.append(&mut self.ending.damage);
            self.ending = walk(&mut scanner, name.first_offset, self.synced_to(name), |label, payload| {
                latest_ms = latest_ms.max(if label.count > 0 { label.time_ms } else { 0 });
                let replay = |label: Label, payload: &[u8]| frame::replay(label, payload, &mut state);
                Ok(unpacked.visit(label, payload, replay).is_some())
            })?;
            self.latest_ms = latest_ms;
        }
        // Offsets that were acknowledged are not handed out again, even if their bytes are gone.
        self.ending.expect_offsets_to(self.mark.end_offset, &folder.path(self.newest));
        self.ending.damage.splice(..0, damage);
        self.end_offset = self.ending.end_offset;
        state.delivery.clip(self.end_offset);
        self.state = state;
        Ok(())
    }

    /// How far a segment is known to have been synced, without reading it.
    pub(crate) fn synced_to(&self, name: Name) -> u64 {
        match name.sequence {
            _ if name != self.newest || name.is_packed => u64::MAX,
            sequence if sequence < self.mark.sequence => u64::MAX,
            sequence if sequence == self.mark.sequence => self.mark.position,
            _ => 0,
        }
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.newest.sequence.max(self.mark.sequence) + 1
    }

    /// Cuts a torn tail, and makes what is left durable.
    pub(crate) fn mend(&self, folder: &Folder) -> Result<Recovery> {
        let Ending { position, torn_to, unproven_from, damage, .. } = &self.ending;
        let mut recovery =
            Recovery { torn_bytes: torn_to - position, torn_copy: None, damage: damage.clone() };
        if !self.newest.is_packed {
            let path = folder.path(self.newest);
            if recovery.torn_bytes > 0 {
                // The copy is for the curious. A full disk must not keep the log from opening.
                recovery.torn_copy = folder.set_aside(&path, *position..*torn_to).ok();
            }
            rewrite_tail(folder, &path, *unproven_from, *position)?;
        }
        // A kill can come between a rename and its sync. Only then may a packed twin replace anything.
        folder.sync("recovered-names")?;
        for twin in folder.segment_files()?.iter().filter(|name| self.segments.binary_search(name).is_err()) {
            folder.remove(twin)?;
        }
        Ok(recovery)
    }
}

/// The index of the newest segment whose snapshot is whole, or else of the oldest.
fn newest_snapshot(folder: &Folder, log: LogId, segments: &[Name]) -> Result<usize> {
    for (index, name) in segments.iter().enumerate().rev() {
        if snapshot(folder, log, *name)?.is_some() {
            return Ok(index);
        }
    }
    Ok(0)
}

/// The time and the state at the start of a segment. `None` if that is damaged.
pub(crate) fn snapshot(folder: &Folder, log: LogId, name: Name) -> Result<Option<(i64, State)>> {
    let mut scanner = Scanner::open(folder, log, name)?;
    let Some(header) = scanner.frame()? else { return Ok(None) };
    // A repaired segment may have lost its snapshot, and begin with a whole frame all the same.
    let mut state = None;
    Unpacked::default().visit(header.label, scanner.payload(scanner.position, &header), |label, payload| {
        state = (label.kind == Kind::Snapshot)
            .then(|| Some((label.time_ms, postcard::from_bytes(payload).ok()?)))
            .flatten();
        None
    });
    Ok(state)
}

/// Writes the last group again before syncing it: after a failed sync the page cache can hold
/// bytes that the device lacks, and that no later sync would write.
fn rewrite_tail(folder: &Folder, path: &Path, from: u64, end: u64) -> Result<()> {
    let (start, mut tail) = (from - from % BLOCK_BYTES as u64, AlignedBuf::default());
    tail.extend(&folder.read(path, start..end)?);
    let blocks = tail.padded();
    let rewrite = |mut file: Box<dyn File>| {
        file.write_at(blocks, start)?;
        file.truncate(start + blocks.len() as u64)?;
        file.sync("recovered-tail")
    };
    folder.disk.edit(path).and_then(rewrite).during("mend", path)
}
