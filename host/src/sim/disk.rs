//! The simulated disk behind the [`Disk`] trait.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::io::Errno;

use super::Faults;
use super::file::Content;
use super::folder::{Folder, Inode};
use super::machine::{Machine, Node};
use crate::disk::{Access, BLOCK_BYTES, Disk, File, Followed, Purpose, Space, Stat};

/// A disk in memory that keeps the promises of [`Disk`], and no others. Clones share it.
///
/// ```
/// use std::path::Path;
/// use flumen_host::disk::{Access, Disk};
/// use flumen_host::sim::SimDisk;
///
/// let (disk, path) = (SimDisk::new(1), Path::new("/letter"));
/// let mut file = disk.create(path, Access::Owner)?;
/// file.write_at(b"synced, but not its name", 0)?;
/// file.sync("letter")?;
/// assert!((0..10).any(|seed| disk.after_power_cut(seed).stat(path).is_err()));
///
/// disk.sync_dir(Path::new("/"), "letter-name")?;
/// assert!((0..10).all(|seed| disk.after_power_cut(seed).stat(path).is_ok()));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug, Clone)]
pub struct SimDisk {
    machine: Arc<Mutex<Machine>>,
    faults: Faults,
}

impl SimDisk {
    /// An empty disk. The seed decides which calls fail.
    pub fn new(seed: u64) -> Self {
        Self::holding(Machine::new(seed))
    }

    fn holding(machine: Machine) -> Self {
        Self { machine: Arc::new(Mutex::new(machine)), faults: Faults::default() }
    }

    /// The same disk, for a user whose calls fail.
    pub fn with_faults(&self, faults: Faults) -> Self {
        Self { faults, ..self.clone() }
    }

    /// A copy, as a kill would leave it now: what is unsynced can be read, and can still be lost.
    pub fn after_kill(&self, seed: u64) -> Self {
        Self::holding(self.machine().fork(seed))
    }

    /// A copy, as a power cut may leave it now. The seed decides how.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let copy = self.after_kill(seed);
        copy.machine().cut_power();
        copy
    }

    /// Leaves this many bytes free under `dir`, as another program that fills its disk would. Space
    /// that is freed there adds to them. `None` lifts the limit.
    pub fn limit_space(&self, dir: &Path, free_bytes: Option<u64>) {
        self.machine().limit_space(dir, free_bytes);
    }

    /// Rot: flips one bit of a file.
    pub fn flip_bit(&self, path: &Path, bit: u64) -> Result<()> {
        self.change(path, |content| content.flip_bit(bit as usize))
    }

    /// Makes every read of the sector at `position` fail, until that is written.
    pub fn break_sector(&self, path: &Path, position: u64) -> Result<()> {
        self.change(path, |content| content.break_sector(position as usize))
    }

    fn change(&self, path: &Path, change: impl FnOnce(&mut Content)) -> Result<()> {
        let mut machine = self.machine();
        let inode = machine.find(path)?;
        machine.file_mut(inode).map(change)
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().expect("nothing panics under this lock")
    }

    fn handle(&self, path: &Path) -> Result<Box<Handle>> {
        let inode = self.machine().find(path)?;
        Ok(Box::new(Handle { disk: self.clone(), inode, path: path.to_owned() }))
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path, _: Access) -> Result<Box<dyn File>> {
        self.machine().create(path, Node::File(Content::new()))?;
        self.open(path)
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        Ok(self.handle(path)?)
    }

    fn edit(&self, path: &Path) -> Result<Box<dyn File>> {
        self.open(path)
    }

    fn follow(&self, path: &Path) -> Result<Box<dyn Followed>> {
        Ok(self.handle(path)?)
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        let machine = self.machine();
        Ok(machine.stat(machine.find(path)?))
    }

    fn replace(&self, from: &Path, to: &Path) -> Result<()> {
        self.machine().rename(from, to, true)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.machine().rename(from, to, false)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        let mut machine = self.machine();
        let inode = machine.find(from)?;
        machine.link(inode, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.machine().remove(path)
    }

    fn create_dir(&self, path: &Path, _: Access) -> Result<()> {
        self.machine().create(path, Node::Folder(Folder::default()))
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        let mut machine = self.machine();
        let mut names: Vec<_> = machine.folder(machine.find(dir)?)?.names().keys().cloned().collect();
        machine.rng.shuffle(&mut names);
        Ok(names)
    }

    fn sync_dir(&self, dir: &Path, purpose: Purpose) -> Result<()> {
        let mut machine = self.machine();
        let inode = machine.find(dir)?;
        if self.faults.strike(self.faults.failed_sync, &mut machine.rng) {
            return Err(Errno::IO.into());
        }
        if self.faults.ignored_sync != Some(purpose) {
            machine.folder_mut(inode)?.sync();
        }
        Ok(())
    }

    fn lock(&self, dir: &Path) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let mut machine = self.machine();
        let inode = machine.find(dir)?;
        Ok(machine.locks.insert(inode).then(|| Box::new(Lock(self.clone(), inode)) as _))
    }

    fn space(&self, dir: &Path) -> Result<Space> {
        Ok(self.machine().space(dir))
    }

    fn has_file_events(&self) -> bool {
        false
    }

    fn boot_id(&self) -> u64 {
        self.machine().boots
    }
}

