//! Decides, before its first byte is taken, whether a file is new or carries on another.
//!
//! | The file | Is |
//! |---|---|
//! | Has all that was taken from a file that is gone or truncated | Its heir, and goes on from there |
//! | Is a shorter copy of a file that was truncated, named after it | Taken already |
//! | Looks like a copy of a file that is intact | Left alone for a while: a truncation may follow |
//! | Matches a group | New |
//! | Is named like a rotation, and came when that name was rotated | A generation that was missed |
//! | Is named like a rotation, otherwise | Not ours |

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Tailer;
use super::file::FileId;
use super::listing::Listed;
use super::mark::{Head, Mark};
use super::scan::LINGER;
use super::table::{Number, open_regular};

/// How long a finished copy waits for the original to be truncated. `logrotate` syncs the copy in
/// between, so a large one waits longer.
const COPY_PATIENCE: Duration = Duration::from_secs(2);
const SLOW_DISK_BYTES_PER_SECOND: u64 = 50 << 20;

/// Files that all begin with the same banner are each compared with this many of the newest.
const MAX_COMPARISONS: usize = 64;

pub(super) enum Verdict {
    Read,
    Wait,
    /// It has been dealt with, perhaps under another number.
    Done,
}

enum Kin {
    /// It is the heir of this file.
    Heir(Number),
    /// It is a copy of the front of what was taken from this file.
    ShortCopy(Number),
    /// It resembles a file that is intact, and taken up to here.
    Resembles(u64),
}

impl Tailer {
    pub(super) fn judge(&mut self, number: Number) -> io::Result<Verdict> {
        let file = &self.table[number];
        let handle = file.handle.as_ref().expect("it was opened");
        let (head, len) = (Head::read(handle)?, handle.metadata()?.len());
        if head.bytes.is_empty() {
            return Ok(Verdict::Done);
        }
        let resembled = match self.find_kin(handle, &head, len, file.record.id, file.record.path())? {
            Some(Kin::Heir(forebear)) => {
                let (handle, heir) = (self.table.close(number), self.table.remove(number));
                self.bequeath(forebear, heir.record.path(), heir.record.id, handle.expect("it was opened"));
                return Ok(Verdict::Done);
            }
            Some(Kin::ShortCopy(original)) => {
                let (mark, origin) = (Mark::at(handle, len)?, self.table.remove(original).record.origin);
                self.table[number].candidate = None;
                self.table.edit(number, |record| (record.mark, record.origin) = (mark, origin));
                return Ok(Verdict::Done);
            }
            Some(Kin::Resembles(taken)) => Some(taken),
            None => None,
        };

        let Some(style) = file.candidate else {
            return Ok(if resembled.is_some_and(|taken| self.is_worth_waiting(number, len, taken)) {
                Verdict::Wait
            } else {
                Verdict::Read
            });
        };
        if self.original_must_go_first(number, &head) {
            return Ok(Verdict::Wait);
        }
        let rotated_at = self.rotated_at.get(&(file.record.origin().to_owned(), style));
        let came_with_rotation =
            rotated_at.is_some_and(|rotated_at| file.first_seen_at <= *rotated_at + LINGER);
        let is_clear = came_with_rotation && resembled.is_none() && head.has_first_line;
        if !is_clear && self.is_worth_waiting(number, len, resembled.unwrap_or(0)) {
            return Ok(Verdict::Wait);
        }
        // One that only shares a banner with its neighbours is still a generation of its own.
        if came_with_rotation && !self.is_copy_of_kin(number, &head, len) {
            self.table[number].candidate = None;
            self.table.edit(number, |_| {});
            return Ok(Verdict::Read);
        }
        self.ignore(number).map(|()| Verdict::Done)
    }

    fn find_kin(
        &self,
        handle: &File,
        head: &Head,
        len: u64,
        id: FileId,
        path: &Path,
    ) -> io::Result<Option<Kin>> {
        let mut kin = None;
        // After a remount every file is lost at once, and each is found at its old path.
        let same_path = self.lost_at.get(path).copied().filter(|number| self.table.contains(*number));
        for number in same_path.into_iter().chain(self.table.with_lead(head.lead).rev().take(MAX_COMPARISONS))
        {
            let (other, record) = (&self.table[number], &self.table[number].record);
            // What is written to a truncated file is new, even if it says the same again.
            if record.id == id || record.mark.is_fresh() {
                continue;
            }
            let is_lost =
                other.gone.is_some() && (other.handle.is_none() || !self.table.dirty.contains(&number));
            if len >= record.mark.position {
                if record.mark.holds_for(handle)? {
                    if is_lost {
                        return Ok(Some(Kin::Heir(number)));
                    }
                    kin = Some(Kin::Resembles(record.mark.position));
                }
            } else if record.mark.begins_like(head) {
                if record.is_overwritten && is_named_after(path, record.origin()) {
                    return Ok(Some(Kin::ShortCopy(number)));
                }
                kin = kin.or((!is_lost).then_some(Kin::Resembles(record.mark.position)));
            }
        }
        Ok(kin)
    }

