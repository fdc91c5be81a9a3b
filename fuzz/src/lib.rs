//! What the targets share: a disk in memory, which is fast and starts empty for every input.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use flumen_wal::disk::{Access, Disk, File, Space};
use flumen_wal::{Log, Options};

/// The log's folder on a [`MemoryDisk`].
pub const DIR: &str = "log";

/// Every folder exists, and every write is durable.
#[derive(Debug, Default)]
pub struct MemoryDisk(Mutex<BTreeMap<PathBuf, MemoryFile>>);

#[derive(Debug, Clone, Default)]
struct MemoryFile(Arc<Mutex<Vec<u8>>>);

impl MemoryDisk {
    /// Puts a file in the log's folder.
    pub fn put(&self, name: &str, bytes: Vec<u8>) {
        self.files().insert(Path::new(DIR).join(name), MemoryFile(Arc::new(Mutex::new(bytes))));
    }

    /// No janitor runs, so that an input does the same every time.
    pub fn open_log(self: Arc<Self>) -> flumen_wal::Result<Log> {
        Log::open(Path::new(DIR), Options { disk: self, maintain_in_background: false, ..Options::default() })
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<PathBuf, MemoryFile>> {
        self.0.lock().unwrap()
    }

    fn find(&self, path: &Path) -> Result<MemoryFile> {
        Ok(self.files().get(path).ok_or(ErrorKind::NotFound)?.clone())
    }

    fn check_free(&self, path: &Path) -> Result<()> {
        if self.files().contains_key(path) { Err(ErrorKind::AlreadyExists.into()) } else { Ok(()) }
    }
}

impl Disk for MemoryDisk {
    fn create(&self, path: &Path, _: Access) -> Result<Box<dyn File>> {
        self.check_free(path)?;
        Ok(Box::new(self.files().entry(path.to_owned()).or_default().clone()))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        Ok(Box::new(self.find(path)?))
    }

    fn edit(&self, path: &Path) -> Result<Box<dyn File>> {
        self.open(path)
    }

    fn size(&self, path: &Path) -> Result<u64> {
        Ok(self.find(path)?.bytes().len() as u64)
    }

    fn replace(&self, from: &Path, to: &Path) -> Result<()> {
        let mut files = self.files();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.to_owned(), file);
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.check_free(to)?;
        self.replace(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.files().remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn create_dir(&self, _: &Path, _: Access) -> Result<()> {
        Ok(())
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        let files = self.files();
        let inside = files.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_owned())).collect())
    }

    fn sync_dir(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        Ok(Some(Box::new(())))
    }

    fn space(&self, _: &Path) -> Result<Space> {
        Ok(Space { total_bytes: 1 << 40, free_bytes: 1 << 40 })
    }
}

impl MemoryFile {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap()
    }
}

impl File for MemoryFile {
    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> Result<usize> {
        let bytes = self.bytes();
        let rest = bytes.get(position as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn write_at(&mut self, new: &[u8], position: u64) -> Result<()> {
        let (mut bytes, start) = (self.bytes(), position as usize);
        let missing = (start + new.len()).saturating_sub(bytes.len());
        // `resize` goes byte by byte in an instrumented build.
        bytes.append(&mut vec![0; missing]);
        bytes[start..][..new.len()].copy_from_slice(new);
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        self.bytes().resize(length as usize, 0);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}
