//! The tracked files, their indexes, and the bounded set of them that is open.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flumen_host::disk::{Disk, Followed};
use xxhash_rust::xxh3::xxh3_64;

use super::file::{Record, Tracked};
use crate::file::gzip::{self, Gzip};
use crate::file::identity::FileId;
use crate::{Outlet, Stored};

/// Names a tracked file for as long as it is tracked. Older files have lower numbers.
pub(super) type Number = u64;

pub(super) struct Table {
    pub disk: Arc<dyn Disk>,
    /// What the keys in the log begin with.
    prefix: String,
    files: BTreeMap<Number, Tracked>,
    next_number: Number,
    by_id: HashMap<FileId, Number>,
    by_path: HashMap<PathBuf, Number>,
    by_lead: BTreeSet<(u64, Number)>,
    /// By a hash of the origin.
    by_origin: BTreeSet<(u64, Number)>,
    /// In the order in which they are considered for closing.
    open: VecDeque<Number>,
    max_open: usize,
    /// Those that may have something to read.
    pub dirty: BTreeSet<Number>,
    /// Those that time alone can give something to read.
    pub waiting: BTreeSet<Number>,
    /// Those whose record has changed, or gone, without a batch to carry that.
    unsaved: BTreeSet<Number>,
}

impl Table {
    pub(super) fn new(disk: Arc<dyn Disk>, prefix: String, max_open: usize) -> Self {
        // A channel that has been away may still store an old file's number, so none is used twice.
        let next_number = flumen_host::since_epoch().as_micros() as u64;
        let (files, by_id, by_path, by_lead, by_origin, open, dirty, waiting, unsaved) = Default::default();
        Self {
            disk,
            prefix,
            files,
            next_number,
            by_id,
            by_path,
            by_lead,
            by_origin,
            open,
            max_open,
            dirty,
            waiting,
            unsaved,
        }
    }

    /// Loads the stored records.
    pub(super) fn resume(
        &mut self,
        outlet: &mut Outlet,
        group_of: impl Fn(&Record) -> Option<usize>,
    ) -> flumen_wal::Result<()> {
        for Stored { key, furthest: record, behind } in outlet.resume::<Record>(&self.prefix)? {
            let number = key[self.prefix.len()..].parse().map_err(|_| flumen_wal::Error::Undecodable(key))?;
            let group = group_of(&record);
            self.files.insert(
                number,
                Tracked { behind: behind.map(|behind| behind.mark), ..Tracked::new(record, group) },
            );
            self.add_to_indexes(number);
            self.next_number = self.next_number.max(number + 1);
        }
        Ok(())
    }

    /// Stores what has changed. Call it before sending a batch from a new file.
    pub(super) fn save(&mut self, outlet: &mut Outlet) -> flumen_wal::Result<()> {
        let stored = |number: &Number| {
            let file = self.files.get(number).filter(|file| file.candidate.is_none())?;
            Some(Record { mark: file.read_from(), ..file.record.clone() })
        };
        let updates: Vec<_> = self.unsaved.iter().map(|number| (self.key(*number), stored(number))).collect();
        outlet.update(&updates)?;
        self.unsaved.clear();
        Ok(())
    }

    pub(super) fn key(&self, number: Number) -> String {
        format!("{}{number}", self.prefix)
    }

    pub(super) fn insert(&mut self, file: Tracked) -> Number {
        let number = self.next_number;
        self.next_number += 1;
        if file.candidate.is_none() {
            self.unsaved.insert(number);
        }
        self.files.insert(number, file);
        self.add_to_indexes(number);
        self.dirty.insert(number);
        number
    }

    pub(super) fn remove(&mut self, number: Number) -> Tracked {
        self.close(number);
        self.drop_from_indexes(number);
        self.dirty.remove(&number);
        self.waiting.remove(&number);
        self.unsaved.insert(number);
        self.files.remove(&number).expect("it is tracked")
    }

    /// Changes a record, to be stored by the next [`Self::save`].
    pub(super) fn edit(&mut self, number: Number, edit: impl FnOnce(&mut Record)) {
        self.drop_from_indexes(number);
        edit(&mut self[number].record);
        self.add_to_indexes(number);
        self.unsaved.insert(number);
    }

    /// Like [`Self::edit`], and ends the file's time as a candidate.
    pub(super) fn settle(&mut self, number: Number, edit: impl FnOnce(&mut Record)) {
        self[number].candidate = None;
        self.edit(number, edit);
    }

