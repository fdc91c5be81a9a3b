//! Squares the records with what the folder holds, and finds what there is to do.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use flumen_host::Instant;

use super::completion::Noted;
use super::deserializer::Place;
use super::folder::{Listed, Listing};
use super::records::Number;
use super::spooler::Spooler;
use crate::Outlet;
use crate::file::identity::{Stamp, age_of};

/// A file that has been unchanged this long is taken to be whole.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// What a waiting file is like, and since when.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    stamp: Stamp,
    since: Instant,
    /// Whether it has been seen to change.
    pub is_restless: bool,
}

impl Sighting {
    /// A file's own time counts only at first, since it may be that of another machine's clock.
    fn after(last: Option<&Self>, stamp: Stamp) -> Self {
        match last {
            Some(last) if last.stamp == stamp => *last,
            Some(_) => Self { stamp, since: Instant::now(), is_restless: true },
            None => Self { stamp, since: stamp.changed_at(), is_restless: false },
        }
    }

    /// Whether it may be held up by an older file. Those could keep coming.
    pub(super) fn can_wait(&self) -> bool {
        self.since.elapsed() < 2 * SETTLING_TIME
    }

    pub(super) fn settles_in(&self) -> Duration {
        SETTLING_TIME.saturating_sub(self.since.elapsed())
    }
}

/// A file that there is something to do for.
pub(super) struct Job {
    pub file: Listed,
    pub number: Option<Number>,
    /// Where it is begun, if it has no record.
    pub place: Place,
    pub sighting: Sighting,
    /// Whether it was, when it was listed.
    pub is_settled: bool,
}

impl Spooler {
    /// Lists the folder, and forgets the files that have gone from it.
    pub(super) fn survey(&mut self, outlet: &mut Outlet) -> flumen_wal::Result<Vec<Job>> {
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
        let (before, mut jobs) = (std::mem::take(&mut self.sightings), Vec::new());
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
            let sighting = Sighting::after(before.get(&file.path), file.stamp);
            self.sightings.insert(file.path.clone(), sighting);
            if self.options.min_age.is_none_or(|least| age_of(file.stamp.modified_ns) >= least)
                && self.troubles.is_worth_a_try(&file)
            {
                jobs.push(Job { file, number, place, sighting, is_settled: sighting.settles_in().is_zero() });
            }
        }
        Ok(jobs)
    }
}
