//! The local file system, through the log's disk trait.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_host::disk::{self, Access, Disk, Purpose};
use flumen_host::sync::Mutex;

use super::{Appender, Store, Upload, or_absent, split};

/// Forgetting a folder costs one more sync.
const MAX_KNOWN_FOLDERS: usize = 10_000;

pub(super) struct Local {
    disk: Arc<dyn Disk>,
    /// The folders whose paths are known to be durable, by device, inode and birth. That one is
    /// there does not say so: whoever made it may not have synced its parent yet, or ever.
    durable: Mutex<HashSet<(u64, u64, Option<Duration>)>>,
}

impl Local {
    pub(super) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, durable: Mutex::default() }
    }

    fn provide(&self, folder: &Path) -> io::Result<()> {
        let identify = || self.disk.stat(folder).map(|stat| (stat.device, stat.inode, stat.born));
        let durable = || self.durable.lock().expect("nothing panics under this lock");
        if identify().is_ok_and(|id| durable().contains(&id)) {
            return Ok(());
        }
        folder.parent().map_or(Ok(()), |parent| self.provide(parent))?;
        self.disk.ensure_in_parent(folder, Access::Shared)?;
        let (id, mut durable) = (identify()?, durable());
        if durable.len() == MAX_KNOWN_FOLDERS {
            durable.clear();
        }
        durable.insert(id);
        Ok(())
    }
}

impl Store for Local {
    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        self.provide(Path::new(split(path).0))?;
        Ok(Box::new(Appender::new(self.disk.create(Path::new(path), Access::Shared)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(Path::new(from), Path::new(to))
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        or_absent(self.disk.stat(Path::new(path)).map(|_| true))
    }

    fn read(&self, path: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
        disk::read_file(&*self.disk, Path::new(path), max_bytes)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        or_absent(self.disk.remove(Path::new(path)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let names = self.disk.list(Path::new(folder))?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    fn sync_folder(&self, folder: &str, purpose: Purpose) -> io::Result<()> {
        self.disk.sync_dir(Path::new(folder), purpose)
    }
}
