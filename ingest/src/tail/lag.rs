//! How far a source has got in its files, by the positions in a log.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flumen_host::disk::Disk;
use flumen_wal::{Result, State};

use super::file::Record;
use super::start::key_prefix;

/// A file that a source has a position for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileLag {
    /// Where it is.
    pub path: PathBuf,
    /// The bytes that are in the log.
    pub position: u64,
    /// The bytes that follow.
    pub unread_bytes: u64,
}

/// The files of `source`, running or not. A file that it has never seen is among them only if it
/// has taken the path of one that it has.
pub fn file_lags(source: &str, state: &State, disk: &dyn Disk) -> Result<Vec<FileLag>> {
    let mut files = BTreeMap::new();
    for (_, record) in state.under::<Record>(&format!("{}file/", key_prefix(source)))? {
        let Some(stat) = disk.stat(record.path()).ok().filter(|_| !record.is_ignored) else { continue };
        let is_same = stat.inode == record.id.inode && !record.is_overwritten;
        let position = Some(record.mark.position).filter(|position| is_same && *position <= stat.len);
        if position.is_some() || record.path == record.origin {
            let known = files.entry(record.path().to_owned()).or_insert((0, stat.len));
            known.0 = position.unwrap_or(0).max(known.0);
        }
    }
    let lag = |(path, (position, len)): (_, (u64, u64))| FileLag {
        path,
        position,
        unread_bytes: len.saturating_sub(position),
    };
    Ok(files.into_iter().map(lag).collect())
}
