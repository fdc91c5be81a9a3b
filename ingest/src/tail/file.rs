//! What the tailer knows of one file.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::mark::Mark;
use super::names::Style;
use crate::Position;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// What shows that a file has changed, without reading it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub modified: (i64, i64),
    /// A rename moves this one too.
    changed: (i64, i64),
    pub len: u64,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let (modified, changed) =
            ((metadata.mtime(), metadata.mtime_nsec()), (metadata.ctime(), metadata.ctime_nsec()));
        Self { modified, changed, len: metadata.len() }
    }

    /// When the file last changed, on the monotonic clock.
    pub(super) fn changed_at(&self) -> Instant {
        let changed = UNIX_EPOCH + Duration::new(self.changed.0.max(0) as u64, self.changed.1 as u32);
        let age = SystemTime::now().duration_since(changed).unwrap_or_default();
        Instant::now().checked_sub(age).unwrap_or_else(Instant::now)
    }
}

/// What the log stores of a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    /// The path under which it matched. This gives it its group and its `file` header.
    pub origin: OsString,
    /// Where it was last seen.
    pub path: OsString,
    pub id: FileId,
    /// The inode has been seen with other content. Only a copy can carry on from the mark.
    pub is_overwritten: bool,
    /// It is named like a rotation, but is not ours to ship. Remembered so that it never is.
    pub is_ignored: bool,
    pub mark: Mark,
}

impl Record {
    pub(super) fn origin(&self) -> &Path {
        Path::new(&self.origin)
    }

    pub(super) fn path(&self) -> &Path {
        Path::new(&self.path)
    }
}

impl Position for Record {
    fn progress(&self) -> u64 {
        self.mark.position
    }
}

pub(super) struct Tracked {
    pub record: Record,
    /// `None` if the configuration no longer matches it. It keeps its position, and is not read.
    pub group: Option<usize>,
    pub handle: Option<File>,
    pub stamp: Stamp,
    /// When it last grew, moved or went.
    pub changed_at: Instant,
    pub first_seen_at: Instant,
    /// Set while no folder has it: how long it is remembered after its last change.
    pub gone: Option<Duration>,
    /// Set while a file that is named like a rotation is neither taken on nor ignored. It is not stored.
    pub candidate: Option<Style>,
    /// Since when it has looked like a finished copy of another file.
    pub resembles_since: Option<Instant>,
    /// Its length when it was last compared with that file.
    pub compared_len: u64,
    /// The file's end at the last read that found nothing to take.
    pub searched_to: u64,
    /// The held line, in case the file is truncated or vanishes.
    pub unfinished: Vec<u8>,
    /// Its length when this run first saw it, which is as far as a drain has to go.
    pub present_end: Option<u64>,
    pub is_unreadable: bool,
}

impl Tracked {
    pub(super) fn new(record: Record, group: Option<usize>) -> Self {
        Self {
            record,
            group,
            handle: None,
            stamp: Stamp::default(),
            changed_at: Instant::now(),
            first_seen_at: Instant::now(),
            gone: None,
            candidate: None,
            resembles_since: None,
            compared_len: 0,
            searched_to: 0,
            unfinished: Vec::new(),
            present_end: None,
            is_unreadable: false,
        }
    }

    /// Whether its writer is expected to have moved on to another file.
    pub(super) fn is_rotated(&self) -> bool {
        self.gone.is_some() || self.record.path != self.record.origin
    }

    /// Takes in what a listing says. Returns whether the file has changed.
    pub(super) fn observe(&mut self, stamp: Stamp) -> bool {
        let has_changed = self.stamp != stamp;
        if has_changed {
            self.changed_at = if self.present_end.is_none() { stamp.changed_at() } else { Instant::now() };
        }
        self.present_end.get_or_insert(stamp.len);
        self.stamp = stamp;
        has_changed
    }
}
