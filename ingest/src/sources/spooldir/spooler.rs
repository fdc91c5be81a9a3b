//! Takes spooled files through their steps, many at a time so that they share syncs.
//!
//! 1. A record of the file is added to the log.
//! 2. Its events follow, each batch with its place.
//! 3. Once those are synced and the file has stayed unchanged, it is renamed, deleted or noted.
//! 4. Once that is synced, the record is removed.
//!
//! So after any crash, a file that is still there either has its record, or has had nothing taken.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use flumen_host::Instant;
use flumen_host::disk::ignore_missing;

use super::completion::Completion;
use super::deserializer::Deserializer;
use super::folder::{Folder, Order};
use super::records::{Number, Record, Records};
use super::survey::{Job, Sighting};
use super::tracker::Tracker;
use super::troubles::Troubles;
use crate::file::Fault;
use crate::{Outlet, Source, Until};

/// How long a drain waits for a file that goes on changing.
const DRAINING_PATIENCE: Duration = Duration::from_secs(30);

/// So many files, or as many as have so many bytes, go through the steps together.
const GROUP_FILES: usize = 256;
const GROUP_BYTES: u64 = 64 << 20;

/// Listing takes this share of an idle source's time at the most, within the longest pause.
const PAUSES_PER_LISTING_TIME: u32 = 1000;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Files that settle one after another share a listing.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Options {
    pub folder: Folder,
    pub completion: Completion,
    pub deserializer: Deserializer,
    pub min_age: Option<Duration>,
    pub poll: Duration,
    pub file_header: Option<String>,
    pub name_header: Option<String>,
}

pub(super) struct Spooler {
    pub options: Options,
    pub records: Records,
    pub tracker: Option<Tracker>,
    pub troubles: Troubles,
    pub sightings: HashMap<PathBuf, Sighting>,
}

impl Spooler {
    pub(super) fn new(options: Options) -> Self {
        let (records, tracker, troubles, sightings) = Default::default();
        Self { options, records, tracker, troubles, sightings }
    }

    /// Returns false if it has left some for a new listing, which may have younger files.
    fn take_all(
        &mut self,
        mut jobs: &mut [Job],
        relist_at: Instant,
        outlet: &mut Outlet,
    ) -> flumen_wal::Result<bool> {
        let mut is_held_up = false;
        while !jobs.is_empty() && outlet.wait_for_room() {
            let mut bytes = 0;
            let fits = |job: &&Job| {
                bytes += job.file.stamp.len;
                bytes - job.file.stamp.len < GROUP_BYTES
            };
            let len = jobs.iter().take(GROUP_FILES).take_while(fits).count();
            self.take(jobs.split_off_mut(..len).expect("it has so many"), &mut is_held_up, outlet)?;
            if self.options.folder.order == Order::Youngest && Instant::now() > relist_at && !jobs.is_empty()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `is_held_up` says that an earlier file has yet to give its end.
    fn take(
        &mut self,
        jobs: &mut [Job],
        is_held_up: &mut bool,
        outlet: &mut Outlet,
    ) -> flumen_wal::Result<()> {
        if *is_held_up && jobs.iter().all(|job| job.sighting.can_wait()) {
            return Ok(());
        }
        for job in jobs.iter_mut().filter(|job| job.number.is_none()) {
            job.number = Some(self.records.add(Record::new(&job.file, job.place)));
        }
        self.records.save(outlet)?;
        let mut whole = Vec::new();
        for job in jobs {
            if *is_held_up && job.sighting.can_wait() {
                continue;
            }
            match self.read(job, outlet) {
                Ok(is_at_end) if is_at_end && job.is_settled => whole.push(&*job),
                // What it holds back comes before the next file. One that is being written holds up no other.
                Ok(_)
                    if self.options.folder.order == Order::Oldest
                        && !job.sighting.is_restless
                        && self.has_more(job) =>
                {
                    *is_held_up = true;
                }
                Ok(_) => {}
                Err(Fault::Log(error)) => return Err(error),
                // The next listing shows what has become of it.
                Err(Fault::File(error))
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Interrupted) =>
                {
                    job.is_settled = false
                }
                Err(Fault::File(error)) => {
                    self.troubles.note("read", &job.file.path, Some(job.file.stamp), &error, outlet)
                }
            }
        }
        outlet.flush()?;

        let mut done = Vec::new();
        for Job { file, number, .. } in whole {
            let number = number.expect("it was read");
            // Flume would apply its offset to the next file of that name.
            if let Some(tracker) = self.tracker.take_if(|tracker| tracker.names(&file.path)) {
                let _its_time_guards_us = self.options.folder.disk.remove(&tracker.path);
            }
            match self.options.completion.complete(file, self.records.files[&number].record.place) {
                Ok(is_done) => done.extend(is_done.then_some(number)),
                Err(error) => self.troubles.note("complete", &file.path, Some(file.stamp), &error, outlet),
            }
        }
        self.forget(done, outlet)
    }

    fn has_more(&self, job: &Job) -> bool {
        job.file.stamp.len > 0
            && job.number.is_some_and(|number| !self.records.files[&number].record.place.is_end)
    }

    /// Removes the records of files, once a power cut can no longer bring those back.
    pub(super) fn forget(&mut self, numbers: Vec<Number>, outlet: &mut Outlet) -> flumen_wal::Result<()> {
        let folder_of =
            |number: &Number| self.options.completion.folder_of(self.records.files[number].record.path());
        let mut unsynced = BTreeSet::from_iter(numbers.iter().map(folder_of));
        unsynced.retain(|folder| {
            let synced = ignore_missing(self.options.folder.disk.sync_dir(folder, "spooled-names"));
            match &synced {
                Ok(()) => self.troubles.note_success("sync", folder),
                Err(error) => self.troubles.note("sync", folder, None, error, outlet),
            }
            synced.is_err()
        });
        let safe: Vec<_> =
            numbers.into_iter().filter(|number| !unsynced.contains(&folder_of(number))).collect();
        safe.into_iter().for_each(|number| self.records.remove(number));
        self.records.save(outlet)
    }
}

impl Source for Spooler {
    fn origin(&self) -> String {
        format!("the files in {}", self.options.folder.dir.display())
    }

