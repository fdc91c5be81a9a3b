//! The one way to the file system, so that a simulated disk can stand in for the real one.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], its name
//! by [`Disk::sync_dir`].

mod aligned;
mod os;
mod tap;

use std::any::Any;
use std::ffi::OsString;
use std::fmt::Debug;
use std::io;
use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

pub use aligned::{AlignedBuf, BLOCK_BYTES};
pub use os::OsDisk;
pub use tap::{Call, Operation, Tap};

/// Why a sync is made, in a word that no other sync has. The crash tests single it out by this.
pub type Purpose = &'static str;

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

/// What a path names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// Anything else, such as a pipe, or a link that leads nowhere.
    #[default]
    Other,
}

/// What can be known of a file without reading it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stat {
    /// What it is.
    pub kind: Kind,
    /// Its length.
    pub len: u64,
    /// The number of its file system.
    pub device: u64,
    /// Its number there.
    pub inode: u64,
    /// When it was created, since 1970, where the file system keeps that.
    pub born: Option<Duration>,
    /// When it was last written, in nanoseconds since 1970.
    pub modified_ns: i64,
    /// The same, or when it was last renamed.
    pub changed_ns: i64,
}

/// A file system.
pub trait Disk: Debug + Send + Sync {
    /// Creates a file for writing. Fails if the name is taken.
    fn create(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens an existing file for reading and writing.
    fn edit(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens a file that another program writes.
    fn follow(&self, path: &Path) -> io::Result<Box<dyn Followed>>;
    /// Looks at a path, through links.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// Renames atomically, replacing `to`.
    fn replace(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Renames atomically. Fails if `to` is taken.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name. Fails if `to` is taken.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates one folder. Fails if the name is taken.
    fn create_dir(&self, path: &Path, access: Access) -> io::Result<()>;
    /// The names in a folder, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    /// Makes the folder's creates, renames and removals durable.
    fn sync_dir(&self, dir: &Path, purpose: Purpose) -> io::Result<()>;
    /// Locks a folder until the guard is dropped or the process ends. `None` if another holds it.
    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>>;
    /// The size of the file system that holds `dir`.
    fn space(&self, dir: &Path) -> io::Result<Space>;
    /// Whether the kernel can tell of changes to its files.
    fn has_file_events(&self) -> bool;
    /// Changes when the machine restarts, and so may have lost what nobody synced.
    fn boot_id(&self) -> u64;

    /// Makes sure that a folder and all above it are there, durably.
    fn ensure_dir(&self, dir: &Path, access: Access) -> io::Result<()> {
        dir.parent().map_or(Ok(()), |parent| self.ensure_dir(parent, access))?;
        self.ensure_in_parent(dir, access)
    }

    /// Makes sure that a folder is in its parent, durably.
    fn ensure_in_parent(&self, dir: &Path, access: Access) -> io::Result<()> {
        let Some(parent) = dir.parent() else { return Ok(()) };
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        match self.create_dir(dir, access) {
            Ok(()) => self.sync_dir(parent, "new-folder"),
            // Its creator may have been killed before the sync, or be in the middle of it. A parent
            // that we cannot read or write is not one that we created anything in.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                match self.sync_dir(parent, "found-folder") {
                    Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => Ok(()),
                    synced => synced,
                }
            }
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
    /// Extends a new file with zeros that can be overwritten when the disk is full.
    fn allocate(&mut self, length: u64) -> io::Result<()>;
    /// Makes the bytes and the length durable. After an error, unsynced bytes may be gone for good.
    fn sync(&mut self, purpose: Purpose) -> io::Result<()>;
}

/// An open file of another program's, which may grow, shrink, move or go at any time.
pub trait Followed: Send + Sync {
    /// Fills `buffer`, or as much of it as the file has, through the page cache.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
    /// Looks at it.
    fn stat(&self) -> io::Result<Stat>;
    /// The end of the hole at `position`, if it is known to lie in one. Otherwise `position`.
    fn skip_hole(&self, position: u64) -> u64;
    /// Where it is now. If it has been removed, this fails or names no file.
    fn path(&self) -> io::Result<PathBuf>;
}

/// A followed file as a stream, and how far it has been read.
pub struct Stream<F>(pub F, pub u64);

impl<F: Deref<Target: Followed>> io::Read for Stream<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|read| self.1 += *read as u64)
    }
}

/// Takes a missing file for success, as a removal that is repeated must.
pub fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Whether Linux reports a bad sector, or a file system's own failed checksum, with this error.
pub fn may_be_bad_sector(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::NODATA | Errno::ILSEQ | Errno::BADMSG))
}

/// Where [`replace_file`] writes first.
pub fn draft_path(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

/// Replaces `path` with `bytes`, so that a crash leaves the old content or the new.
pub fn replace_file(
    disk: &dyn Disk,
    path: &Path,
    bytes: &[u8],
    access: Access,
    purpose: Purpose,
) -> io::Result<()> {
    let draft = draft_path(path);
    ignore_missing(disk.remove(&draft))?;
    let mut file = disk.create(&draft, access)?;
    file.write_at(bytes, 0)?;
    file.sync(purpose)?;
    disk.replace(&draft, path)
}

/// The content of a regular file of up to `max_bytes`.
pub fn read_file(disk: &dyn Disk, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let file = disk.follow(path)?;
    let mut bytes = match file.stat()? {
        Stat { kind: Kind::File, len, .. } if len <= max_bytes => vec![0; len as usize],
        Stat { kind: Kind::File, .. } => {
            return Err(io::Error::other(format!("it has over {max_bytes} bytes")));
        }
        _ => return Err(io::Error::other("it is not a regular file")),
    };
    let read = file.read_at(&mut bytes, 0)?;
    bytes.truncate(read);
    Ok(bytes)
}
