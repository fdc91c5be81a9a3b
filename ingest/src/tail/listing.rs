//! One look at the folders.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use flumen_host::disk::{Disk, Kind};

use super::names::{Groups, Name};
use crate::file::identity::{FileId, Stamp};

/// A regular file, or a link to one.
pub(super) struct Listed {
    pub path: PathBuf,
    pub name: Name,
    pub id: FileId,
    pub stamp: Stamp,
}

pub(super) struct Listing {
    pub files: Vec<Listed>,
    /// Each folder's identity, or why it could not be listed.
    pub folders: BTreeMap<PathBuf, io::Result<FileId>>,
}

impl Listing {
    /// Lists the files with names that the groups know, and the others that are `of_interest`.
    pub(super) fn take<'a>(
        disk: &dyn Disk,
        folders: impl Iterator<Item = &'a Path>,
        groups: &Groups,
        of_interest: impl Fn(&Path) -> bool,
    ) -> Self {
        let mut listing = Self { files: Vec::new(), folders: BTreeMap::new() };
        let mut previous = None;
        for folder in folders {
            if previous.replace(folder.as_os_str()) != Some(folder.as_os_str())
                && !listing.folders.contains_key(folder)
            {
                let listed = listing.add(disk, folder, groups, &of_interest);
                listing.folders.insert(folder.to_owned(), listed);
            }
        }
        listing
    }

    fn add(
        &mut self,
        disk: &dyn Disk,
        folder: &Path,
        groups: &Groups,
        of_interest: impl Fn(&Path) -> bool,
    ) -> io::Result<FileId> {
        let folder_id = FileId::of(&disk.stat(folder)?);
        for entry in disk.list(folder)? {
            let path = folder.join(entry);
            let name = groups.classify(&path);
            if name == Name::Other && !of_interest(&path) {
                continue;
            }
            match disk.stat(&path) {
                Ok(stat) if stat.kind == Kind::File => {
                    self.files.push(Listed { path, name, id: FileId::of(&stat), stamp: Stamp::of(&stat) });
                }
                // A file that cannot be looked at must not count as deleted.
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(folder_id)
    }

    /// Whether a file that this listing lacks is really gone, and not on a disk that is absent.
    pub(super) fn would_show(&self, path: &Path, id: FileId) -> bool {
        let folder = path.parent().and_then(|folder| self.folders.get(folder));
        matches!(folder, Some(Ok(folder)) if folder.device == id.device)
    }
}
