//! One look at the spool folder.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flumen_component::choice;
use flumen_host::disk::{Disk, Kind};

use crate::file::identity::{FileId, Stamp};
use crate::pattern::Pattern;

choice! {
    pub(super) enum Order { Oldest = "oldest", Youngest = "youngest", AsListed = "random" }
}

pub(super) struct Folder {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    pub suffix: String,
    pub include: Option<Pattern>,
    pub ignore: Option<Pattern>,
    pub is_recursive: bool,
    pub order: Order,
    /// The agent's own folders.
    pub left_out: Vec<PathBuf>,
}

/// A regular file, or a link to one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Listed {
    pub path: PathBuf,
    pub id: FileId,
    pub stamp: Stamp,
}

#[derive(Default)]
pub(super) struct Listing {
    /// In the order of reading.
    pub files: Vec<Listed>,
    /// What could not be looked at.
    pub errors: Vec<(PathBuf, io::Error)>,
}

impl Folder {
    fn is_hidden(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        name.starts_with('.')
            || name.ends_with(&self.suffix)
            || self.ignore.as_ref().is_some_and(|ignore| ignore.matches(&name))
    }

    fn is_included(&self, name: &OsStr) -> bool {
        self.include.as_ref().is_none_or(|include| include.matches(&name.to_string_lossy()))
    }

    pub(super) fn would_take(&self, path: &Path) -> bool {
        let names: Vec<_> = path.strip_prefix(&self.dir).into_iter().flatten().collect();
        (names.len() == 1 || self.is_recursive)
            && names.last().is_some_and(|name| self.is_included(name))
            && !names.iter().any(|name| self.is_hidden(name))
    }

    pub(super) fn list(&self) -> Listing {
        let (mut listing, mut folders) = (Listing::default(), VecDeque::from([self.dir.clone()]));
        // A link may lead back to a folder that has been listed.
        let mut seen: HashSet<_> = self.disk.stat(&self.dir).iter().map(FileId::of).collect();
        while let Some(folder) = folders.pop_front() {
            let names = self.disk.list(&folder).map_err(|error| listing.errors.push((folder.clone(), error)));
            for name in names.unwrap_or_default().into_iter().filter(|name| !self.is_hidden(name)) {
                let (path, is_included) = (folder.join(&name), self.is_included(&name));
                if !is_included && !self.is_recursive {
                    continue;
                }
                match self.disk.stat(&path) {
                    Ok(stat) if stat.kind == Kind::File && is_included => {
                        listing.files.push(Listed { path, id: FileId::of(&stat), stamp: Stamp::of(&stat) });
                    }
                    Ok(stat)
                        if stat.kind == Kind::Folder
                            && self.is_recursive
                            && !self.left_out.contains(&path) =>
                    {
                        folders.extend(seen.insert(FileId::of(&stat)).then_some(path));
                    }
                    Err(error) if error.kind() != ErrorKind::NotFound => listing.errors.push((path, error)),
                    _ => {}
                }
            }
        }
        let by_name = |a: &Listed, b: &Listed| a.path.file_name().cmp(&b.path.file_name());
        match self.order {
            Order::Oldest => listing
                .files
                .sort_by(|a, b| a.stamp.modified_ns.cmp(&b.stamp.modified_ns).then_with(|| by_name(a, b))),
            Order::Youngest => listing
                .files
                .sort_by(|a, b| b.stamp.modified_ns.cmp(&a.stamp.modified_ns).then_with(|| by_name(a, b))),
            Order::AsListed => {}
        }
        listing
    }
}
