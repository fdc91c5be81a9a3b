//! How far a source has got in its files, seen from outside by what it has stored in a log.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use flumen_host::disk::Disk;
use flumen_wal::{Log, Result, State};
use serde::{Deserialize, Serialize};

use super::Group;
use super::file::Record;
use super::listing::{Listed, Listing};
use super::names::{Groups, Name};
use super::start::key_prefix;
use crate::file::gzip;
use crate::{Outlet, Position};

/// With more than this unread, a source is not just a moment behind its file.
const MOMENTS_BYTES: u64 = 4 << 20;

/// Which files a source was last configured to follow.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Scope {
    /// Each folder with its pattern.
    groups: Vec<(PathBuf, String)>,
    own_files: Vec<PathBuf>,
}

impl Position for Scope {
    fn progress(&self) -> u64 {
        0
    }
}

impl Scope {
    fn key(source: &str) -> String {
        format!("{}scope", key_prefix(source))
    }

    pub(super) fn store(groups: &Groups, outlet: &mut Outlet) -> Result<()> {
        let list = groups.list.iter().map(|group| (group.folder.clone(), group.below.clone()));
        let (key, scope) = (
            Self::key(outlet.source_name()),
            Self { groups: list.collect(), own_files: groups.own_files.clone() },
        );
        let is_stored = |log: &Arc<Log>| {
            log.inspect(|state| state.get(&key)).is_ok_and(|stored| stored.as_ref() == Some(&scope))
        };
        if outlet.logs().iter().all(is_stored) { Ok(()) } else { outlet.update(&[(key, Some(scope))]) }
    }

    fn into_groups(self) -> Groups {
        let group = |(folder, below): (PathBuf, String)| Group::new(folder, &below).ok();
        Groups { list: self.groups.into_iter().filter_map(group).collect(), own_files: self.own_files }
    }
}

/// A file that a source follows, or will.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileLag {
    /// Where it is.
    pub path: PathBuf,
    /// The bytes that are in the log.
    pub position: u64,
    /// The bytes that follow.
    pub unread_bytes: u64,
    /// Set if those are more than an unfinished line.
    pub behind: Option<Behind>,
}

/// What is known of a file's unread lines. Times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Behind {
    /// None of them was written before this.
    pub since_ms: i64,
    /// When the file was last written.
    pub written_ms: i64,
    /// Whether this process cannot open the file.
    pub is_unreadable: bool,
}

/// The files of `source`, running or not, in the order of their paths.
pub fn file_lags(source: &str, state: &State, disk: &dyn Disk) -> Result<Vec<FileLag>> {
    let Some(groups) = state.get(&Scope::key(source))?.map(Scope::into_groups) else { return Ok(Vec::new()) };
    let records =
        state.under::<Record>(&format!("{}file/", key_prefix(source)))?.into_iter().map(|(_, record)| record);
    let records = records.filter(|record| {
        !record.is_ignored && !record.is_overwritten && groups.find(record.origin()).is_some()
    });
    let records: HashMap<_, _> = records.map(|record| (record.id.lasting(), record)).collect();
    let lag = |Listed { path, name, id, stamp }| {
        let record = records.get(&id.lasting());
        if record.is_none() && name != Name::Matched {
            return None;
        }
        // How much is left of an archive shows only by unpacking it.
        if gzip::is_named(&path) {
            let (is_spent, written_ms) =
                (record.is_some_and(|record| record.is_spent), stamp.modified_ns / 1_000_000);
            let behind =
                (!is_spent).then_some(Behind { since_ms: written_ms, written_ms, is_unreadable: false });
            let position = if is_spent { stamp.len } else { 0 };
            return Some(FileLag { path, position, unread_bytes: stamp.len - position, behind });
        }
        // A file that is shorter has been truncated.
        let record = record.filter(|record| (1..=stamp.len).contains(&record.mark.position));
        let position = record.map_or(0, |record| record.mark.position);
        let unread_bytes = stamp.len - position;
        let is_near = unread_bytes <= MOMENTS_BYTES;
        let has_line = || {
            let (file, mut unread) =
                (disk.follow(&path)?, vec![0; if is_near { unread_bytes as usize } else { 0 }]);
            file.read_at(&mut unread, position).map(|_| !is_near || unread.contains(&b'\n'))
        };
        let has_line = if unread_bytes > 0 { has_line() } else { Ok(false) };
        // A read that is far behind leaves lines that are older than the time which it saw.
        let read_ms = record.filter(|_| is_near).map(|record| record.modified_ns / 1_000_000);
        let (written_ms, born_ms) =
            (stamp.modified_ns / 1_000_000, id.born.unwrap_or_default().as_millis() as i64);
        let behind = Behind {
            since_ms: read_ms.unwrap_or(born_ms).min(written_ms),
            written_ms,
            is_unreadable: has_line.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound),
        };
        Some(FileLag { path, position, unread_bytes, behind: has_line.unwrap_or(true).then_some(behind) })
    };
    let listing = Listing::take(disk, groups.folders(disk).iter().map(PathBuf::as_path), &groups, |_| false);
    let mut files: Vec<_> = listing.files.into_iter().filter_map(lag).collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