    fn would_read(&self, path: &Path) -> bool {
        self.options.folder.would_take(path)
    }

    fn run(&mut self, mut outlet: Outlet, until: Until) -> Result<()> {
        self.records = Records::resume(&mut outlet)?;
        self.tracker = Tracker::read(&*self.options.folder.disk, &self.options.completion.tracker_dir);
        self.options.folder.left_out.extend(outlet.logs().iter().map(|log| log.dir().to_owned()));
        // A drain takes the files that were there at its start.
        let (mut present, began) = (None, Instant::now());
        while !outlet.stop().is_raised() {
            let listed_at = Instant::now();
            let mut jobs = self.survey(&mut outlet)?;
            let listing_time = listed_at.elapsed();
            if until == Until::PresentEnd {
                let present = present
                    .get_or_insert_with(|| HashSet::<PathBuf>::from_iter(self.sightings.keys().cloned()));
                present.retain(|path| self.sightings.contains_key(path));
                jobs.retain(|job| present.contains(&job.file.path));
            }
            let busy_pause = self.options.poll.max(4 * listing_time);
            if !self.take_all(&mut jobs, listed_at + 2 * busy_pause, &mut outlet)? {
                continue;
            }

            let next = jobs
                .iter()
                .filter(|job| !job.is_settled)
                .min_by_key(|job| (job.sighting.is_restless, job.sighting.settles_in()));
            let pause = match (next, until) {
                (None, Until::PresentEnd) => return self.troubles.check_none(),
                (Some(job), Until::PresentEnd)
                    if job.sighting.is_restless && listed_at - began > DRAINING_PATIENCE =>
                {
                    bail!("{} is still being written", job.file.path.display())
                }
                (Some(job), _) => job.sighting.settles_in().max(SHORTEST_PAUSE).min(busy_pause),
                (None, _) if jobs.is_empty() => {
                    busy_pause.max((PAUSES_PER_LISTING_TIME * listing_time).min(LONGEST_PAUSE))
                }
                (None, _) => busy_pause,
            };
            self.options.deserializer.shrink();
            outlet.rest(pause);
        }
        Ok(())
    }
}