    /// Takes a record with a new mark, which a batch has stored already.
    pub(super) fn advance(&mut self, number: Number, record: Record) {
        let mark = record.mark;
        let before = std::mem::replace(&mut self[number].record, record).mark;
        if before.is_fresh() || before.lead != mark.lead {
            self.by_lead.remove(&(before.lead, number));
            self.by_lead.insert((mark.lead, number));
        }
    }

    fn add_to_indexes(&mut self, number: Number) {
        let record = &self.files[&number].record;
        if !record.is_overwritten {
            self.by_id.insert(record.id, number);
            self.by_path.insert(record.path().to_owned(), number);
        }
        self.by_origin.insert((digest(record.origin()), number));
        if !record.mark.is_fresh() && !record.is_ignored {
            self.by_lead.insert((record.mark.lead, number));
        }
    }

    fn drop_from_indexes(&mut self, number: Number) {
        let record = &self.files[&number].record;
        if self.by_id.get(&record.id) == Some(&number) {
            self.by_id.remove(&record.id);
        }
        if self.by_path.get(record.path()) == Some(&number) {
            self.by_path.remove(record.path());
        }
        self.by_lead.remove(&(record.mark.lead, number));
        self.by_origin.remove(&(digest(record.origin()), number));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Number, &Tracked)> {
        self.files.iter().map(|(number, file)| (*number, file))
    }

    pub(super) fn contains(&self, number: Number) -> bool {
        self.files.contains_key(&number)
    }

    pub(super) fn with_id(&self, id: FileId) -> Option<Number> {
        self.by_id.get(&id).copied()
    }

    /// The file that came to this path last.
    pub(super) fn at_path(&self, path: &Path) -> Option<Number> {
        self.by_path.get(path).copied()
    }

    /// Those that were read from, and begin with this line.
    pub(super) fn with_lead(&self, lead: u64) -> impl DoubleEndedIterator<Item = Number> {
        self.by_lead.range((lead, 0)..=(lead, Number::MAX)).map(|(_, number)| *number)
    }

    /// The generations of one name, and the candidates for being one.
    pub(super) fn with_origin(&self, origin: &Path) -> impl DoubleEndedIterator<Item = Number> + use<'_> {
        self.by_origin.range((digest(origin), 0)..=(digest(origin), Number::MAX)).map(|(_, number)| *number)
    }

    pub(super) fn has_free_handle(&self) -> bool {
        self.open.len() < self.max_open
    }

    /// Makes sure that the file has a handle. `NotFound` means that it is no longer at its path.
    pub(super) fn open(&mut self, number: Number) -> io::Result<()> {
        if self[number].handle.is_some() {
            return Ok(());
        }
        if !self.has_free_handle() {
            self.close_one()?;
        }
        let handle = self.open_as(self[number].record.path(), self[number].record.id)?;
        self.attach(number, handle);
        Ok(())
    }

    /// Opens a file that was listed. `NotFound` means that another, or none, has its path now.
    pub(super) fn open_as(&self, path: &Path, id: FileId) -> io::Result<Box<dyn Followed>> {
        let file = self.disk.follow(path)?;
        if FileId::of(&file.stat()?) != id {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(if gzip::is_named(path) { Gzip::over(file) } else { file })
    }

    pub(super) fn attach(&mut self, number: Number, handle: Box<dyn Followed>) {
        if self[number].handle.replace(handle).is_none() {
            self.open.push_back(number);
        }
    }

    pub(super) fn close(&mut self, number: Number) -> Option<Box<dyn Followed>> {
        let handle = self[number].handle.take()?;
        self.open.retain(|open| *open != number);
        Some(handle)
    }

    /// Closes the file that needs its handle least. For one that is gone, it is the only way in.
    fn close_one(&mut self) -> io::Result<()> {
        let find = |is_dirty: bool, is_gone: bool| {
            self.open.iter().find(|number| {
                self.dirty.contains(number) == is_dirty && self[**number].gone.is_some() == is_gone
            })
        };
        let victim = find(false, false).or_else(|| find(false, true)).or_else(|| find(true, false));
        self.close(*victim.ok_or(ErrorKind::WouldBlock)?);
        Ok(())
    }
}

fn digest(path: &Path) -> u64 {
    xxh3_64(path.as_os_str().as_encoded_bytes())
}

impl Index<Number> for Table {
    type Output = Tracked;

    fn index(&self, number: Number) -> &Tracked {
        &self.files[&number]
    }
}

impl IndexMut<Number> for Table {
    fn index_mut(&mut self, number: Number) -> &mut Tracked {
        self.files.get_mut(&number).expect("it is tracked")
    }
}