struct Lock(SimDisk, Inode);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.machine().locks.remove(&self.1);
    }
}

struct Handle {
    disk: SimDisk,
    inode: Inode,
    /// As it was opened.
    path: PathBuf,
}

impl Handle {
    /// The length that the file can have before its disk is full.
    fn reach(&self, machine: &Machine) -> Result<usize> {
        let free_blocks = machine.space(&self.path).free_bytes as usize / BLOCK_BYTES;
        Ok(machine.file(self.inode)?.len().next_multiple_of(BLOCK_BYTES) + free_blocks * BLOCK_BYTES)
    }
}

impl File for Handle {
    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> Result<usize> {
        Followed::read_at(self, buffer, position)
    }

    fn write_at(&mut self, bytes: &[u8], position: u64) -> Result<()> {
        let (mut machine, position) = (self.disk.machine(), position as usize);
        let (len, failure) = match self.reach(&machine)?.saturating_sub(position) {
            room if room < bytes.len() => (room, Some(Errno::NOSPC)),
            _ if self.disk.faults.strike(self.disk.faults.short_write, &mut machine.rng) => {
                (machine.rng.usize(..=bytes.len()), Some(Errno::IO))
            }
            _ => (bytes.len(), None),
        };
        machine.file_mut(self.inode)?.write(position, &bytes[..len]);
        failure.map_or(Ok(()), |errno| Err(errno.into()))
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        self.disk.machine().file_mut(self.inode).map(|content| content.resize(length as usize))
    }

    fn allocate(&mut self, length: u64) -> Result<()> {
        if self.reach(&self.disk.machine())? < length as usize {
            return Err(Errno::NOSPC.into());
        }
        self.truncate(length.max(self.stat()?.len))
    }

    fn sync(&mut self, purpose: Purpose) -> Result<()> {
        let mut machine = self.disk.machine();
        if self.disk.faults.strike(self.disk.faults.failed_sync, &mut machine.rng) {
            let mut rng = machine.rng.fork();
            machine.file_mut(self.inode)?.fail_sync(&mut rng);
            return Err(Errno::IO.into());
        }
        if self.disk.faults.ignored_sync != Some(purpose) {
            machine.file_mut(self.inode)?.sync();
        }
        Ok(())
    }
}

impl Followed for Handle {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<usize> {
        let mut machine = self.disk.machine();
        let fails = self.disk.faults.strike(self.disk.faults.failed_read, &mut machine.rng);
        let bytes = machine.file(self.inode)?.read(position as usize, buffer.len());
        let bytes = bytes.filter(|_| !fails).ok_or(Errno::IO)?;
        buffer[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }

    fn stat(&self) -> Result<Stat> {
        Ok(self.disk.machine().stat(self.inode))
    }

    fn skip_hole(&self, position: u64) -> u64 {
        position
    }

    fn path(&self) -> Result<PathBuf> {
        let (machine, dir) = (self.disk.machine(), self.path.parent().unwrap_or(&self.path));
        let found =
            machine.folder(machine.find(dir)?)?.names().iter().find(|(_, inode)| **inode == self.inode);
        found.map(|(name, _)| dir.join(name)).ok_or(io::Error::from(ErrorKind::NotFound))
    }
}
