//! Finds out what a log holds, and makes its tail fit to append after.
//!
//! Every segment begins with a snapshot of the state, so this reads one segment however long the
//! log is, and an older one only if that snapshot is damaged. Each step can be repeated, so a crash
//! in the middle does no harm.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::checkpoint::{self, Mark};
use crate::disk::{AlignedBuf, BLOCK_BYTES, Disk};
use crate::error::During;
use crate::folder::Folder;
use crate::frame;
use crate::offsets::Delivery;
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

/// A log at a glance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summary {
    /// Which log it is.
    pub id: LogId,
    /// The number of undelivered events.
    pub backlog: u64,
}

impl Summary {
    /// Looks at the log in `dir` without changing it. Another process may be writing it.
    pub fn of(dir: &Path, disk: Arc<dyn Disk>) -> Result<Self> {
        let survey = Survey::take(&Folder { disk, dir: dir.to_owned() })?;
        let Survey { log, end_offset, state, .. } = survey.ok_or_else(|| Error::NotALog(dir.to_owned()))?;
        Ok(Self { id: log, backlog: end_offset.saturating_sub(state.delivery.count()) })
    }
}

pub(crate) struct Survey {
    pub log: LogId,
    pub segments: Vec<Name>,
    pub state: State,
    pub end_offset: u64,
    pub next_sequence: u64,
    /// The latest append time in the newest segment.
    pub latest_ms: i64,
    newest: Name,
    /// How that segment ends, with the damage in all that was read.
    ending: Ending,
}

impl Survey {
    /// Reads only. `None` if the folder has no segments.
    pub(crate) fn take(folder: &Folder) -> Result<Option<Self>> {
        let checkpoint = checkpoint::read(folder)?;
        let segments = folder.segments()?;
        let Some(&newest) = segments.last() else { return Ok(None) };
        let log = folder.identify(&segments)?.ok_or_else(|| Error::NotALog(folder.dir.clone()))?;
        let mark = Mark::proven_by(checkpoint, log);

        let mut state = State::default();
        state.delivery = Delivery::up_to(segments[0].first_offset);
        let (mut ending, mut latest_ms, mut damage) = (Ending::default(), 0, Vec::new());
        let mut unpacked = Unpacked::default();
        for &name in &segments[newest_snapshot(folder, log, &segments)?..] {
            let synced_to = match name.sequence {
                _ if name != newest || name.is_packed => u64::MAX,
                sequence if sequence < mark.sequence => u64::MAX,
                sequence if sequence == mark.sequence => mark.position,
                _ => 0,
            };
            latest_ms = 0;
            ending = walk(
                &mut Scanner::open(folder, log, name)?,
                name.first_offset,
                synced_to,
                |label, payload| {
                    // A payload that has the right checksum and the wrong layout changes nothing.
                    unpacked.visit(label, payload, |label, payload| {
                        frame::replay(label.kind, payload, &mut state);
                    });
                    latest_ms = latest_ms.max(if label.count > 0 { label.time_ms } else { 0 });
                },
            )?;
            damage.append(&mut ending.damage);
        }
        // Offsets that were acknowledged are not handed out again, even if their bytes are gone.
        if mark.end_offset > ending.end_offset {
            let (bytes, offsets) = (ending.position..ending.position, ending.end_offset..mark.end_offset);
            damage.push(Damage { path: folder.path(newest), bytes, offsets });
        }
        let end_offset = ending.end_offset.max(mark.end_offset);
        state.delivery.clip(end_offset);
        let next_sequence = newest.sequence.max(mark.sequence) + 1;
        ending.damage = damage;
        Ok(Some(Self { log, segments, state, end_offset, next_sequence, latest_ms, newest, ending }))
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
            rewrite_tail(folder, &path, *unproven_from, *position).during("mend", &path)?;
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
        if Scanner::open(folder, log, *name)?.frame()?.is_some() {
            return Ok(index);
        }
    }
    Ok(0)
}

/// Writes the last group again before syncing it: after a failed sync the page cache can hold
/// bytes that the device lacks, and that no later sync would write.
fn rewrite_tail(folder: &Folder, path: &Path, from: u64, end: u64) -> std::io::Result<()> {
    let mut file = folder.disk.edit(path)?;
    let start = from - from % BLOCK_BYTES as u64;
    let mut tail = AlignedBuf::default();
    tail.resize(((end - start) as usize).next_multiple_of(BLOCK_BYTES));
    let read = file.read_at(&mut tail, start)?;
    tail.resize(read.min((end - start) as usize));
    let blocks = tail.padded();
    file.write_at(blocks, start)?;
    file.truncate(start + blocks.len() as u64)?;
    file.sync("recovered-tail")
}
