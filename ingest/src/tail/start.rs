//! The tailer's start: it resumes from the log, and decides where other files begin.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use flumen_host::disk::Followed;
use serde::{Deserialize, Serialize};

use super::chunk::ChunkReader;
use super::lag::Scope;
use super::mark::Mark;
use super::names::Groups;
use super::table::{Number, Table};
use super::{Options, Tailer};
use crate::{Outlet, Position};

/// What is known from outside the log.
pub(crate) struct Start {
    pub imports: Vec<Import>,
    /// A hash of the imports, if another program wrote them. Then they also count for groups that the
    /// log has tailed before, but only once: later they may describe content that is gone.
    pub foreign_digest: Option<u64>,
    /// Whether the files that a new group has at its start are taken from their ends.
    pub skips_to_end: bool,
}

/// A position that counts if both inode and path match, and it is ahead of ours.
pub(crate) struct Import {
    pub inode: u64,
    pub position: u64,
    pub path: PathBuf,
}

/// Stored for each group that has been tailed, so that what is new in it came while we were away.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Tailed {
    /// The last foreign imports that it had.
    imported: Option<u64>,
}

impl Position for Tailed {
    fn progress(&self) -> u64 {
        0
    }
}

/// What the keys of a source begin with in the log.
pub(super) fn key_prefix(source: &str) -> String {
    format!("tail/{source}.")
}

impl Tailer {
    pub(crate) fn start(options: Options, start: &Start, outlet: &mut Outlet) -> flumen_wal::Result<Self> {
        let Options { disk, groups, own_files, headers, max_line, idle_timeout, max_open_files } = options;
        let (groups, prefix) = (Groups { list: groups, own_files }, key_prefix(outlet.source_name()));
        let mut table = Table::new(disk, format!("{prefix}file/"), max_open_files);
        table.resume(outlet, |record| groups.find(record.origin()).or_else(|| groups.find(record.path())))?;
        let mut tailer = Self {
            groups,
            headers,
            max_line,
            idle_timeout,
            table,
            reader: ChunkReader::default(),
            read_last: Bound::Unbounded,
            rotated_at: HashMap::new(),
            absent_folders: BTreeMap::new(),
            is_started: false,
            needs_scan: false,
            seeks_heirs: false,
            has_advanced: false,
            split_parts: 0,
            begun: Vec::new(),
        };

        let tailed: HashMap<_, _> = outlet
            .resume::<Tailed>(&format!("{prefix}group/"))?
            .into_iter()
            .map(|stored| (stored.key, stored.furthest))
            .collect();
        let keys: Vec<_> =
            tailer.groups.list.iter().map(|group| format!("{prefix}group/{}", group.id)).collect();
        let before: Vec<_> = keys.iter().map(|key| tailed.get(key)).collect();
        tailer.begin(start, &before);

        // A folder that could not be listed has yet to show what it had at the start.
        let has_begun = |group: &super::Group| {
            tailer.absent_folders.get(&group.folder).is_none_or(|why| *why == ErrorKind::NotFound)
        };
        let now = Tailed { imported: start.foreign_digest };
        let is_news =
            |key: &String| tailed.get(key).is_none_or(|before| now.imported.is_some() && *before != now);
        let begun =
            keys.into_iter().zip(&tailer.groups.list).filter(|(key, group)| is_news(key) && has_begun(group));
        tailer.begun = begun.map(|(key, _)| (key, Some(now.clone()))).collect();
        tailer.is_started = true;
        Ok(tailer)
    }

    /// Stores where the start has put each file. Until then the start can be given up without a trace.
    pub(super) fn store_start(&mut self, outlet: &mut Outlet) -> flumen_wal::Result<()> {
        self.table.save(outlet)?;
        outlet.update(&std::mem::take(&mut self.begun))?;
        Scope::store(&self.groups, outlet)
    }

    fn begin(&mut self, start: &Start, before: &[Option<&Tailed>]) {
        // Any of these may have been rotated while we were away, without a trace in its own inode.
        let restless = self.table.iter().filter(|(_, file)| file.is_rotated() || file.record.mark.is_fresh());
        restless
            .map(|(number, _)| number)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| self.note_rotation(number));
        let stored: HashSet<_> = self.table.iter().map(|(number, _)| number).collect();
        self.scan();

        // A pattern that was edited makes a new group, but not new files.
        let is_new = |tailer: &Self, group: usize, origin: &Path| {
            before[group].is_none()
                && !tailer.table.with_origin(origin).any(|number| stored.contains(&number))
        };
        let counts = |import: &&Import| match (self.groups.find(&import.path), start.foreign_digest) {
            (Some(group), Some(digest)) => before[group].is_none_or(|tailed| tailed.imported != Some(digest)),
            (Some(group), None) => is_new(self, group, &import.path),
            (None, _) => false,
        };
        let imports: Vec<_> = start.imports.iter().filter(counts).collect();
        // Our position means nothing if the other program has seen the file truncated since.
        for import in &imports {
            if let Some(number) =
                self.table.at_path(&import.path).filter(|number| self.table[*number].gone.is_none())
            {
                self.try_open(number, Self::confirm);
            }
        }
        if self.needs_scan {
            self.scan();
        }

        let mut imported = HashSet::new();
        for import in imports {
            let Some(number) = self.table.at_path(&import.path) else { continue };
            let file = &self.table[number];
            if file.gone.is_none()
                && file.record.id.inode == import.inode
                && import.position <= file.stamp.len
            {
                imported.insert(number);
                if import.position > file.record.mark.position {
                    self.skip(number, |_| Ok(import.position));
                }
            }
        }

        let newcomers =
            self.table.iter().filter(|(number, _)| !stored.contains(number) && !imported.contains(number));
        for (number, group) in
            newcomers.filter_map(|(number, file)| Some((number, file.group?))).collect::<Vec<_>>()
        {
            match (is_new(self, group, self.table[number].record.origin()), self.table[number].candidate) {
                (false, _) => self.note_rotation(number),
                (true, Some(_)) => self.try_open(number, Self::ignore),
                (true, None) if start.skips_to_end => self.skip(number, end_of_last_line),
                (true, None) => {}
            }
        }
    }

    fn skip(&mut self, number: Number, position: impl FnOnce(&dyn Followed) -> io::Result<u64>) {
        self.try_open(number, |tailer, number| {
            let handle = tailer.table[number].opened();
            let mark = Mark::at(handle, position(handle)?)?;
            tailer.table.edit(number, |record| record.mark = mark);
            tailer.table[number].behind = None;
            Ok(())
        });
    }

    fn try_open(&mut self, number: Number, step: impl FnOnce(&mut Self, Number) -> io::Result<()>) {
        if let Err(error) = self.table.open(number).and_then(|()| step(self, number)) {
            self.note_error(number, &error);
        }
    }
}

/// So that a line that is being written arrives whole.
fn end_of_last_line(file: &dyn Followed) -> io::Result<u64> {
    let mut last = vec![0; 64 << 10];
    let start = file.stat()?.len.saturating_sub(last.len() as u64);
    let read = file.read_at(&mut last, start)?;
    Ok(match memchr::memrchr(b'\n', &last[..read]) {
        Some(line_feed) => start + line_feed as u64 + 1,
        None if start == 0 => 0,
        None => start + read as u64,
    })
}
