//! What the tailer knows of one file.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use flumen_host::Instant;
use flumen_host::disk::Followed;
use serde::{Deserialize, Serialize};

use super::names::Style;
use crate::Position;
use crate::file::gzip;
use crate::file::identity::{FileId, Stamp};
use crate::file::mark::Mark;
use crate::file::transcode::Transcoding;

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
    /// It is an archive that has been read to its end, or is not to be read. It is not unpacked again.
    pub is_spent: bool,
    pub mark: Mark,
    /// Its modification time when it was last read, or else first seen.
    pub modified_ns: i64,
    /// The same when it was first read. What it held before that may have been copied away unseen.
    pub begun_ns: i64,
    /// The machine's boot in which its mark last held.
    pub boot: u64,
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

/// A file that is named like a rotation, and is neither taken on nor ignored yet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub style: Style,
    /// Its original name was rotated in its style at about the time that it came.
    pub came_with_rotation: bool,
    /// It is no older than the generations that are tracked, as an unpacked archive would be.
    pub is_recent: bool,
}

pub(super) struct Tracked {
    /// With the mark of the channel that is furthest.
    pub record: Record,
    /// The mark of the channel that a crash has left furthest behind, until that has caught up.
    pub behind: Option<Mark>,
    /// `None` if the configuration no longer matches it. It keeps its position, and is not read.
    pub group: Option<usize>,
    pub handle: Option<Box<dyn Followed>>,
    pub stamp: Stamp,
    /// When it last grew, moved or went.
    pub changed_at: Instant,
    /// Set while no folder has it: how long it is remembered after its last change.
    pub gone: Option<Duration>,
    /// While this is set, the record is not stored.
    pub candidate: Option<Candidate>,
    /// Since when it has looked like a finished copy of another file.
    pub resembles_since: Option<Instant>,
    /// Its length when it was last compared with that file.
    pub compared_len: u64,
    /// The file's end at the last read that found nothing to take.
    pub searched_to: u64,
    /// The held line, in case the file is truncated or vanishes.
    pub unfinished: Vec<u8>,
    /// How that is to be read.
    pub transcoding: Option<Transcoding>,
    /// Its length when this run first saw it, which is as far as a drain has to go.
    pub present_end: Option<u64>,
    pub is_unreadable: bool,
    /// For its content, so another try is of no use before it has changed.
    pub is_malformed: bool,
}

impl Tracked {
    pub(super) fn new(record: Record, group: Option<usize>) -> Self {
        Self {
            record,
            behind: None,
            group,
            handle: None,
            stamp: Stamp::default(),
            changed_at: Instant::now(),
            gone: None,
            candidate: None,
            resembles_since: None,
            compared_len: 0,
            searched_to: 0,
            unfinished: Vec::new(),
            transcoding: None,
            present_end: None,
            is_unreadable: false,
            is_malformed: false,
        }
    }

    /// Its handle, for steps that run only after it was opened.
    pub(super) fn opened(&self) -> &dyn Followed {
        self.handle.as_deref().expect("it was opened")
    }

    /// Where every channel has got to.
    pub(super) fn read_from(&self) -> Mark {
        self.behind.unwrap_or(self.record.mark)
    }

    /// Whether its lines are to be sent.
    pub(super) fn is_shipped(&self) -> bool {
        self.group.is_some() && self.candidate.is_none() && !self.record.is_ignored
    }

    /// The same, or that is not known yet for want of unpacking it.
    pub(super) fn may_be_shipped(&self) -> bool {
        self.is_shipped() || self.is_archive() && self.candidate.is_some()
    }

    /// Whether it is read as gzip. Its stamp then has another length than its content.
    pub(super) fn is_archive(&self) -> bool {
        gzip::is_named(self.record.path())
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
