//! Removes delivered segments, and decides how much intake there is room for.
//!
//! Invariants:
//! - Only the oldest segment is removed, and only when all its events are durably delivered.
//! - Two later segments remain, so the state survives damage to either one's snapshot.

use std::any::Any;
use std::io::ErrorKind;
use std::path::Path;

use flumen_host::now_ms;

use crate::commit::Commit;
use crate::disk::{Access, Disk, Space};
use crate::error::During;
use crate::folder::Folder;
use crate::segment::Name;
use crate::synced::Listed;
use crate::{Options, Result, lock, reserve};

/// An empty folder, which is locked for a [`Hold`].
pub(crate) const HOLD_DIR: &str = "hold";

/// While one is kept, in any process, retention removes nothing unless space is short.
pub struct Hold(#[allow(dead_code, reason = "it is only dropped")] Option<Box<dyn Any + Send + Sync>>);

impl Hold {
    /// Takes the hold on the log in `dir`. `None` if another has it.
    pub fn take(dir: &Path, disk: &dyn Disk) -> Result<Option<Self>> {
        let path = dir.join(HOLD_DIR);
        match disk.create_dir(&path, Access::Shared) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            // Nothing is removed from the one, and from the other nothing can be kept.
            Err(error) if matches!(error.kind(), ErrorKind::ReadOnlyFilesystem | ErrorKind::StorageFull) => {
                return Ok(Some(Self(None)));
            }
            created => created.during("create", &path)?,
        }
        Ok(disk.lock(&path).during("lock", &path)?.map(|guard| Self(Some(guard))))
    }
}

/// The bytes that the log takes, and could take.
struct Usage {
    space: Space,
    used: u64,
    retained: u64,
    room: u64,
}

impl Usage {
    fn measure(folder: &Folder, commit: &Commit, options: &Options) -> Result<Self> {
        let has_reserve = reserve::provide(folder, commit.head_bytes(), options)?;
        let space = folder.space()?;
        let (used, retained) = lock(&commit.synced).used_and_retained_bytes();
        let room = if has_reserve { options.room(space, used) } else { 0 };
        Ok(Self { space, used, retained, room })
    }

    /// Delivered events go before intake has to stop for them.
    fn is_short(&self, options: &Options) -> bool {
        self.room < 2 * options.segment_limit()
    }
}

/// Removes what should go, and lets intake use the room that is left. Returns the fill: the
/// backlog's share of the space that it could have.
pub(crate) fn enforce(folder: &Folder, commit: &Commit, options: &Options) -> Result<f64> {
    loop {
        let usage = Usage::measure(folder, commit, options)?;
        commit.allow(usage.room);
        if !remove_oldest(folder, commit, options, &usage)? {
            let backlog = usage.used - usage.retained;
            return Ok(backlog as f64 / (usage.used + usage.room).max(1) as f64);
        }
    }
}

/// Takes one step towards removing the oldest segment, if it should go.
fn remove_oldest(folder: &Folder, commit: &Commit, options: &Options, usage: &Usage) -> Result<bool> {
    let synced = lock(&commit.synced);
    let (oldest, next) = (synced.segments[0], synced.segments.get(1).copied());
    let (end_offset, successors) = (synced.end_offset_of(0), synced.segments.len() - 1);
    if end_offset > synced.low_water {
        return Ok(false);
    }
    // Sealing is worth it only where it frees events: empty segments would be replaced for ever.
    let frees_events = oldest.name.first_offset < synced.low_water;
    drop(synced);

    // An empty segment that is too near the end to be removed stands for the events after it.
    let latest_ms = match (latest_ms(folder, commit, oldest, next)?, next) {
        (0, Some(next)) if successors < 2 => next.latest_ms.unwrap_or_default(),
        (latest_ms, _) => latest_ms,
    };
    let age_ms = now_ms().saturating_sub(latest_ms);
    let is_urgent =
        usage.is_short(options) || i128::from(age_ms) > options.retention_time.as_millis() as i128;
    if successors >= 2 && (is_urgent || usage.retained > options.retention_limit(usage.space)) {
        // Kept through the removal, so that whoever gets it next sees what is left.
        let hold = folder.disk.lock(&folder.path(HOLD_DIR));
        if matches!(hold, Ok(None)) && !usage.is_short(options) {
            return Ok(false);
        }
        // A packing that failed at its last steps leaves both forms.
        folder.remove(Name { is_packed: false, ..oldest.name })?;
        folder.remove(oldest.name.packed())?;
        lock(&commit.synced).segments.pop_front();
        // Or a later removal could outlast this one in a crash, and leave a gap.
        folder.sync("segment-removal")?;
        Ok(true)
    } else if is_urgent && frees_events {
        commit.seal().map(|()| true)
    } else {
        Ok(false)
    }
}

/// The time of the oldest segment's latest event, which the next segment's header keeps.
fn latest_ms(folder: &Folder, commit: &Commit, oldest: Listed, next: Option<Listed>) -> Result<i64> {
    if let Some(known) = oldest.latest_ms {
        return Ok(known);
    }
    let header = next.map(|next| folder.segment_header(next.name)).transpose()?.flatten();
    let latest_ms = header.map_or_else(now_ms, |header| header.previous_latest_ms);
    lock(&commit.synced).segments[0].latest_ms = Some(latest_ms);
    Ok(latest_ms)
}
