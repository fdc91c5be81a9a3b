//! The local file system, through the log's disk trait.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use flumen_host::disk::{Access, Disk, Purpose};

use super::{Appender, Store, Upload, or_absent, split};

pub(super) struct Local(pub Arc<dyn Disk>);

impl Store for Local {
    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        let file = match self.0.create(Path::new(path), Access::Shared) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.0.ensure_dir(Path::new(split(path).0), Access::Shared)?;
                self.0.create(Path::new(path), Access::Shared)
            }
            created => created,
        };
        Ok(Box::new(Appender::new(file?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(Path::new(from), Path::new(to))
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        or_absent(self.0.stat(Path::new(path)).map(|_| true))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        or_absent(self.0.remove(Path::new(path)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let folder = Path::new(folder);
        let names = self.0.list(folder)?;
        // Recovery lists each folder of a run that was killed, perhaps before a new one was synced.
        folder.ancestors().try_for_each(|dir| self.0.ensure_dir(dir, Access::Shared))?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    fn sync_folder(&self, folder: &str, purpose: Purpose) -> io::Result<()> {
        self.0.sync_dir(Path::new(folder), purpose)
    }
}
