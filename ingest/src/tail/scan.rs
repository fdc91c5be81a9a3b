//! Squares the tracked files with what the folders hold: what has grown, moved, gone or come.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flumen_component::Printable;
use flumen_host::Instant;
use flumen_host::disk::Disk;

use super::file::{Candidate, Record, Tracked};
use super::listing::{Listed, Listing};
use super::names::{Name, Style};
use super::table::Number;
use super::{Group, Tailer};
use crate::file::gzip;
use crate::file::identity::{FileId, Stamp};
use crate::file::mark::Mark;

/// A file that is gone is remembered this long after its last change: a copy may turn up, its
/// writer may go on, or a listing may have missed it in the middle of a rename.
pub(super) const LINGER: Duration = Duration::from_secs(5);

/// The same when its whole folder or disk is absent, and may be mounted again.
const LINGER_FOR_DISK: Duration = Duration::from_secs(24 * 3600);

/// A file can be read this long before the listing that shows its predecessor.
const LISTING_DELAY_NS: i64 = 1_000_000_000;

impl Tailer {
    pub(super) fn scan(&mut self) -> Listing {
        // Other names are looked at only when a file has to be found among them.
        let mut is_thorough = std::mem::take(&mut self.seeks_heirs);
        let mut listing = self.list(is_thorough);
        let mut found = self.locate(&listing);
        if !is_thorough
            && self.table.iter().any(|(number, file)| file.gone.is_none() && !found.contains_key(&number))
        {
            is_thorough = true;
            listing = self.list(true);
            found = self.locate(&listing);
        }

        let numbers: Vec<_> = self.table.iter().map(|(number, _)| number).collect();
        for number in numbers {
            match found.get(&number) {
                Some(listed) => self.note_present(number, listed),
                None => self.note_absent(number, &listing),
            }
        }

        // Matched names first, should one file have two. Then oldest first, which is the order of reading.
        let mut strangers: Vec<_> =
            listing.files.iter().filter(|listed| self.table.with_id(listed.id).is_none()).collect();
        strangers.sort_by_key(|listed| listed.name != Name::Matched);
        let mut ids = HashSet::new();
        strangers.retain(|listed| ids.insert(listed.id));
        strangers
            .sort_by_key(|listed| (listed.stamp.modified_ns, listed.name == Name::Matched, &listed.path));
        let has_lost_files =
            is_thorough && self.table.iter().any(|(_, file)| file.gone.is_some() && file.handle.is_none());
        for listed in strangers {
            if listed.name != Name::Other {
                self.add(listed);
            } else if has_lost_files && !gzip::is_named(&listed.path) {
                self.consider_as_heir(listed);
            }
        }

        self.table.dirty.append(&mut self.table.waiting);
        self.report_folders(&listing);
        listing
    }

    fn list(&self, is_thorough: bool) -> Listing {
        // A file that was moved to another folder makes that one worth a look too.
        let configured = self.groups.folders(&*self.table.disk);
        let folders = configured
            .iter()
            .map(PathBuf::as_path)
            .chain(self.table.iter().filter_map(|(_, file)| file.record.path().parent()));
        Listing::take(&*self.table.disk, folders, &self.groups, |path| {
            is_thorough || self.table.at_path(path).is_some()
        })
    }