    /// Lets a file with a name of no group carry on a lost one, if it is a copy of that.
    pub(super) fn consider_as_heir(&mut self, listed: &Listed) {
        let Ok(handle) = open_regular(&listed.path) else { return };
        let kin = Head::read(&handle)
            .and_then(|head| self.find_kin(&handle, &head, listed.stamp.len, listed.id, &listed.path));
        if let (Ok(Some(Kin::Heir(forebear))), true) =
            (kin, handle.metadata().is_ok_and(|metadata| FileId::of(&metadata) == listed.id))
        {
            self.bequeath(forebear, &listed.path, listed.id, handle);
        }
    }

    fn bequeath(&mut self, number: Number, path: &Path, id: FileId, handle: File) {
        self.table.edit(number, |record| (record.id, record.is_overwritten) = (id, false));
        self.table.attach(number, handle);
        let file = &mut self.table[number];
        (file.gone, file.present_end, file.searched_to) = (None, None, 0);
        self.table.dirty.insert(number);
        self.note_moved(number, path);
    }

    /// Whether a file that resembles another, which was taken up to `taken`, should wait on.
    fn is_worth_waiting(&mut self, number: Number, len: u64, taken: u64) -> bool {
        let file = &mut self.table[number];
        let since = file.resembles_since.get_or_insert_with(Instant::now);
        // A copy that is still being made is behind its original. Two files that get the same
        // lines are level, and do not hold each other up for ever.
        if len < taken && len != std::mem::replace(&mut file.compared_len, len) {
            *since = Instant::now();
        }
        since.elapsed() < COPY_PATIENCE + Duration::from_secs(len / SLOW_DISK_BYTES_PER_SECOND)
    }

    /// Whether the file under the original name begins alike and has not been read yet. Which of
    /// the two is taken must not depend on which was listed first.
    fn original_must_go_first(&self, number: Number, head: &Head) -> bool {
        let original = self.table.at_path(self.table[number].record.origin());
        original
            .filter(|original| {
                self.table.dirty.contains(original) && self.table[*original].record.mark.is_fresh()
            })
            .is_some_and(|original| {
                open_regular(self.table[original].record.path())
                    .and_then(|file| Head::read(&file))
                    .is_ok_and(|theirs| theirs.lead == head.lead)
            })
    }

    /// Whether an intact file that was read from has this one's first and last bytes.
    fn is_copy_of_kin(&self, number: Number, head: &Head, len: u64) -> bool {
        let Some(Ok(end)) = self.table[number].handle.as_ref().map(|handle| Mark::at(handle, len)) else {
            return false;
        };
        let has_same_bytes =
            |other| open_regular(self.table[other].record.path()).and_then(|file| end.holds_for(&file));
        let mut intact = self
            .table
            .with_lead(head.lead)
            .rev()
            .take(MAX_COMPARISONS)
            .filter(|other| self.table[*other].gone.is_none());
        intact.any(|other| has_same_bytes(other).unwrap_or(false))
    }

    /// Remembers that an open file is not to be shipped. An empty one cannot be told again, and waits.
    pub(super) fn ignore(&mut self, number: Number) -> io::Result<()> {
        let handle = self.table.close(number).expect("it was opened");
        let mark = Mark::at(&handle, handle.metadata()?.len())?;
        if !mark.is_fresh() {
            self.table[number].candidate = None;
            self.table.edit(number, |record| (record.mark, record.is_ignored) = (mark, true));
        }
        Ok(())
    }
}

/// Whether the file name of `copy` begins as that of `original` does, up to the first dot.
fn is_named_after(copy: &Path, original: &Path) -> bool {
    let (Some(copy), Some(original)) = (copy.file_name(), original.file_prefix()) else { return false };
    copy.as_encoded_bytes().starts_with(original.as_encoded_bytes())
}
