//! A folder whose files are each sent once.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Courier;

const SUFFIX: &str = ".COMPLETED";

/// The oldest first.
pub(super) fn waiting_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let name = name.as_encoded_bytes();
        if !name.starts_with(b".") && !name.ends_with(SUFFIX.as_bytes()) && path.is_file() {
            files.push((path.metadata()?.modified()?, path));
        }
    }
    files.sort();
    Ok(files.into_iter().map(|(_, path)| path).collect())
}

/// Sends a file, and then renames it.
pub(super) fn complete(path: &Path, courier: &mut Courier) -> Result<()> {
    let (mut file, done) = (File::open(path)?, path.with_added_extension(&SUFFIX[1..]));
    ensure!(!fs::exists(&done)?, "{} exists; rename one of the two", done.display());
    courier.send(file.try_clone()?)?;
    ensure!(file.stream_position()? == file.metadata()?.len(), "it has changed while it was being sent");
    Ok(fs::rename(path, done)?)
}
