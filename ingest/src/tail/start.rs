//! The tailer's start: it resumes from the log, and decides where other files begin.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use flumen_component::Printable;
use flumen_host::disk::Followed;
use serde::{Deserialize, Serialize};

use super::lag::Scope;
use super::names::Groups;
use super::table::{Number, Table};
use super::{Begin, MAX_OPEN_FILES, Options, Tailer};
use crate::file::chunk::ChunkReader;
use crate::file::layout::Text;
use crate::file::mark::Mark;
use crate::{Outlet, Position};

/// What is known from outside the log.
pub(crate) struct Start {
    pub imports: Vec<Import>,
    /// A hash of the imports, if another program wrote them. Then they also count for groups that the
    /// log has tailed before, but only once: later they may describe content that is gone.
    pub foreign_digest: Option<u64>,
    /// Where the files that a new group has at its start are begun.
    pub begin: Begin,
    /// Whether that is only for the one that was modified last, and the others are begun at their ends.
    pub is_for_newest: bool,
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
        let Options { disk, groups, mut own_files, reading, max_open_files } = options;
        own_files.extend(outlet.logs().iter().map(|log| log.dir().to_owned()));
        let (groups, prefix) = (Groups { list: groups, own_files }, key_prefix(outlet.source_name()));
        let mut table = Table::new(disk, format!("{prefix}file/"), max_open_files.min(MAX_OPEN_FILES));
        table.resume(outlet, |record| groups.find(record.origin()).or_else(|| groups.find(record.path())))?;
        let mut tailer = Self {
            groups,
            reading,
            table,
            reader: ChunkReader::default(),
            read_last: Bound::Unbounded,
            rotated_at: HashMap::new(),
            absent_folders: BTreeMap::new(),
            is_started: false,
            needs_scan: false,
            seeks_heirs: false,
            has_advanced: false,
            begun: Vec::new(),
        };

        let tailed: HashMap<_, _> = outlet
            .resume::<Tailed>(&format!("{prefix}group/"))?
            .into_iter()
            .map(|stored| (stored.key, stored.furthest))
            .collect();
        let keys: Vec<_> =
            tailer.groups.list.iter().map(|group| format!("{prefix}group/{}", group.id())).collect();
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
            if let Some(number) = self
                .table
                .at_path(&import.path)
                .filter(|number| self.table[*number].gone.is_none() && !self.table[*number].is_archive())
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
                    self.skip(number, |_, _| Ok(import.position));
                }
            }
        }

        let newcomers =
            self.table.iter().filter(|(number, _)| !stored.contains(number) && !imported.contains(number));
        let mut newcomers: Vec<_> =
            newcomers.filter_map(|(number, file)| Some((number, file.group?))).collect();
        newcomers.sort_by_key(|(number, _)| Reverse((self.table[*number].stamp.modified_ns, *number)));
        // A group that Flume has tailed has its newest file already.
        let mut has_newest: HashSet<_> =
            imported.iter().filter_map(|number| self.table[*number].group).collect();
        for (number, group) in newcomers {
            let file = &self.table[number];
            match (is_new(self, group, file.record.origin()), file.candidate) {
                (false, _) => self.note_rotation(number),
                (true, Some(_)) => self.try_open(number, Self::ignore),
                (true, None) if start.is_for_newest && (file.is_archive() || !has_newest.insert(group)) => {
                    self.begin_at(number, Begin::END);
                }
                (true, None) => self.begin_at(number, start.begin),
            }
        }
    }

    fn begin_at(&mut self, number: Number, begin: Begin) {
        let file = &self.table[number];
        match begin {
            Begin::START => {}
            Begin::Byte(byte) if byte > file.stamp.len => {
                let (path, len) = (Printable(file.record.path().display()), file.stamp.len);
                tracing::warn!(
                    "{path} has only {len} bytes, so it is not the file of offset {byte}, and is read from its start"
                );
            }
            _ => self.skip(number, |file, text| begin.position(file, text)),
        }
    }

    /// An archive is skipped whole.
    fn skip(&mut self, number: Number, position: impl FnOnce(&dyn Followed, Text<'_>) -> io::Result<u64>) {
        if self.table[number].is_archive() {
            return self.table.edit(number, |record| record.is_spent = true);
        }
        self.try_open(number, |tailer, number| {
            let handle = tailer.table[number].opened();
            let mark = Mark::at(handle, position(handle, tailer.reading.layout.of_file(handle)?)?)?;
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
