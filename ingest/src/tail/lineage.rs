//! Decides, before its first byte is taken, whether a file is new or carries on another.
//!
//! | The file | Is |
//! |---|---|
//! | Has all that was taken from a file that is gone or truncated | Its heir, and goes on from there |
//! | Is an earlier copy of a file that was truncated | Taken already |
//! | Looks like a copy of a file that is intact | Left alone for a while: a truncation may follow |
//! | Matches a group | New |
//! | Is named like a rotation, and came when that name was rotated | A generation that was missed |
//! | Is named like a rotation, otherwise | Not ours |

use std::path::Path;
use std::time::Duration;
use std::{io, mem};

use flumen_host::Instant;
use flumen_host::disk::Followed;

use super::Tailer;
use super::file::Candidate;
use super::kin::{Kin, Stranger};
use super::listing::Listed;
use super::names::Style;
use super::table::Number;
use crate::file::identity::FileId;
use crate::file::mark::{Head, Mark};

/// How long a finished copy waits for the original to be truncated. `logrotate` syncs the copy in
/// between, so a large one waits longer.
const COPY_PATIENCE: Duration = Duration::from_secs(2);
const SLOW_DISK_BYTES_PER_SECOND: u64 = 10 << 20;

pub(super) enum Verdict {
    Read,
    Wait,
    /// It has been dealt with, perhaps under another number.
    Done,
}

impl Tailer {
    pub(super) fn judge(&mut self, number: Number) -> io::Result<Verdict> {
        let file = &self.table[number];
        let stranger = Stranger::new(file.opened(), file.record.path(), true)?;
        if stranger.head.bytes.is_empty() {
            if file.is_archive() {
                self.table.settle(number, |record| record.is_spent = true);
            }
            return Ok(Verdict::Done);
        }
        let (kin, Stranger { stamp, head, .. }) = (stranger.kin(&self.table)?, stranger);
        match (kin, file.candidate) {
            (Some(Kin::Undecided(other)), _) => {
                self.table.dirty.insert(other);
                self.needs_scan = true;
                Ok(Verdict::Wait)
            }
            (Some(Kin::Heir(forebear)), _) => {
                self.make_heir(number, forebear);
                Ok(Verdict::Done)
            }
            (Some(Kin::ShortCopy(original)), _) => {
                let (mark, origin) =
                    (Mark::at(file.opened(), stamp.len)?, self.table[original].record.origin.clone());
                self.table.settle(number, |record| (record.mark, record.origin) = (mark, origin));
                Ok(Verdict::Done)
            }
            (Some(_), None) if self.is_worth_waiting(number, stamp.len) => Ok(Verdict::Wait),
            (_, None) => Ok(Verdict::Read),
            (_, Some(candidate)) => {
                self.judge_candidate(number, candidate, &head, stamp.len, kin == Some(Kin::Copy))
            }
        }
    }

    fn judge_candidate(
        &mut self,
        number: Number,
        candidate: Candidate,
        head: &Head,
        len: u64,
        is_copy: bool,
    ) -> io::Result<Verdict> {
        let original = self.table.at_path(self.table[number].record.origin());
        let begins_like_original = original.is_some_and(|original| {
            let record = &self.table[original].record;
            self.table
                .open_as(record.path(), record.id)
                .and_then(|file| Head::read(&*file))
                .is_ok_and(|theirs| theirs.lead == head.lead)
        });
        // Whether it is a copy of the original shows only once that has been read.
        let is_unread =
            |original| self.table[original].record.mark.is_fresh() && self.table.dirty.contains(&original);
        if begins_like_original && original.is_some_and(is_unread) {
            return Ok(Verdict::Wait);
        }

        // A truncation leaves no trace if only a header had been taken, and that is written again.
        let came_with_rotation =
            candidate.came_with_rotation || begins_like_original && candidate.style == Style::Suffix;
        let file = &self.table[number];
        let was_ignored = |other| {
            let record = &self.table[other].record;
            record.is_ignored
                && !record.mark.is_fresh()
                && record.mark.position == len
                && record.mark.lead == head.lead
        };
        let is_old = !candidate.is_recent
            || file.is_archive() && self.table.with_origin(file.record.origin()).any(was_ignored);
        let is_generation = !is_old && came_with_rotation && !is_copy;
        if !(is_generation && head.has_first_line) && self.is_worth_waiting(number, len) {
            Ok(Verdict::Wait)
        } else if is_generation {
            self.table.settle(number, |_| {});
            Ok(Verdict::Read)
        } else {
            self.ignore(number).map(|()| Verdict::Done)
        }
    }

    /// Lets a file with a name of no group carry on a lost one, if it is a copy of that.
    pub(super) fn consider_as_heir(&mut self, listed: &Listed) {
        let Ok(handle) = self.table.open_as(&listed.path, listed.id) else { return };
        let kin = Stranger::new(&*handle, &listed.path, false).and_then(|stranger| stranger.kin(&self.table));
        if let Ok(Some(Kin::Heir(forebear))) = kin {
            self.bequeath(forebear, &listed.path, listed.id, handle);
        }
    }

    /// Lets the open file `number` carry on from the mark of `forebear`, under that number.
    pub(super) fn make_heir(&mut self, number: Number, forebear: Number) {
        let (handle, heir) = (self.table.close(number), self.table.remove(number).record);
        self.bequeath(forebear, heir.path(), heir.id, handle.expect("it was opened"));
    }

    fn bequeath(&mut self, number: Number, path: &Path, id: FileId, handle: Box<dyn Followed>) {
        self.table
            .edit(number, |record| (record.id, record.is_overwritten, record.is_spent) = (id, false, false));
        self.table.attach(number, handle);
        let file = &mut self.table[number];
        (file.gone, file.present_end, file.searched_to) = (None, None, 0);
        self.table.dirty.insert(number);
        self.note_moved(number, path);
    }

    /// Whether a file that resembles another should wait on. A copy that is still being made earns
    /// time as it grows. Two files that get the same lines do not grow as fast as that.
    fn is_worth_waiting(&mut self, number: Number, len: u64) -> bool {
        let file = &mut self.table[number];
        if len < mem::replace(&mut file.compared_len, len) {
            file.resembles_since = None;
        }
        let waited = file.resembles_since.get_or_insert_with(Instant::now).elapsed();
        waited < COPY_PATIENCE + Duration::from_secs(len / SLOW_DISK_BYTES_PER_SECOND)
    }

    /// Remembers that an open file is not to be shipped. An empty one cannot be told again, and waits.
    pub(super) fn ignore(&mut self, number: Number) -> io::Result<()> {
        let handle = self.table.close(number).expect("it was opened");
        if self.table[number].is_archive() {
            self.table.settle(number, |record| (record.is_ignored, record.is_spent) = (true, true));
            return Ok(());
        }
        let mark = Mark::at(&*handle, handle.stat()?.len)?;
        if !mark.is_fresh() {
            self.table.settle(number, |record| (record.mark, record.is_ignored) = (mark, true));
        }
        Ok(())
    }
}
