//! Compares a file that nothing was taken from with the files that were read.
//!
//! Many logs begin alike, with a header or a banner. So the file with the most bytes in common
//! counts, and where those are few, names and times must agree too.

use std::cmp::Reverse;
use std::io;
use std::path::Path;

use flumen_host::disk::Followed;

use super::file::Record;
use super::names::originals_of;
use super::table::{Number, Table};
use crate::file::identity::{FileId, Stamp};
use crate::file::mark::{Head, Mark, WINDOW_BYTES};

/// Of the intact files that begin with the same line, this many of the newest are compared.
const MAX_COMPARISONS: usize = 8;

/// In rising order of precedence, where two have as many bytes in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kin {
    /// An intact file is the front of it.
    Extension,
    /// It is the front of an intact file.
    Copy,
    /// It is the front of what was taken from this file, before that was truncated.
    ShortCopy(Number),
    /// It has all that was taken from this file, which is gone or truncated.
    Heir(Number),
    /// It may be any of these to this file, which has changed and needs a look first.
    Undecided(Number),
}

pub(super) struct Stranger<'a> {
    handle: &'a dyn Followed,
    path: &'a Path,
    id: FileId,
    /// Whether its name matches a group, or is a rotation of one that does.
    has_known_name: bool,
    pub stamp: Stamp,
    pub head: Head,
}

impl<'a> Stranger<'a> {
    pub(super) fn new(handle: &'a dyn Followed, path: &'a Path, has_known_name: bool) -> io::Result<Self> {
        let stat = handle.stat()?;
        let (id, stamp) = (FileId::of(&stat), Stamp::of(&stat));
        Ok(Self { handle, path, id, has_known_name, stamp, head: Head::read(handle)? })
    }

    /// Its closest kin.
    pub(super) fn kin(&self, table: &Table) -> io::Result<Option<Kin>> {
        let originals: Vec<_> = originals_of(self.path).collect();
        let namesakes = originals.iter().flat_map(|origin| table.with_origin(origin));
        let mut others: Vec<_> =
            namesakes.filter(|number| table[*number].record.mark.lead == self.head.lead).collect();
        others.extend(table.with_lead(self.head.lead).rev().take(8 * MAX_COMPARISONS));
        // The likeliest first: the file that has the original name now, and then the newest.
        others.sort_by_cached_key(|number| {
            Reverse((originals.iter().any(|path| path == table[*number].record.path()), *number))
        });
        others.dedup();

        let (mut closest, mut comparisons) = (None, 0..MAX_COMPARISONS);
        for number in others {
            let (file, record) = (&table[number], &table[number].record);
            // What is written to a truncated file is new, even if it says the same again.
            if record.id == self.id
                || record.mark.is_fresh()
                || record.is_ignored
                || !self.fits(record.mark)?
            {
                continue;
            }
            let kin = match file.gone {
                Some(_) if file.handle.is_some() && table.dirty.contains(&number) => {
                    Some((u64::MAX, Kin::Undecided(number)))
                }
                Some(_) => self.kin_to_lost(number, record),
                None if comparisons.next().is_some() => self.kin_to_intact(table, number)?,
                None => None,
            };
            closest = closest.max(kin);
        }
        Ok(closest.map(|(_, kin)| kin))
    }

    fn fits(&self, mark: Mark) -> io::Result<bool> {
        if self.stamp.len >= mark.position {
            mark.holds_for(self.handle)
        } else {
            Ok(mark.begins_like(&self.head))
        }
    }

    /// With the number of bytes in common.
    fn kin_to_lost(&self, number: Number, record: &Record) -> Option<(u64, Kin)> {
        let is_namesake = originals_of(self.path).any(|origin| origin == record.origin());
        if self.stamp.len < record.mark.position {
            // Only its head can be checked, so its name and its time must agree as well.
            let was_made_earlier = self.stamp.modified_ns <= record.modified_ns;
            let is_copy = record.is_overwritten && is_namesake && was_made_earlier;
            return is_copy.then_some((self.stamp.len, Kin::ShortCopy(number)));
        }
        let is_convincing = match self.has_known_name {
            true => is_namesake || !record.mark.is_one_line(),
            // Following a file that nobody asked for takes more.
            false => {
                let is_named_after =
                    record.origin().file_prefix().zip(self.path.file_name()).is_some_and(|(stem, name)| {
                        name.as_encoded_bytes().starts_with(stem.as_encoded_bytes())
                    });
                self.stamp.changed_ns >= record.modified_ns
                    && !record.mark.is_one_line()
                    && (is_named_after || record.mark.window_len() == WINDOW_BYTES)
            }
        };
        is_convincing.then_some((record.mark.position, Kin::Heir(number)))
    }

    fn kin_to_intact(&self, table: &Table, number: Number) -> io::Result<Option<(u64, Kin)>> {
        let (record, undecided) = (&table[number].record, Some((u64::MAX, Kin::Undecided(number))));
        let theirs = match table.open_as(record.path(), record.id) {
            Ok(theirs) => theirs,
            Err(error) => return Ok(undecided.filter(|_| error.kind() == io::ErrorKind::NotFound)),
        };
        let common = self.stamp.len.min(theirs.stat()?.len);
        let ends_alike = Mark::at(self.handle, common)?.holds_for(&*theirs)?;
        // Last, so that the comparison cannot have straddled a truncation.
        if !record.mark.holds_for(&*theirs)? {
            return Ok(undecided);
        }
        Ok(ends_alike.then_some((common, if common == self.stamp.len { Kin::Copy } else { Kin::Extension })))
    }
}
