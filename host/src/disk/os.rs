//! The operating system's file system.

use std::any::Any;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use rustix::fs::{CWD, FallocateFlags, OFlags, RenameFlags, SeekFrom};
use rustix::io::Errno;

use super::{Access, BLOCK_BYTES, Disk, File, Followed, Kind, Purpose, Space, Stat};

/// The real disk. Aligned transfers use direct I/O where the file system has it.
#[derive(Debug, Clone, Copy, Default)]
pub struct OsDisk;

impl Access {
    fn mode(self, widest: u32) -> u32 {
        match self {
            Self::Owner => widest & 0o700,
            Self::Shared => widest,
        }
    }
}

impl Disk for OsDisk {
    fn create(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        OsFile::open(path, OpenOptions::new().write(true).create_new(true).mode(access.mode(0o666)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        OsFile::open(path, &mut OpenOptions::new())
    }

    fn edit(&self, path: &Path) -> io::Result<Box<dyn File>> {
        OsFile::open(path, OpenOptions::new().write(true))
    }

    fn follow(&self, path: &Path) -> io::Result<Box<dyn Followed>> {
        // Without blocking, should that be a pipe.
        Ok(Box::new(OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        match fs::metadata(path) {
            Err(_) if path.is_symlink() => Ok(Stat::default()),
            found => found.map(Stat::from),
        }
    }

    fn replace(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // NFS, and kernels before 3.15, cannot check and rename in one step.
            Err(Errno::INVAL | Errno::NOSYS) if fs::exists(to)? => Err(io::ErrorKind::AlreadyExists.into()),
            Err(Errno::INVAL | Errno::NOSYS) => fs::rename(from, to),
            renamed => Ok(renamed?),
        }
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_dir(&self, path: &Path, access: Access) -> io::Result<()> {
        DirBuilder::new().mode(access.mode(0o777)).create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn sync_dir(&self, dir: &Path, _: Purpose) -> io::Result<()> {
        match rustix::fs::fsync(fs::File::open(dir)?) {
            // Some file systems have no such operation. `EROFS` is a failure: ext4 says it once it has aborted.
            Err(Errno::INVAL) => Ok(()),
            synced => Ok(synced?),
        }
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>> {
        // The folder itself, because a lock file could be deleted from under its holder.
        let folder = fs::File::open(dir)?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(Box::new(FolderLock(folder)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(Space {
            total_bytes: stats.f_blocks * stats.f_frsize,
            free_bytes: stats.f_bavail * stats.f_frsize,
        })
    }

    fn has_file_events(&self) -> bool {
        true
    }

    fn boot_id(&self) -> u64 {
        static ID: LazyLock<u64> = LazyLock::new(|| {
            let uuid = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            uuid.chars().filter_map(|c| c.to_digit(16)).fold(0, |id, digit| id << 4 | u64::from(digit))
        });
        *ID
    }
}

impl From<fs::Metadata> for Stat {
    fn from(metadata: fs::Metadata) -> Self {
        let ns =
            |seconds: i64, nanoseconds| seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds);
        Self {
            kind: match metadata.file_type() {
                kind if kind.is_file() => Kind::File,
                kind if kind.is_dir() => Kind::Folder,
                _ => Kind::Other,
            },
            len: metadata.len(),
            device: metadata.dev(),
            inode: metadata.ino(),
            born: metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok()),
            modified_ns: ns(metadata.mtime(), metadata.mtime_nsec()),
            changed_ns: ns(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

struct FolderLock(fs::File);

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the lock.
        let _ = self.0.unlock();
    }
}

/// A file that switches direct I/O on for aligned transfers, and off for the others.
struct OsFile {
    file: fs::File,
    is_direct: bool,
    can_be_direct: bool,
}

impl OsFile {
    fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Self { file: options.read(true).open(path)?, is_direct: false, can_be_direct: true }))
    }

    /// Runs one transfer. A file system without direct I/O says so with `EINVAL`.
    fn transfer<T>(
        &mut self,
        is_aligned: bool,
        mut call: impl FnMut(&fs::File) -> io::Result<T>,
    ) -> io::Result<T> {
        if is_aligned && self.can_be_direct {
            match self.set_direct(true).and_then(|()| call(&self.file)) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => self.can_be_direct = false,
                done => return done,
            }
        }
        self.set_direct(false)?;
        call(&self.file)
    }

    fn set_direct(&mut self, direct: bool) -> io::Result<()> {
        if direct != self.is_direct {
            rustix::fs::fcntl_setfl(&self.file, if direct { OFlags::DIRECT } else { OFlags::empty() })?;
            self.is_direct = direct;
        }
        Ok(())
    }
}

fn is_aligned(bytes: &[u8], position: u64) -> bool {
    (bytes.as_ptr().addr() | bytes.len() | position as usize).is_multiple_of(BLOCK_BYTES)
}

/// Reads until `buffer` is full or the file ends.
fn fill(
    buffer: &mut [u8],
    position: u64,
    mut read: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match read(&mut buffer[filled..], position + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

impl File for OsFile {
    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        fill(buffer, position, |rest, at| {
            self.transfer(is_aligned(rest, at), |file| FileExt::read_at(file, rest, at))
        })
    }

    fn write_at(&mut self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.transfer(is_aligned(bytes, position), |file| file.write_all_at(bytes, position))
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn allocate(&mut self, length: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, length) {
            Err(Errno::OPNOTSUPP) => self.write_at(&vec![0; length as usize], 0),
            allocated => Ok(allocated?),
        }
    }

    fn sync(&mut self, _: Purpose) -> io::Result<()> {
        self.file.sync_data()
    }
}

impl Followed for fs::File {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        fill(buffer, position, |rest, at| FileExt::read_at(self, rest, at))
    }

    fn stat(&self) -> io::Result<Stat> {
        self.metadata().map(Stat::from)
    }

    fn skip_hole(&self, position: u64) -> u64 {
        rustix::fs::seek(self, SeekFrom::Data(position)).unwrap_or(position)
    }

    fn path(&self) -> io::Result<PathBuf> {
        fs::read_link(format!("/proc/self/fd/{}", self.as_raw_fd()))
    }
}
