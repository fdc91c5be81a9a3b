//! Follows files through rotation, truncation and restarts, so that each line enters the log once.
//!
//! | Part | Job |
//! |---|---|
//! | [`group`] | Which folders and names are tailed |
//! | [`listing`], [`scan`], [`watch`] | What is in the folders, and what has changed |
//! | [`lineage`], [`kin`], [`names`] | Whether a file is new, a copy, or a generation that was missed |
//! | [`reading`], [`parting`] | Fair turns and unfinished lines; and letting go of files |
//! | [`table`], [`file`] | The tracked files, and their records in the log |
//! | [`rewind`] | Where a file goes on that has lost its end in a power cut |
//! | [`lag`] | How far it has got, seen from outside |
//! | [`start`], [`begin`] | Where files begin that the log has no position for |

mod begin;
mod file;
mod group;
mod kin;
mod lag;
mod lineage;
mod listing;
mod names;
mod parting;
mod reading;
mod rewind;
mod scan;
mod start;
mod table;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use flumen_component::Printable;
use flumen_host::Instant;
use flumen_host::disk::Disk;
use flumen_wal::Bell;

use crate::file::chunk::ChunkReader;
use crate::file::layout::Layout;
use crate::outlet::FULL_LOG_POLL;
use crate::{Outlet, Until};
pub(crate) use begin::Begin;
pub(crate) use group::Group;
pub use lag::{Behind, FileLag, file_lags};
use names::{Groups, Style};
pub(crate) use start::{Import, Start};
use table::{Number, Table};
use watch::Watch;

/// More open files than this would gain nothing: the others are opened when they change.
const MAX_OPEN_FILES: usize = 1024;

/// The folders are listed this often, file events or not: the less often, the longer that takes.
const MIN_POLL: Duration = Duration::from_millis(500);
const MAX_POLL: Duration = Duration::from_secs(5);
const POLLS_PER_SCAN_TIME: u32 = 1000;

/// After running dry the tailer rests this long, so a busy writer's lines come in batches.
const MIN_REST: Duration = Duration::from_millis(2);

#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub disk: Arc<dyn Disk>,
    pub groups: Vec<Group>,
    /// Files that the agent writes, and must not tail.
    pub own_files: Vec<PathBuf>,
    pub reading: Reading,
    pub max_open_files: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Reading {
    pub layout: Layout,
    /// The name of a header for the path under which a file first matched.
    pub file_header: Option<String>,
    /// An event of several lines is over once its file has not changed for this long.
    pub event_timeout: Duration,
    /// And the file is closed after this long.
    pub idle_timeout: Duration,
}

/// A file's position, as Flume would keep it.
pub(crate) struct Progress<'a> {
    pub inode: u64,
    pub position: u64,
    pub path: &'a Path,
}

pub(crate) struct Tailer {
    groups: Groups,
    reading: Reading,
    table: Table,
    reader: ChunkReader,
    /// Where the round of reading goes on.
    read_last: Bound<Number>,
    /// When each matched path was last seen to be rotated in each style.
    rotated_at: HashMap<(PathBuf, Style), Instant>,
    absent_folders: BTreeMap<PathBuf, ErrorKind>,
    is_started: bool,
    needs_scan: bool,
    seeks_heirs: bool,
    /// Whether [`Self::progress`] has changed since it was last shown.
    has_advanced: bool,
    /// The groups that the start has begun, until that is stored.
    begun: Vec<(String, Option<start::Tailed>)>,
}

