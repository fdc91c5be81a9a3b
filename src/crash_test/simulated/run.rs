//! One seed's run: a chain of lives, each begun from a crash of the one before, and the checks of
//! their crashes.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use flumen_host::disk::{self, Disk, Operation, Purpose};
use flumen_host::sim::{Faults, SimDisk};
use flumen_wal::{Error, Reader};

use super::life::{Moment, Odds, Span, World, digest, live};
use super::weather::Weather;
use super::{Tally, trace};
use crate::crash_test::application::positions;
use crate::crash_test::audit::Audit;
use crate::crash_test::scenario::Sink::{FileRoll, Hdfs};
use crate::crash_test::scenario::{Layout, Scenario, pick};

const LAYOUTS: [Layout; 8] = [
    &[&[Hdfs]],
    &[&[Hdfs]],
    &[&[FileRoll]],
    &[&[Hdfs, Hdfs]],
    &[&[Hdfs, FileRoll]],
    &[&[FileRoll, FileRoll]],
    &[&[Hdfs], &[FileRoll]],
    &[&[Hdfs], &[Hdfs, Hdfs]],
];

/// A recovery may be crashed, and so may the recovery from that.
const DEEPEST_RECOVERY: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Crash {
    Kill,
    PowerCut,
}

pub(super) struct Run<'a> {
    pub scenario: Arc<Scenario>,
    pub rng: Rng,
    pub suppressed: Option<Purpose>,
    pub tally: &'a mut Tally,
}

impl<'a> Run<'a> {
    pub(super) fn new(seed: u64, suppressed: Option<Purpose>, tally: &'a mut Tally) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Arc::new(Scenario::draw(Path::new("/site"), pick(&mut rng, &LAYOUTS), &mut rng));
        Self { scenario, rng, suppressed, tally }
    }

    pub(super) fn complete(mut self) -> Result<()> {
        let (disk, time_of_day) = (SimDisk::new(self.rng.u64(..)), Duration::from_secs(1_800_000_000));
        self.scenario.prepare(&disk)?;
        let mut start = Moment {
            disk,
            world: World::default(),
            time_of_day,
            loses_input: false,
            next: None,
            story: String::new(),
        };
        // A small run is crashed at every call that changes the disk, and a long one at random.
        let (lives, longest_ms, odds): (_, _, Odds) =
            if self.rng.u8(..3) == 0 { (12, 6000, |_| 0.02) } else { (2, 2500, |_| 1.0) };
        for _ in 0..lives {
            let length = Duration::from_millis(self.rng.u64(longest_ms / 4..longest_ms));
            let weather = Weather::draw(length, &mut self.rng);
            let (end, mut crashes) = self.live(start, Span::Works(length), weather, odds)?;
            crashes.push(end);
            for moment in &crashes {
                self.check_each_way(moment, 0)?;
            }
            let (moment, crash) =
                (&crashes[self.rng.usize(crashes.len() / 2..crashes.len())], self.rng.bool());
            start = self.after(moment, if crash { Crash::Kill } else { Crash::PowerCut });
        }
        self.check_rot(start)
    }

    pub(super) fn live(
        &mut self,
        start: Moment,
        span: Span,
        mut weather: Weather,
        odds: Odds,
    ) -> Result<(Moment, Vec<Moment>)> {
        weather.faults.ignored_sync = self.suppressed;
        // Its files may lose their ends. Where they go on is known only of lines that are recent and
        // still in the log.
        if self.scenario.retains() {
            (weather.full_disk, weather.clock_step) = Default::default();
        }
        live(&self.scenario, start, span, weather, odds, self.rng.u64(..))
    }

    /// The machine when it is up again.
    pub(super) fn after(&mut self, moment: &Moment, crash: Crash) -> Moment {
        let seed = self.rng.u64(..);
        let disk = if crash == Crash::Kill {
            moment.disk.after_kill(seed)
        } else {
            moment.disk.after_power_cut(seed)
        };
        let downtime = Duration::from_millis(pick(&mut self.rng, &[1, 300, 10_000]));
        trace::resume(&moment.story);
        trace::tell(format_args!("--- {crash:?}, before {:?}", moment.next));
        Moment {
            disk,
            world: moment.world.clone(),
            time_of_day: moment.time_of_day + downtime,
            loses_input: crash == Crash::PowerCut && self.rng.bool(),
            next: None,
            story: trace::story(),
        }
    }

