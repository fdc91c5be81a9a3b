//! Flume's position file, kept as a view of the log's positions so that Flume can take over.
//!
//! The log is the truth. The file is read only to take over from Flume, or from another log.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use flumen_component::{Printable, Retry};
use flumen_host::disk::{self, Access, Disk};
use flumen_wal::{LogId, Summary};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::tail::{Group, Import, Progress};
use crate::{Misconfigured, Outlet};

/// Ends our own file, and never Flume's. An old copy of ours must not pass for Flume's: its
/// position may belong to content that has since been truncated away.
const SIGNATURE: &[u8] = b" ";

/// Room for 500,000 files.
const MAX_BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    inode: u64,
    pos: u64,
    file: Cow<'a, str>,
}

/// Lies beside the position file, and names the logs that it is a view of.
#[derive(Default, Serialize, Deserialize)]
struct Marker {
    logs: Vec<PathBuf>,
    filegroups: Vec<String>,
}

pub(super) struct PositionFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    marker: Marker,
    is_marked: bool,
    retry: Retry,
}

impl PositionFile {
    pub(super) fn new(disk: Arc<dyn Disk>, path: PathBuf, groups: &[Group]) -> Self {
        let marker = Marker { logs: Vec::new(), filegroups: groups.iter().map(Group::id).collect() };
        Self { disk, path, marker, is_marked: false, retry: Retry::default() }
    }

    fn marker_path(&self) -> PathBuf {
        self.path.with_added_extension("flumen")
    }

    /// The files that it writes.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        [self.path.clone(), self.marker_path()]
            .into_iter()
            .flat_map(|path| [disk::draft_path(&path), path])
            .collect()
    }

    /// The positions in the file, and its hash if another program wrote it.
    pub(super) fn read(&mut self, outlet: &Outlet) -> Result<(Vec<Import>, Option<u64>), Misconfigured> {
        self.marker.logs = outlet.logs().iter().map(|log| log.dir().to_owned()).collect();
        self.refuse_to_strand_backlog(|id| outlet.is_agents_log(id))?;

        let bytes = disk::read_file(&*self.disk, &self.path, MAX_BYTES).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(
                    "{}",
                    Printable(format_args!("cannot read {}, which is ignored: {error}", self.path.display()))
                );
            }
            Vec::new()
        });
        let (imports, is_whole) = parse(&bytes);
        if !is_whole {
            let (path, count) = (self.path.display(), imports.len());
            tracing::warn!(
                "{}",
                Printable(format_args!(
                    "{path} is damaged after {count} entries; the log's own positions stand"
                ))
            );
        }
        Ok((imports, (!bytes.ends_with(SIGNATURE)).then(|| xxh3_64(&bytes))))
    }

    /// Going on from these positions in a new log would leave the old log's events undelivered.
    fn refuse_to_strand_backlog(&self, is_ours: impl Fn(LogId) -> bool) -> Result<(), Misconfigured> {
        let marker = disk::read_file(&*self.disk, &self.marker_path(), MAX_BYTES)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Marker>(&bytes).ok());
        let Some(marker) = marker
            .filter(|marker| marker.filegroups.iter().any(|group| self.marker.filegroups.contains(group)))
        else {
            return Ok(());
        };
        let others = marker.logs.iter().filter(|dir| !self.marker.logs.contains(dir));
        let mut summaries =
            others.filter_map(|dir| Some((dir, Summary::of(dir, Arc::clone(&self.disk)).ok()?)));
        let Some((dir, summary)) = summaries.find(|(_, summary)| summary.backlog > 0 && !is_ours(summary.id))
        else {
            return Ok(());
        };
        Err(Misconfigured(format!(
            "{} belongs to the log in {}, which has {} undelivered events. Start with --data-dir {} and the same \
             channel name to deliver them, or delete {} to leave them behind",
            self.path.display(),
            dir.display(),
            summary.backlog,
            dir.parent().unwrap_or(dir).display(),
            self.marker_path().display(),
        )))
    }

    /// Nothing depends on the view, so a failure is only reported.
    pub(super) fn write<'a>(&mut self, progress: impl Iterator<Item = Progress<'a>>) {
        let entries = progress.map(|file| Entry {
            inode: file.inode,
            pos: file.position,
            file: file.path.to_string_lossy(),
        });
        let subject = format!("writing {}", self.path.display());
        match self.replace(&entries.collect::<Vec<_>>()) {
            Ok(()) => self.retry.succeeded(subject),
            Err(error) => self.retry.failed(subject, error),
        }
    }

    fn replace(&mut self, entries: &[Entry<'_>]) -> io::Result<()> {
        if !std::mem::take(&mut self.is_marked) {
            self.disk.ensure_dir(self.path.parent().unwrap_or(&self.path), Access::Shared)?;
            disk::replace_file(
                &*self.disk,
                &self.marker_path(),
                &serde_json::to_vec(&self.marker)?,
                Access::Shared,
                "position-marker",
            )?;
        }
        disk::replace_file(
            &*self.disk,
            &self.path,
            &[&serde_json::to_vec(entries)?, SIGNATURE].concat(),
            Access::Shared,
            "position-file",
        )?;
        self.is_marked = true;
        Ok(())
    }
}

/// The entries, and whether that was all. Flume rewrites the file in place, so a crash can cut it;
/// as for Flume, the entries before the cut stand.
fn parse(bytes: &[u8]) -> (Vec<Import>, bool) {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let mut imports = Vec::new();
    let mut rest = text.trim();
    while let Some(list) = rest.strip_prefix(if imports.is_empty() { '[' } else { ',' }) {
        let mut entries = serde_json::Deserializer::from_str(list).into_iter::<Entry<'_>>();
        let Some(Ok(entry)) = entries.next() else { return (imports, list.trim() == "]") };
        imports.push(Import {
            inode: entry.inode,
            position: entry.pos,
            path: entry.file.into_owned().into(),
        });
        rest = list[entries.byte_offset()..].trim_start();
    }
    let is_whole = rest == if imports.is_empty() { "" } else { "]" };
    (imports, is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions(text: &str) -> (Vec<(u64, u64, String)>, bool) {
        let (imports, is_whole) = parse(text.as_bytes());
        (
            imports
                .into_iter()
                .map(|import| (import.inode, import.position, import.path.display().to_string()))
                .collect(),
            is_whole,
        )
    }

    #[test]
    fn flumes_file_is_read_as_written_edited_or_cut() {
        let both = vec![(7, 40, "/a=b".to_owned()), (8, 0, "/c".to_owned())];
        let written = r#"[{"inode":7,"pos":40,"file":"/a\u003db"},{"inode":8,"pos":0,"file":"/c"}]"#;
        assert_eq!(positions(written), (both.clone(), true));
        assert_eq!(
            positions(&format!("\u{feff}{}\r\n", written.replace(',', " ,\r\n "))),
            (both.clone(), true)
        );
        assert_eq!(positions(&written[..written.len() - 5]), (both[..1].to_vec(), false));
        assert_eq!(positions(""), (vec![], true));
        assert_eq!(positions("[] "), (vec![], true));
        assert_eq!(positions("\0\0garbage"), (vec![], false));
    }
}