    /// Where each tracked file is listed. Of several names, one that gets it shipped, or else the one that it had.
    fn locate<'a>(&self, listing: &'a Listing) -> BTreeMap<Number, &'a Listed> {
        let mut found = BTreeMap::new();
        for listed in &listing.files {
            let Some(number) = self.table.with_id(listed.id) else { continue };
            let known = found.entry(number).or_insert(listed);
            let file = &self.table[number];
            let rank = |listed: &Listed| {
                (
                    !file.is_shipped() && listed.name == Name::Matched,
                    listed.path.as_os_str() == file.record.path,
                )
            };
            if rank(listed) > rank(known) {
                *known = listed;
            }
        }
        found
    }

    fn note_present(&mut self, number: Number, listed: &Listed) {
        let file = &mut self.table[number];
        let has_moved = listed.path.as_os_str() != file.record.path;
        // With no handle, birth time or bytes to hash, only its name says that the inode is still our file.
        let is_doubtful =
            file.handle.is_none() && file.record.id.born.is_none() && file.record.mark.is_fresh();
        let is_rotation =
            matches!(&listed.name, Name::RotationOf(origin, _) if origin == file.record.origin());
        let is_promoted =
            listed.name == Name::Matched && (file.record.is_ignored || file.candidate.is_some());
        if has_moved && is_doubtful && !is_rotation || is_promoted {
            self.table.remove(number);
            return;
        }

        let is_worth_a_try = file.is_unreadable && !file.is_malformed;
        if file.observe(listed.stamp) | file.gone.take().is_some() | is_worth_a_try | has_moved {
            self.table.dirty.insert(number);
        }
        if has_moved {
            self.note_moved(number, &listed.path);
        }
    }

    pub(super) fn note_moved(&mut self, number: Number, path: &Path) {
        self.table.edit(number, |record| record.path = path.into());
        if let (None, Some(group)) = (self.table[number].group, self.groups.find(path)) {
            self.table[number].group = Some(group);
            self.table.edit(number, |record| record.origin = path.into());
        }
        self.note_rotation(number);
    }

    /// Remembers that the file's original name has been rotated, and in which style.
    pub(super) fn note_rotation(&mut self, number: Number) {
        let file = &self.table[number];
        if !file.is_shipped() {
            return;
        }
        let style = match self.groups.classify(file.record.path()) {
            Name::RotationOf(_, style) => style,
            _ => Style::Suffix,
        };
        let origin = file.record.origin().to_owned();
        let is_pending =
            |other: &Number| self.table.dirty.contains(other) || self.table.waiting.contains(other);
        for other in self.table.with_origin(&origin).filter(is_pending).collect::<Vec<_>>() {
            if let Some(candidate) = &mut self.table[other].candidate {
                candidate.came_with_rotation |= candidate.style == style;
            }
        }
        self.rotated_at.insert((origin, style), Instant::now());
    }

    fn note_absent(&mut self, number: Number, listing: &Listing) {
        let file = &self.table[number];
        if let Some(handle) = &file.handle {
            let stamp = handle.stat().map(|stat| Stamp::of(&stat));
            if let Some(path) =
                current_path(&*self.table.disk, file).filter(|path| path.as_os_str() != file.record.path)
            {
                self.note_moved(number, &path);
                self.table.dirty.insert(number);
                self.needs_scan = true;
                return;
            }
            if stamp.is_ok_and(|stamp| self.table[number].observe(stamp)) {
                self.table.dirty.insert(number);
            }
        }
        let file = &mut self.table[number];
        if file.gone.is_none() {
            let is_certain = file.handle.is_some() || listing.would_show(file.record.path(), file.record.id);
            file.gone = Some(if is_certain || file.record.is_overwritten { LINGER } else { LINGER_FOR_DISK });
            file.changed_at = Instant::now();
            self.table.dirty.insert(number);
            self.note_rotation(number);
        }
    }

    fn add(&mut self, listed: &Listed) {
        let (origin, candidate) = match &listed.name {
            Name::RotationOf(origin, style) => (origin, Some(self.candidate(origin, *style, listed))),
            _ => (&listed.path, None),
        };
        let record = Record {
            origin: origin.into(),
            path: listed.path.clone().into(),
            id: listed.id,
            is_overwritten: false,
            is_ignored: false,
            is_spent: false,
            mark: Mark::default(),
            modified_ns: listed.stamp.modified_ns,
            begun_ns: listed.stamp.modified_ns,
            boot: self.table.disk.boot_id(),
        };
        let mut file = Tracked { candidate, ..Tracked::new(record, self.groups.find(origin)) };
        file.observe(listed.stamp);
        let number = self.table.insert(file);
        if self.is_started {
            self.note_rotation(number);
        }
        // An open file cannot get away, even if the log has no room for it yet. Reading reports errors.
        if self.table.has_free_handle() && !self.table[number].is_archive() {
            let _ = self.table.open(number);
        }
    }

    fn candidate(&self, origin: &Path, style: Style, listed: &Listed) -> Candidate {
        let Stamp { modified_ns, changed_ns, .. } = listed.stamp;
        let namesakes = || self.table.with_origin(origin).map(|number| &self.table[number]);
        let generations = || namesakes().filter(|file| file.is_shipped());
        let was_ignored =
            namesakes().any(|file| file.record.is_ignored && file.record.modified_ns == modified_ns);

        // A truncation leaves no trace in a file that nothing had been taken from, except in its time.
        let may_be_copy_of = |live: &Tracked| match live.record.mark.is_fresh() {
            true => live.stamp.len > 0 || live.stamp.modified_ns >= modified_ns,
            false => changed_ns <= live.record.begun_ns,
        };
        let may_be_unseen_copy = style == Style::Suffix
            && !was_ignored
            && generations().any(|file| file.record.path == file.record.origin && may_be_copy_of(file));
        let rotated_at = self.rotated_at.get(&(origin.to_owned(), style));
        let follows_rotation = rotated_at.is_some_and(|rotated_at| rotated_at.elapsed() <= LINGER);

        let oldest_ns = generations().map(|file| file.record.modified_ns).min().unwrap_or(i64::MIN);
        // A file that got its name before the tracked ones were written would have been seen then.
        let was_clock_set_back = changed_ns < oldest_ns && !was_ignored;
        Candidate {
            style,
            came_with_rotation: follows_rotation || may_be_unseen_copy,
            is_recent: modified_ns >= oldest_ns.saturating_sub(LISTING_DELAY_NS) || was_clock_set_back,
        }
    }

    fn report_folders(&mut self, listing: &Listing) {
        let before = std::mem::take(&mut self.absent_folders);
        for (folder, error) in
            listing.folders.iter().filter_map(|(folder, listed)| Some((folder, listed.as_ref().err()?)))
        {
            // One that a wildcard has matched may go.
            let is_absent = error.kind() == ErrorKind::NotFound;
            let is_needed =
                |group: &Group| *folder == group.folder || !is_absent && folder.starts_with(&group.folder);
            if self.groups.list.iter().any(is_needed) {
                self.absent_folders.insert(folder.clone(), error.kind());
                if !before.contains_key(folder) {
                    let verdict = if is_absent { "is waited for" } else { "will be tried again" };
                    tracing::warn!(
                        "{}",
                        Printable(format_args!(
                            "{} cannot be listed, and {verdict}: {error}",
                            folder.display()
                        ))
                    );
                }
            }
        }
    }
}

/// Where an open file is now, unless it is deleted.
fn current_path(disk: &dyn Disk, file: &Tracked) -> Option<PathBuf> {
    let path = file.handle.as_ref()?.path().ok()?;
    disk.stat(&path).is_ok_and(|stat| FileId::of(&stat) == file.record.id).then_some(path)
}
