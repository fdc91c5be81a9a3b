//! How far a source has got in its files, seen from outside by what it has stored in a log.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use flumen_host::disk::Disk;
use flumen_wal::{Log, Result, State};
use serde::{Deserialize, Serialize};

use super::file::Record;
use super::listing::{Listed, Listing};
use super::names::{Group, Groups, Name};
use super::start::key_prefix;
use crate::pattern::Pattern;
use crate::{Outlet, Position};

/// More than this is taken for whole lines, unseen.
const MAX_SEARCH_BYTES: u64 = 1 << 20;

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
        let list = groups.list.iter().map(|group| (group.folder.clone(), group.regex().to_owned()));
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
        let group = |(folder, regex): (PathBuf, String)| {
            Some(Group { folder, pattern: Pattern::whole(&regex).ok()?, id: regex, headers: Vec::new() })
        };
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
    /// If those are more than an unfinished line: when the file was created, or else 0, and when
    /// it was last written, in milliseconds since 1970.
    pub behind: Option<(i64, i64)>,
}

/// The files of `source`, running or not, in the order of their paths.
pub fn file_lags(source: &str, state: &State, disk: &dyn Disk) -> Result<Vec<FileLag>> {
    let Some(groups) = state.get(&Scope::key(source))?.map(Scope::into_groups) else { return Ok(Vec::new()) };
    let records =
        state.under::<Record>(&format!("{}file/", key_prefix(source)))?.into_iter().map(|(_, record)| record);
    let records = records.filter(|record| {
        !record.is_ignored && !record.is_overwritten && groups.find(record.origin()).is_some()
    });
    // Not by the device, whose number can change while the agent is down.
    let positions: HashMap<_, _> =
        records.map(|record| ((record.id.inode, record.id.born), record.mark.position)).collect();
    let lag = |Listed { path, name, id, stamp }| {
        let position =
            positions.get(&(id.inode, id.born)).copied().or((name == Name::Matched).then_some(0))?;
        // A file that is shorter has been truncated.
        let position = if position <= stamp.len { position } else { 0 };
        let (unread_bytes, born_ms) = (stamp.len - position, id.born.unwrap_or_default().as_millis() as i64);
        let has_line = || {
            let mut unread = vec![0; unread_bytes as usize];
            disk.follow(&path).and_then(|file| file.read_at(&mut unread, position)).is_err()
                || unread.contains(&b'\n')
        };
        let is_behind = unread_bytes > MAX_SEARCH_BYTES || unread_bytes > 0 && has_line();
        Some(FileLag {
            path,
            position,
            unread_bytes,
            behind: is_behind.then_some((born_ms, stamp.modified_ns / 1_000_000)),
        })
    };
    let listing =
        Listing::take(disk, groups.list.iter().map(|group| group.folder.as_path()), &groups, |_| false);
    let mut files: Vec<_> = listing.files.into_iter().filter_map(lag).collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
