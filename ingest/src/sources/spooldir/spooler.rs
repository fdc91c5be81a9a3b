//! Takes spooled files through their steps, many at a time so that they share syncs.
//!
//! 1. A record of the file is added to the log.
//! 2. Its events follow, each batch with its place.
//! 3. Once those are synced and the file has stayed unchanged, it is renamed, deleted or noted.
//! 4. Once that is synced, the record is removed.
//!
//! So after any crash, a file that is still there either has its record, or has had nothing taken.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use flumen_host::Instant;
use flumen_host::disk::ignore_missing;

use super::completion::{Completion, Noted};
use super::deserializer::{Deserializer, Opened, Place, Unit};
use super::folder::{Folder, Listed, Listing, Order};
use super::records::{Number, Record, Records};
use super::tracker::Tracker;
use super::troubles::Troubles;
use crate::file::Fault;
use crate::file::chunk::Bounds;
use crate::file::identity::{FileId, Stamp};
use crate::{Outlet, Source, Until};

/// A file that has been unchanged this long is taken to be whole.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// So many files, or as many as have so many bytes, go through the steps together.
const GROUP_FILES: usize = 256;
const GROUP_BYTES: u64 = 64 << 20;

/// Listing takes this share of an idle source's time at the most, within the longest pause.
const PAUSES_PER_LISTING_TIME: u32 = 1000;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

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
    options: Options,
    records: Records,
    tracker: Option<Tracker>,
    troubles: Troubles,
    /// What each waiting file is like, and since when.
    unchanged: HashMap<PathBuf, (Stamp, Instant)>,
}

/// A file that there is something to do for.
struct Job {
    file: Listed,
    number: Option<Number>,
    /// Where it is begun, if it has no record.
    place: Place,
    is_settled: bool,
}

impl Spooler {
    pub(super) fn new(options: Options) -> Self {
        let (records, tracker, troubles, unchanged) = Default::default();
        Self { options, records, tracker, troubles, unchanged }
    }

    /// Lists the folder, and forgets the files that have gone from it.
    fn survey(&mut self, outlet: &mut Outlet) -> flumen_wal::Result<Vec<Job>> {
        let Listing { files, errors } = self.options.folder.list();
        let numbers = self.records.locate(&files);
        let present: HashSet<_> = numbers.iter().flatten().collect();
        let is_hidden = |path: &Path| errors.iter().any(|(unlisted, _)| path.starts_with(unlisted));
        let gone = self
            .records
            .files
            .iter()
            .filter(|(number, begun)| !present.contains(number) && !is_hidden(begun.record.path()));
        let gone: Vec<_> = gone.map(|(number, _)| *number).collect();
        for begun in gone.iter().map(|number| &self.records.files[number]) {
            self.options.completion.finish(&begun.record);
            self.troubles.note_gone(begun);
        }
        self.forget(gone, outlet)?;

        self.troubles
            .keep_only(files.iter().map(|file| &file.path).chain(errors.iter().map(|(path, _)| path)));
        errors.iter().for_each(|(path, error)| self.troubles.note("list", path, None, error, outlet));
        let (before, mut jobs) = (std::mem::take(&mut self.unchanged), Vec::new());
        for (file, number) in files.into_iter().zip(numbers) {
            let noted =
                if number.is_some() { Ok(Noted::Nothing) } else { self.options.completion.noted(&file) };
            let place = match noted {
                Ok(Noted::Done) => continue,
                Ok(Noted::Until(place)) => place,
                Ok(Noted::Nothing) => self.options.deserializer.start(),
                Err(error) => {
                    self.troubles.note("read the note of", &file.path, Some(file.stamp), &error, outlet);
                    continue;
                }
            };
            // Its own time counts only at first, since it may be that of another machine's clock.
            let since = match before.get(&file.path) {
                Some((stamp, since)) if *stamp == file.stamp => *since,
                Some(_) => Instant::now(),
                None => file.stamp.changed_at(),
            };
            self.unchanged.insert(file.path.clone(), (file.stamp, since));
            let age = flumen_host::since_epoch()
                .saturating_sub(Duration::from_nanos(file.stamp.modified_ns.max(0) as u64));
            if self.options.min_age.is_none_or(|least| age >= least) && self.troubles.is_worth_a_try(&file) {
                jobs.push(Job { file, number, place, is_settled: since.elapsed() >= SETTLING_TIME });
            }
        }
        Ok(jobs)
    }

