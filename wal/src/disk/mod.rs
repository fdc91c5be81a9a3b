//! The one way to the file system, so that a simulated disk can stand in for the real one.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], its name
//! by [`Disk::sync_dir`].

mod aligned;
mod os;

use std::any::Any;
use std::ffi::OsString;
use std::fmt::Debug;
use std::io;
use std::path::{Path, PathBuf};

pub use aligned::{AlignedBuf, BLOCK_BYTES};
pub use os::OsDisk;

/// Who may read a new file or folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Its owner only.
    Owner,
    /// Whoever the umask allows.
    Shared,
}

/// The size of a file system.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    /// Its capacity.
    pub total_bytes: u64,
    /// What an unprivileged user can still write.
    pub free_bytes: u64,
}

/// A file system.
pub trait Disk: Debug + Send + Sync {
    /// Creates a file for writing. Fails if the name is taken.
    fn create(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens an existing file for reading and writing.
    fn edit(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// The length of a file.
    fn size(&self, path: &Path) -> io::Result<u64>;
    /// Renames atomically, replacing `to`.
    fn replace(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Renames atomically. Fails if `to` is taken.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates one folder. Fails if the name is taken.
    fn create_dir(&self, path: &Path, access: Access) -> io::Result<()>;
    /// The names in a folder, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    /// Makes the folder's creates, renames and removals durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks a folder until the guard is dropped or the process ends. `None` if another holds it.
    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>>;
    /// The size of the file system that holds `dir`.
    fn space(&self, dir: &Path) -> io::Result<Space>;

    /// Creates a folder and its missing parents, durably.
    fn ensure_dir(&self, dir: &Path, access: Access) -> io::Result<()> {
        let Some(parent) = dir.parent() else { return Ok(()) };
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        let mut created = self.create_dir(dir, access);
        if created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) && parent != dir {
            self.ensure_dir(parent, access)?;
            created = self.create_dir(dir, access);
        }
        match created {
            Ok(()) => self.sync_dir(parent),
            // Its creator may have been killed before the sync. A parent that we may not read is
            // not one that we created anything in.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => match self.sync_dir(parent) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
                synced => synced,
            },
            Err(error) => Err(error),
        }
    }
}

/// An open file.
///
/// A transfer whose address, position and length are all multiples of [`BLOCK_BYTES`] may bypass
/// the page cache.
pub trait File: Send {
    /// Fills `buffer`, or as much of it as the file has.
    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
    /// Writes all of `bytes`. After an error, any part of them may have been written.
    fn write_at(&mut self, bytes: &[u8], position: u64) -> io::Result<()>;
    /// Cuts the file.
    fn truncate(&mut self, length: u64) -> io::Result<()>;
    /// Makes the bytes and the length durable. After an error, unsynced bytes may be gone for good.
    fn sync(&mut self) -> io::Result<()>;
}

/// Takes a missing file for success, as a removal that is repeated must.
pub fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Where [`replace_file`] writes first.
pub fn draft_path(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

/// Replaces `path` with `bytes`, so that a crash leaves the old content or the new.
pub fn replace_file(disk: &dyn Disk, path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
    let draft = draft_path(path);
    ignore_missing(disk.remove(&draft))?;
    let mut file = disk.create(&draft, access)?;
    file.write_at(bytes, 0)?;
    file.sync()?;
    disk.replace(&draft, path)
}
