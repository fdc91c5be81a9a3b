//! A disk that shows each call to a hook, which can fail it, delay it or end the process.

use std::any::Any;
use std::ffi::OsString;
use std::fmt;
use std::io::Result;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, Disk, File, Followed, Purpose, Space, Stat};

/// What is asked of a disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Opening a file, listing a folder, or looking at either.
    Look,
    /// Reading a file.
    Read,
    /// Creating a file or a folder.
    Create,
    /// Writing to a file.
    Write,
    /// Changing a file's length.
    Resize,
    /// Renaming a file. The path is the new one.
    Rename,
    /// Removing a file.
    Remove,
    /// Syncing a file or a folder.
    Sync(Purpose),
}

/// A call, just before or just after it is made.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    /// What it does.
    pub operation: Operation,
    /// To what. An open file keeps the path that it was opened under.
    pub path: &'a Path,
    /// Whether it has been made, and has succeeded.
    pub is_done: bool,
}

type Hook = Arc<dyn Fn(Call<'_>) -> Result<()> + Send + Sync>;

/// Wraps a disk. An error of the hook becomes the call's.
pub struct Tap<D> {
    disk: D,
    hook: Hook,
}

impl<D> Tap<D> {
    /// Shows the calls on `disk` to `hook`.
    pub fn new(disk: D, hook: impl Fn(Call<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { disk, hook: Arc::new(hook) }
    }

    fn open_with<F>(
        &self,
        operation: Operation,
        path: &Path,
        open: impl FnOnce() -> Result<F>,
    ) -> Result<Tapped<F>> {
        let file = around(&self.hook, operation, path, open)?;
        Ok(Tapped { file, path: path.to_owned(), hook: Arc::clone(&self.hook) })
    }
}

fn around<T>(hook: &Hook, operation: Operation, path: &Path, call: impl FnOnce() -> Result<T>) -> Result<T> {
    hook(Call { operation, path, is_done: false })?;
    let result = call()?;
    hook(Call { operation, path, is_done: true }).map(|()| result)
}

impl<D: fmt::Debug> fmt::Debug for Tap<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tap").field(&self.disk).finish()
    }
}

impl<D: Disk> Disk for Tap<D> {
    fn create(&self, path: &Path, access: Access) -> Result<Box<dyn File>> {
        Ok(Box::new(self.open_with(Operation::Create, path, || self.disk.create(path, access))?))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        Ok(Box::new(self.open_with(Operation::Look, path, || self.disk.open(path))?))
    }

    fn edit(&self, path: &Path) -> Result<Box<dyn File>> {
        Ok(Box::new(self.open_with(Operation::Look, path, || self.disk.edit(path))?))
    }

    fn follow(&self, path: &Path) -> Result<Box<dyn Followed>> {
        Ok(Box::new(self.open_with(Operation::Look, path, || self.disk.follow(path))?))
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        around(&self.hook, Operation::Look, path, || self.disk.stat(path))
    }

    fn replace(&self, from: &Path, to: &Path) -> Result<()> {
        around(&self.hook, Operation::Rename, to, || self.disk.replace(from, to))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        around(&self.hook, Operation::Rename, to, || self.disk.rename(from, to))
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        around(&self.hook, Operation::Create, to, || self.disk.link(from, to))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        around(&self.hook, Operation::Remove, path, || self.disk.remove(path))
    }

    fn create_dir(&self, path: &Path, access: Access) -> Result<()> {
        around(&self.hook, Operation::Create, path, || self.disk.create_dir(path, access))
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        around(&self.hook, Operation::Look, dir, || self.disk.list(dir))
    }

    fn sync_dir(&self, dir: &Path, purpose: Purpose) -> Result<()> {
        around(&self.hook, Operation::Sync(purpose), dir, || self.disk.sync_dir(dir, purpose))
    }

    fn lock(&self, dir: &Path) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        self.disk.lock(dir)
    }

    fn space(&self, dir: &Path) -> Result<Space> {
        self.disk.space(dir)
    }

    fn has_file_events(&self) -> bool {
        self.disk.has_file_events()
    }

    fn boot_id(&self) -> u64 {
        self.disk.boot_id()
    }
}

struct Tapped<F> {
    file: F,
    path: PathBuf,
    hook: Hook,
}

impl File for Tapped<Box<dyn File>> {
    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> Result<usize> {
        around(&self.hook, Operation::Read, &self.path, || self.file.read_at(buffer, position))
    }

    fn write_at(&mut self, bytes: &[u8], position: u64) -> Result<()> {
        around(&self.hook, Operation::Write, &self.path, || self.file.write_at(bytes, position))
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        around(&self.hook, Operation::Resize, &self.path, || self.file.truncate(length))
    }

    fn allocate(&mut self, length: u64) -> Result<()> {
        around(&self.hook, Operation::Resize, &self.path, || self.file.allocate(length))
    }

    fn sync(&mut self, purpose: Purpose) -> Result<()> {
        around(&self.hook, Operation::Sync(purpose), &self.path, || self.file.sync(purpose))
    }
}

impl Followed for Tapped<Box<dyn Followed>> {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<usize> {
        around(&self.hook, Operation::Read, &self.path, || self.file.read_at(buffer, position))
    }

    fn stat(&self) -> Result<Stat> {
        around(&self.hook, Operation::Look, &self.path, || self.file.stat())
    }

    fn skip_hole(&self, position: u64) -> u64 {
        self.file.skip_hole(position)
    }

    fn path(&self) -> Result<PathBuf> {
        self.file.path()
    }
}
