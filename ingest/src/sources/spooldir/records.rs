//! What the log stores of the files that have been begun and are not done with.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::deserializer::Place;
use super::folder::Listed;
use crate::file::identity::{FileId, Stamp};
use crate::{Outlet, Position, Stored};

/// Names a record. None is used twice, since a channel that has been away may still store an old one.
pub(super) type Number = u64;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub path: OsString,
    pub id: FileId,
    pub modified_ns: i64,
    pub place: Place,
}

impl Record {
    pub(super) fn new(file: &Listed, place: Place) -> Self {
        Self { path: file.path.clone().into(), id: file.id, modified_ns: file.stamp.modified_ns, place }
    }

    pub(super) fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// A file that was restored, or whose folder was copied, has a new inode and its old time.
    pub(super) fn may_be_of(&self, file: &Listed) -> bool {
        self.id.lasting() == file.id.lasting() || self.modified_ns == file.stamp.modified_ns
    }
}

impl Position for Record {
    fn progress(&self) -> u64 {
        self.place.taken
    }
}

/// A file that has been begun.
pub(super) struct Begun {
    /// With the place of the channel that is furthest.
    pub record: Record,
    /// That of the channel which a crash has left furthest behind, until it has caught up.
    pub behind: Option<Place>,
    /// What the file was like when all that it had then was taken, and whether that was final.
    pub read_at: Option<(Stamp, bool)>,
}

#[derive(Default)]
pub(super) struct Records {
    prefix: String,
    pub files: BTreeMap<Number, Begun>,
    next_number: Number,
    unsaved: Vec<Number>,
}

impl Records {
    pub(super) fn resume(outlet: &mut Outlet) -> flumen_wal::Result<Self> {
        let (prefix, next_number) =
            (format!("spool/{}.", outlet.source_name()), flumen_host::since_epoch().as_micros() as u64);
        let mut records = Self { prefix, next_number, ..Self::default() };
        for Stored { key, furthest, behind } in outlet.resume::<Record>(&records.prefix)? {
            let number =
                key[records.prefix.len()..].parse().map_err(|_| flumen_wal::Error::Undecodable(key))?;
            records.files.insert(
                number,
                Begun { record: furthest, behind: behind.map(|behind| behind.place), read_at: None },
            );
            records.next_number = records.next_number.max(number + 1);
        }
        Ok(records)
    }

    pub(super) fn key(&self, number: Number) -> String {
        format!("{}{number}", self.prefix)
    }

    /// The record of each file. One that has been renamed keeps it, and no two get the same.
    pub(super) fn locate(&self, files: &[Listed]) -> Vec<Option<Number>> {
        let records = || self.files.iter().map(|(number, begun)| (*number, &begun.record));
        let by_path: HashMap<_, _> = records().map(|(number, record)| (record.path(), number)).collect();
        let at_its_path = |file: &Listed| {
            by_path.get(&*file.path).copied().filter(|number| self.files[number].record.may_be_of(file))
        };
        let mut numbers: Vec<_> = files.iter().map(at_its_path).collect();
        let found: HashSet<_> = numbers.iter().flatten().collect();
        // With no birth time, an inode that comes back under another name is most likely another file.
        let moved = records().filter(|(number, record)| !found.contains(number) && record.id.born.is_some());
        let mut by_id: HashMap<_, _> = moved.map(|(number, record)| (record.id.lasting(), number)).collect();
        for (file, number) in files.iter().zip(&mut numbers).filter(|(_, number)| number.is_none()) {
            *number = by_id.remove(&file.id.lasting());
        }
        numbers
    }

    pub(super) fn add(&mut self, record: Record) -> Number {
        self.next_number += 1;
        self.files.insert(self.next_number, Begun { record, behind: None, read_at: None });
        *self.unsaved.push_mut(self.next_number)
    }

    pub(super) fn remove(&mut self, number: Number) {
        self.files.remove(&number);
        self.unsaved.push(number);
    }

    /// Stores what was added and removed. Call it before sending a batch from a new file.
    pub(super) fn save(&mut self, outlet: &mut Outlet) -> flumen_wal::Result<()> {
        let stored =
            |number: Number| (self.key(number), self.files.get(&number).map(|begun| begun.record.clone()));
        outlet.update(&self.unsaved.iter().copied().map(stored).collect::<Vec<_>>())?;
        self.unsaved.clear();
        Ok(())
    }
}
