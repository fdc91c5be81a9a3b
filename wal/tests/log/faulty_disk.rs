//! The real disk, with a hook that sees each write, sync and read, and can fail it.

use std::any::Any;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use flumen_wal::Options;
use flumen_wal::disk::{Access, Disk, File, OsDisk, Space};

type Hook = Arc<dyn Fn(&'static str) -> io::Result<()> + Send + Sync>;

/// Options whose disk calls `hook` before each operation, with its name.
pub fn hooked(hook: impl Fn(&'static str) -> io::Result<()> + Send + Sync + 'static) -> Options {
    Options { disk: Arc::new(Hooked(OsDisk, Arc::new(hook))), ..crate::options() }
}

struct Hooked<T>(T, Hook);

impl fmt::Debug for Hooked<OsDisk> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a faulty disk")
    }
}

impl Hooked<OsDisk> {
    fn wrap(&self, file: io::Result<Box<dyn File>>) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Hooked(file?, Arc::clone(&self.1))))
    }
}

impl Disk for Hooked<OsDisk> {
    fn create(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        self.1("create").and_then(|()| self.wrap(self.0.create(path, access)))
    }
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.1("open").and_then(|()| self.wrap(self.0.open(path)))
    }
    fn edit(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.wrap(self.0.edit(path))
    }
    fn size(&self, path: &Path) -> io::Result<u64> {
        self.0.size(path)
    }
    fn replace(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.1("rename").and_then(|()| self.0.replace(from, to))
    }
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.1("rename").and_then(|()| self.0.rename(from, to))
    }
    fn remove(&self, path: &Path) -> io::Result<()> {
        self.1("remove").and_then(|()| self.0.remove(path))
    }
    fn create_dir(&self, path: &Path, access: Access) -> io::Result<()> {
        self.0.create_dir(path, access)
    }
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.0.list(dir)
    }
    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.1("sync_dir").and_then(|()| self.0.sync_dir(dir))
    }
    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>> {
        self.0.lock(dir)
    }
    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.0.space(dir)
    }
}

impl File for Hooked<Box<dyn File>> {
    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.1("read").and_then(|()| self.0.read_at(buffer, position))
    }
    fn write_at(&mut self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.1("write").and_then(|()| self.0.write_at(bytes, position))
    }
    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.0.truncate(length)
    }
    fn sync(&mut self) -> io::Result<()> {
        self.1("sync").and_then(|()| self.0.sync())
    }
}
