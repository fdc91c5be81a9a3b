//! A simulated folder: the names that are seen, those on the device, and the changes in between.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use fastrand::Rng;

use super::file::Luck;

pub(super) type Inode = u64;
type Names = BTreeMap<OsString, Inode>;

/// A create, a removal or a rename. It survives a power cut whole or not at all.
#[derive(Debug, Clone)]
struct Move {
    inode: Inode,
    from: Option<OsString>,
    to: Option<OsString>,
}

impl Move {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = self.from.as_ref().filter(|from| names.get(*from) == Some(&self.inode)) {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            // An earlier rename of it may have been forgotten, and no file gets two names.
            names.retain(|_, inode| *inode != self.inode);
            names.insert(to.clone(), self.inode);
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Folder {
    names: Names,
    durable: Names,
    unsynced: Vec<Move>,
}

impl Folder {
    pub(super) fn names(&self) -> &Names {
        &self.names
    }

    /// The inodes that it has, or may have after a power cut.
    pub(super) fn inodes(&self) -> impl Iterator<Item = Inode> {
        self.durable.values().copied().chain(self.unsynced.iter().map(|change| change.inode))
    }

    pub(super) fn change(&mut self, inode: Inode, from: Option<&OsStr>, to: Option<&OsStr>) {
        let change = Move { inode, from: from.map(OsStr::to_owned), to: to.map(OsStr::to_owned) };
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    /// Any of the changes may be forgotten, whatever became of the others.
    pub(super) fn cut_power(&mut self, luck: Luck, rng: &mut Rng) {
        self.unsynced.retain(|_| luck.keeps(rng));
        self.sync();
        self.names.clone_from(&self.durable);
    }
}
