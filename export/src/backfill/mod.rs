//! Writes events into files once more, from outside the agent, and only those that are missing there.
//!
//! An event is there if a file in its folder holds it. Which file holds what, two things say: the
//! [receipts] that sinks leave in the log, and the [record] that exports keep in
//! each folder. Neither is believed about a file that the folder does not list.
//!
//! The rolling writer does the writing, with the record in place of the log for its intents. In-use
//! files need no announcing, since their names have a tag that follows from the log. So a kill leaves
//! nothing that the next export does not find, and nothing is ever rolled forward.
//!
//! The caller must have the log's [`Hold`](flumen_wal::Hold), which keeps two exports of one log apart.

mod folder;
mod ledger;
mod receipts;
mod record;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use flumen_host::disk::Disk;
use flumen_wal::{Events, OffsetSet, Summary};
use xxhash_rust::xxh3::xxh3_64;

use crate::rolling::{Ledger, Naming, OnRefusal, Refused, RollingWriter};
use crate::store::split;
use crate::{Blueprint, Pace, letters};
use folder::Folder;
pub use folder::FolderCount;
use ledger::Records;
use receipts::Receipts;

/// What an export covers, and what it does about that.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// No event outside these will be given to it.
    pub offsets: Range<u64>,
    /// If it stands in for a sink, the channel's other sinks. It then leaves out what is not
    /// delivered yet, what has become a dead letter, and what those have put elsewhere.
    pub other_sinks: Option<Vec<String>>,
    /// Also writes what is there.
    pub is_forced: bool,
    /// Only counts.
    pub is_dry_run: bool,
}

/// One run of an export.
pub struct Backfill {
    blueprint: Blueprint,
    writer: RollingWriter,
    scope: Scope,
    /// `None` if all are.
    covered: Option<OffsetSet>,
    left_out: u64,
    refused: Refused,
    receipts: Receipts,
    records: Records,
}

impl Backfill {
    /// For the log in `dir`, as `summary` shows it.
    pub fn new(
        mut blueprint: Blueprint,
        scope: Scope,
        dir: &Path,
        disk: Arc<dyn Disk>,
        summary: &Summary,
    ) -> Result<Self> {
        blueprint.destination = blueprint.destination.fitted();
        blueprint.destination.naming.tag = Some(xxh3_64(summary.id.to_string().as_bytes()) % Naming::TAGS);
        let mut delivered = summary.state.delivered(scope.offsets.clone());
        delivered.subtract(&letters::ever_buried(&summary.state)?);
        let records = Records::new(summary.id, dir, disk);
        Ok(Self {
            writer: RollingWriter::new(&blueprint, OnRefusal::Fail),
            blueprint,
            covered: scope.other_sinks.is_some().then(|| delivered.clone()),
            left_out: 0,
            refused: Refused::default(),
            receipts: Receipts::new(delivered, summary, &scope),
            scope,
            records,
        })
    }

    /// Takes the next events, in the order of the log.
    pub fn take(&mut self, events: Events<'_>) -> Result<()> {
        self.records.note_epoch(events);
        self.writer.begin_turn();
        match self.covered.as_ref().map(|covered| covered.within(events.offsets())) {
            None => self.route(events)?,
            Some(covered) => {
                self.left_out += events.len() - covered.len();
                covered.runs().try_for_each(|run| self.route(events.within(run)))?;
            }
        }
        let pace = if self.writer.has_room() { Pace::Busy } else { Pace::Flush(u64::MAX) };
        self.writer.tend(pace, &mut self.records).map(drop)
    }

    fn route(&mut self, mut events: Events<'_>) -> Result<()> {
        while let Some((stem, mut run)) = self.blueprint.router.route(events) {
            events = events.within(run.offsets().end..u64::MAX);
            let path = split(stem).0;
            if !self.records.folders.contains_key(path) {
                let destination = &self.blueprint.destination;
                let folder =
                    Folder::survey(path, destination, &self.scope, &self.records, &mut self.receipts)?;
                self.records.folders.insert(path.to_owned(), folder);
            }
            while let Some((run, shape)) = self.refused.sift(&mut run, &self.blueprint.destination.format)? {
                let missing = self.records.folders.get_mut(path).expect("it was surveyed").missing(run);
                for part in missing.filter(|_| !self.scope.is_dry_run) {
                    self.writer.write(stem, shape, run.within(part), &mut self.records)?;
                }
            }
        }
        Ok(())
    }

    /// Commits what is left.
    pub fn finish(mut self) -> Result<Outcome> {
        while self.writer.holds_events() {
            self.writer.tend(Pace::Flush(u64::MAX), &mut self.records)?;
        }
        // On HDFS the last files and the records each take half a second to close, so that overlaps.
        self.records.intend(&self.writer.ended_files(), &*self.blueprint.destination.store)?;
        self.writer.tend(Pace::Stop, &mut self.records)?;
        let folders = self.records.folders.into_values().map(|folder| folder.count).collect();
        Ok(Outcome {
            folders,
            files: self.records.meter.closed_files.get(),
            left_out: self.left_out,
            refused: self.refused.summary(),
        })
    }
}

/// What an export has done, or would do.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// In the order of their paths.
    pub folders: Vec<FolderCount>,
    /// The files that it wrote.
    pub files: u64,
    /// Events that it does not cover: those that wait for a sink, and dead letters.
    pub left_out: u64,
    /// How many events the format cannot hold, and why, if there are any.
    pub refused: Option<(u64, String)>,
}