impl Tailer {
    /// Tails until the end that is asked for. Calls `show` with durable progress: at the start, at
    /// the end, and every `show_period` in which there was any.
    pub(crate) fn run(
        &mut self,
        outlet: &mut Outlet,
        until: Until,
        show_period: Duration,
        mut show: impl FnMut(&Self),
    ) -> Result<()> {
        self.store_start(outlet)?;
        let bell = Bell::default();
        outlet.stop().notify(&bell.waker());
        let mut watch =
            (until == Until::Stopped && self.table.disk.has_file_events()).then(|| Watch::new(bell.clone()));
        let (mut scanned_at, mut scan_time, mut show_at) = (Instant::now(), Duration::ZERO, Instant::now());
        (self.needs_scan, self.has_advanced) = (until == Until::Stopped, true);

        while !outlet.stop().is_raised() {
            if let Some(hints) = watch.as_ref().map(Watch::take) {
                self.needs_scan |= hints.has_new_names;
                let written: Vec<_> =
                    hints.written.iter().filter_map(|path| self.table.at_path(path)).collect();
                self.table.dirty.extend(written);
            }
            // However much the folders churn, listing them takes a fifth of the time at the most.
            let period = |needs_scan| {
                if needs_scan {
                    4 * scan_time
                } else {
                    (POLLS_PER_SCAN_TIME * scan_time).clamp(MIN_POLL, MAX_POLL)
                }
            };
            if scanned_at.elapsed() >= period(self.needs_scan) {
                self.tidy(outlet, false)?;
                let began = Instant::now();
                self.needs_scan = false;
                let listing = self.scan();
                (scanned_at, scan_time) = (Instant::now(), began.elapsed());
                if let Some(watch) = &mut watch {
                    watch.cover(
                        listing
                            .folders
                            .iter()
                            .filter_map(|(path, id)| Some((path.as_path(), *id.as_ref().ok()?))),
                    );
                }
                continue;
            }

            self.read_round(outlet, until)?;
            if self.has_advanced && Instant::now() >= show_at {
                outlet.flush()?;
                show(self);
                (self.has_advanced, show_at) = (false, Instant::now() + show_period);
            }
            if !self.table.dirty.is_empty() {
                if !outlet.has_room() {
                    bell.wait(FULL_LOG_POLL);
                }
            } else if until == Until::PresentEnd && self.table.waiting.is_empty() && !self.needs_scan {
                self.tidy(outlet, true)?;
                break;
            } else {
                let rested_at = Instant::now() + MIN_REST;
                self.reader.shrink();
                outlet.flush()?;
                let scan_at = scanned_at + period(self.needs_scan);
                let wake_at = if self.has_advanced { scan_at.min(show_at) } else { scan_at };
                bell.wait(wake_at - Instant::now());
                flumen_host::thread::sleep(rested_at - Instant::now());
            }
        }
        self.rescue_deleted(outlet)?;
        outlet.flush()?;
        show(self);
        if until == Until::PresentEnd { self.check_complete() } else { Ok(()) }
    }

    /// A drain that had to leave something out must not pass for a whole one.
    fn check_complete(&self) -> Result<()> {
        let mut held = self.table.iter().filter(|(_, file)| !file.unfinished.is_empty());
        if let Some((_, first)) = held.next() {
            let (path, others) = (first.record.path().display(), held.count());
            let others = if others > 0 { format!(" and of {others} more files") } else { String::new() };
            tracing::info!(
                "{}",
                Printable(format_args!("the last line of {path}{others} is held until a line feed ends it"))
            );
        }
        let is_missed = |file: &file::Tracked| file.is_unreadable && file.may_be_shipped();
        let files = self.table.iter().filter(|(_, file)| is_missed(file)).map(|(_, file)| file.record.path());
        let folders = self
            .absent_folders
            .iter()
            .filter(|(_, why)| **why != ErrorKind::NotFound)
            .map(|(path, _)| path.as_path());
        match files.chain(folders).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [only] => bail!("could not read {}", only.display()),
            [first, ref rest @ ..] => bail!("could not read {} and {} more", first.display(), rest.len()),
        }
    }

    /// The positions of the files whose present names match.
    pub(crate) fn progress(&self) -> impl Iterator<Item = Progress<'_>> {
        let present = self.table.iter().map(|(_, file)| file).filter(|file| file.gone.is_none());
        present.filter(|file| self.groups.find(file.record.path()).is_some()).map(|file| Progress {
            inode: file.record.id.inode,
            // Flume would ship an archive's own bytes.
            position: if file.is_archive() { file.stamp.len } else { file.read_from().position },
            path: file.record.path(),
        })
    }
}