    fn take(&mut self, jobs: &mut [Job], outlet: &mut Outlet) -> flumen_wal::Result<()> {
        for job in jobs.iter_mut().filter(|job| job.number.is_none()) {
            job.number = Some(self.records.add(Record::new(&job.file, job.place)));
        }
        self.records.save(outlet)?;
        let mut whole = Vec::new();
        for job in jobs {
            match self.read(job, outlet) {
                Ok(is_at_end) if is_at_end && job.is_settled => whole.push(&*job),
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

    /// Removes the records of files, once a power cut can no longer bring those back.
    fn forget(&mut self, numbers: Vec<Number>, outlet: &mut Outlet) -> flumen_wal::Result<()> {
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

    /// Opens the file of `job`, and makes sure that its record is of what it has now.
    fn open(&mut self, job: &mut Job, outlet: &mut Outlet) -> Result<Option<Opened>, Fault> {
        let Options { folder, deserializer, .. } = &self.options;
        let handle = folder.disk.follow(&job.file.path)?;
        if FileId::of(&handle.stat()?) != job.file.id {
            return Err(io::Error::from(ErrorKind::NotFound).into());
        }
        let opened = deserializer.open(handle)?;
        if !opened.is_plain && !job.is_settled {
            return Ok(None);
        }
        let number = job.number.expect("it has a record");
        let place = self.records.files[&number].record.place;
        let is_same = place.unit == deserializer.unit && place.mark.holds_for(&*opened.content)?;
        let flumes_offset = self.tracker.as_ref().and_then(|tracker| tracker.offset_in(&job.file));
        // Flume reads the bytes of an archive, and not its content.
        let flumes_offset = flumes_offset.filter(|_| opened.is_plain || deserializer.unit != Unit::Line);
        let flumes = flumes_offset.map(|byte| deserializer.place_at(&opened, byte)).transpose()?;
        let other = match flumes {
            Some(flumes) if !is_same || flumes.taken > place.taken => Some(flumes),
            _ => (!is_same).then(|| deserializer.start()),
        };
        if let Some(place) = other {
            self.records.remove(number);
            job.number = Some(self.records.add(Record::new(&job.file, place)));
            self.records.save(outlet)?;
        }
        Ok(Some(opened))
    }

    /// Sends what the file has. Returns whether it got to the end.
    fn read(&mut self, job: &mut Job, outlet: &mut Outlet) -> Result<bool, Fault> {
        let state = Some((job.file.stamp, job.is_settled));
        if self.records.files[&job.number.expect("it has a record")].read_at == state {
            return Ok(true);
        }
        let Some(mut opened) = self.open(job, outlet)? else { return Ok(false) };
        let (number, file) = (job.number.expect("it has a record"), &job.file);
        let (key, Options { deserializer, file_header, name_header, folder, .. }) =
            (self.records.key(number), &mut self.options);
        let begun = self.records.files.get_mut(&number).expect("it has a record");
        while outlet.wait_for_room() {
            let from = begun.behind.unwrap_or(begun.record.place);
            let (stop_at, proof) =
                (outlet.next_stop(&key, from.taken), begun.behind.map(|_| begun.record.place.mark));
            let bounds = Bounds { stop_at, proof, is_final: job.is_settled, ..Bounds::default() };
            let Some((mut batch, place)) = deserializer.next(&mut opened, from, bounds)? else {
                begun.read_at = state;
                self.troubles.note_success("read", &file.path);
                return Ok(true);
            };
            // An unfinished last line counts only if the file is still as it was when it had settled.
            let has_changed = || {
                folder
                    .disk
                    .stat(&file.path)
                    .is_ok_and(|stat| FileId::of(&stat) == file.id && stat.len != file.stamp.len)
            };
            if place.mark.position >= file.stamp.len && opened.is_plain && job.is_settled && has_changed() {
                return Err(io::Error::from(ErrorKind::Interrupted).into());
            }
            if let Some(name) = name_header {
                batch.share_header(name, &file.path.file_name().unwrap_or_default().to_string_lossy());
            }
            if let Some(name) = file_header.as_ref().filter(|_| file_header != name_header) {
                batch.share_header(name, &file.path.to_string_lossy());
            }
            let record = Record::new(file, place);
            outlet.send_to(&batch, &key, &record)?;
            begun.behind = (place.taken < begun.record.place.taken).then_some(place);
            if begun.behind.is_none() {
                begun.record = record;
            }
        }
        Ok(false)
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
        // For a drain: the files that were there at its start. One that changes is left to the next.
        let mut present: Option<HashMap<PathBuf, Stamp>> = None;
        while !outlet.stop().is_raised() {
            let began = Instant::now();
            let mut jobs = self.survey(&mut outlet)?;
            let listing_time = began.elapsed();
            if until == Until::PresentEnd {
                let present = present.get_or_insert_with(|| {
                    jobs.iter().map(|job| (job.file.path.clone(), job.file.stamp)).collect()
                });
                jobs.retain(|job| present.contains_key(&job.file.path));
                present.retain(|path, _| self.unchanged.contains_key(path));
            }

            let (mut rest, mut is_stale) = (&mut jobs[..], false);
            while !rest.is_empty() && !is_stale && outlet.wait_for_room() {
                let mut bytes = 0;
                let fits = |job: &&Job| {
                    bytes += job.file.stamp.len;
                    bytes - job.file.stamp.len < GROUP_BYTES
                };
                let len = rest.iter().take(GROUP_FILES).take_while(fits).count();
                self.take(rest.split_off_mut(..len).expect("it has so many"), &mut outlet)?;
                is_stale = self.options.folder.order == Order::Youngest
                    && began.elapsed() > self.options.poll.max(10 * listing_time);
            }
            if is_stale && !rest.is_empty() {
                continue;
            }

            let is_awaited = |job: &Job| {
                !job.is_settled
                    && present
                        .as_ref()
                        .is_none_or(|present| present.get(&job.file.path) == Some(&job.file.stamp))
            };
            let settles_in =
                |job: &Job| SETTLING_TIME.saturating_sub(self.unchanged[&job.file.path].1.elapsed());
            let next_settling = jobs.iter().filter(|job| is_awaited(job)).map(settles_in).min();
            if until == Until::PresentEnd && next_settling.is_none() {
                return self.troubles.check_none();
            }
            self.options.deserializer.shrink();
            let pause = self.options.poll.max((PAUSES_PER_LISTING_TIME * listing_time).min(LONGEST_PAUSE));
            let is_busy = jobs.iter().any(|job| job.is_settled);
            let pause = if is_busy || next_settling.is_some() {
                self.options.poll.max(4 * listing_time)
            } else {
                pause
            };
            outlet.rest(next_settling.map_or(pause, |time| time.max(Duration::from_millis(50)).min(pause)));
        }
        Ok(())
    }
}