    /// A kill is a power cut with luck, unless it leaves something unsynced for recovery to trust.
    fn check_each_way(&mut self, moment: &Moment, depth: u8) -> Result<()> {
        let one_in = match moment.next {
            Some(Operation::Sync("packed-name" | "segment-name")) => 1,
            Some(Operation::Sync(_)) => 5,
            _ => 0,
        };
        if one_in > 0 && self.rng.u8(..one_in) == 0 {
            self.check(moment, Crash::Kill, depth)?;
        }
        self.check(moment, Crash::PowerCut, depth)
    }

    fn check(&mut self, moment: &Moment, crash: Crash, depth: u8) -> Result<()> {
        *(if crash == Crash::Kill { &mut self.tally.kills } else { &mut self.tally.power_cuts }) += 1;
        self.tally.during_recovery += u64::from(depth > 0);
        let start = self.after(moment, crash);
        self.check_wreck(&start).context("after a crash")?;
        if crash == Crash::Kill && !start.world.has_had_failed_syncs {
            self.check_reading(&start).context("after a kill, a reader and a power cut")?;
        }

        let odds: Odds = match crash {
            _ if depth == DEEPEST_RECOVERY => |_| 0.0,
            // A recovery's first calls are those that mend.
            Crash::Kill if depth == 0 => {
                |changes| if changes < 12 { 0.2 } else { 1.0 / (changes * 8) as f64 }
            }
            _ => |changes| 0.1 / (changes + 20) as f64,
        };
        let (audit, _, crashes) = self.drain(start, odds)?;
        self.tally.audit += audit;
        self.tally.audit.verdict().context("after a crash and a drain")?;
        crashes.iter().try_for_each(|moment| self.check_each_way(moment, depth + 1))
    }

    /// Drains, cuts the power, and audits. Also returns the disk, and the crashes that the drain could have had.
    pub(super) fn drain(&mut self, start: Moment, odds: Odds) -> Result<(Audit, SimDisk, Vec<Moment>)> {
        let (end, crashes) = self.live(start, Span::Drains, Weather::default(), odds)?;
        let Moment { disk, world, .. } = self.after(&end, Crash::PowerCut);
        let mut audit = self.scenario.audit(&disk, &world.application.ledger)?;
        if let Some(file) = world.published.iter().find(|file| digest(&disk, &file.0) != file.1) {
            audit.complain(|| format!("{} could be read, and has changed or gone", file.0.display()));
        }
        Ok((audit, disk, crashes))
    }

    /// A reader that comes before any recovery must sync what it serves.
    fn check_reading(&mut self, killed: &Moment) -> Result<()> {
        let mut moment = self.after(killed, Crash::Kill);
        let dir = self.scenario.log_dirs().next().expect("there is a channel");
        let Ok(mut reader) = Reader::open(&dir, self.lying(&moment.disk)) else { return Ok(()) };
        while let Some(events) = reader.read()? {
            moment.world.note_served(events.offsets().end);
        }
        let wreck = self.after(&moment, Crash::PowerCut);
        self.check_wreck(&wreck)
    }

    /// The disk with no fault but the suppressed sync.
    pub(super) fn lying(&self, disk: &SimDisk) -> Arc<dyn Disk> {
        Arc::new(disk.with_faults(Faults { ignored_sync: self.suppressed, ..Faults::default() }))
    }

    /// What must hold before any recovery.
    fn check_wreck(&self, Moment { disk, world, .. }: &Moment) -> Result<()> {
        for (index, dir) in self.scenario.log_dirs().enumerate() {
            let end_offset = match flumen_wal::verify(&dir, Arc::new(disk.clone()), |_, _| {}) {
                Ok(report) if !report.damage.is_empty() => bail!("{}", report.damage[0]),
                Ok(report) => report.offsets.end,
                Err(Error::NotALog(_)) => 0,
                Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => 0,
                Err(error) => return Err(error.into()),
            };
            ensure!(
                index > 0 || end_offset >= world.served_to,
                "offset {end_offset} was served, and is gone"
            );
            let names = disk.list(&dir).unwrap_or_default().into_iter();
            for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"reserve")) {
                let piece = disk::read_file(disk, &dir.join(name), u64::MAX)?;
                ensure!(piece.iter().take(1024).all(|byte| *byte == 0), "the reserve has stale frames in it");
            }
        }
        positions(disk, &self.scenario)?;
        if let Ok(marker) =
            disk::read_file(disk, &self.scenario.position_file().with_added_extension("flumen"), u64::MAX)
        {
            serde_json::from_slice::<serde_json::Value>(&marker)
                .context("the position file's marker is torn")?;
        }
        Ok(())
    }
}
