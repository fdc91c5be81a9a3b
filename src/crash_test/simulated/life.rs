//! One simulated agent from its start to its stop, and the crashes that it could have had.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fastrand::Rng;
use flumen_component::Stop;
use flumen_host::disk::{self, Call, Disk, Operation, Tap};
use flumen_host::sim::{self, SimDisk};
use flumen_host::{Instant, random, thread};
use xxhash_rust::xxh3::xxh3_64;

use super::actors::ACTORS;
use super::operator::Operator;
use super::weather::Weather;
use super::{SYNCS, trace};
use crate::agent::{Agent, Console, Mode, Planner};
use crate::crash_test::application::Application;
use crate::crash_test::scenario::Scenario;

/// No life comes near this much simulated time, unless it is stuck.
pub(super) const PATIENCE: Duration = Duration::from_secs(600);

/// What the world outside the machine knows, and no crash takes away.
#[derive(Debug, Clone, Default)]
pub(super) struct World {
    pub application: Application,
    /// The final files that a reader of the output may have seen, with their digests.
    pub published: Vec<Arc<(PathBuf, Option<u64>)>>,
    /// The end of what a reader of the first log was served.
    pub served_to: u64,
    pub has_had_failed_syncs: bool,
}

impl World {
    pub(super) fn note_served(&mut self, end_offset: u64) {
        self.served_to = self.served_to.max(end_offset);
    }
}

/// `None` if the file is not there.
pub(super) fn digest(disk: &SimDisk, path: &Path) -> Option<u64> {
    disk::read_file(disk, path, u64::MAX).ok().map(|bytes| xxh3_64(&bytes))
}

/// A machine and its world, at one moment.
#[derive(Clone)]
pub(super) struct Moment {
    pub disk: SimDisk,
    pub world: World,
    pub time_of_day: Duration,
    /// Whether the application's files are to lose their ends before an agent starts.
    pub loses_input: bool,
    /// The call that was about to be made.
    pub next: Option<Operation>,
    pub story: String,
}

/// How long an agent runs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Span {
    Works(Duration),
    Drains,
}

/// The probability of a crash before a call, given the number of calls that have changed the disk.
pub(super) type Odds = fn(u64) -> f64;

pub(super) struct Life {
    pub scenario: Arc<Scenario>,
    pub weather: Weather,
    /// Without faults, and without delay.
    pub disk: SimDisk,
    pub began: Instant,
    /// Raised when the programs around the agent, and the faults, are to end.
    pub calm: Stop,
    pub has_acknowledged_since_calm: Stop,
    stop: Stop,
    odds: Odds,
    own: Weak<Self>,
    world: Mutex<World>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    changes: u64,
    /// Up to this many changes, each is crashed at several times.
    alert_until: u64,
    crashes: Vec<Moment>,
}

impl Notes {
    fn be_alert(&mut self) {
        self.alert_until = self.changes + 5;
    }
}

/// Runs an agent on the machine of `start`. Returns its end, and its crashes.
pub(super) fn live(
    scenario: &Arc<Scenario>,
    start: Moment,
    span: Span,
    mut weather: Weather,
    odds: Odds,
    seed: u64,
) -> Result<(Moment, Vec<Moment>)> {
    let scenario = Arc::clone(scenario);
    trace::resume(&start.story);
    trace::tell(format_args!("--- an agent starts: {span:?}, {weather:?}"));
    sim::run(seed, PATIENCE, move || {
        sim::set_time_of_day(start.time_of_day);
        let Moment { disk, mut world, .. } = start;
        disk.limit_space(&scenario.data_dir(), weather.full_disk.contains(&Duration::ZERO).then_some(0));
        world.has_had_failed_syncs |= weather.faults.failed_sync > 0.0;
        if start.loses_input && scenario.retains() {
            world.application.lose_ends(&disk, &scenario, &mut Rng::with_seed(random()))?;
        }
        if let Span::Works(length) = span {
            weather.faults.until = Some(Instant::now() + length);
        }
        let life = Arc::new_cyclic(|own| Life {
            scenario,
            weather,
            disk,
            began: Instant::now(),
            calm: Stop::default(),
            has_acknowledged_since_calm: Stop::default(),
            stop: Stop::default(),
            odds,
            own: own.clone(),
            world: Mutex::new(world),
            notes: Mutex::default(),
        });
        match span {
            Span::Works(length) => life.work(length),
            Span::Drains => life.drain(),
        }?;
        Ok((life.moment(None), std::mem::take(&mut life.notes().crashes)))
    })?
}

impl Life {
    /// Never held across a wait.
    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().expect("a panic ends the run")
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().expect("a panic ends the run")
    }

    fn shared(&self) -> Arc<Self> {
        self.own.upgrade().expect("it is alive")
    }

    fn moment(&self, next: Option<Operation>) -> Moment {
        let (disk, world) = (self.disk.after_kill(random()), self.world().clone());
        Moment {
            disk,
            world,
            time_of_day: flumen_host::since_epoch(),
            loses_input: false,
            next,
            story: trace::story(),
        }
    }

    fn drain(&self) -> Result<()> {
        self.world().application.finish(&self.disk, &self.scenario)?;
        self.run_agent(true)
    }

    fn work(&self, length: Duration) -> Result<()> {
        let spawn = |actor: super::actors::Actor| {
            let life = self.shared();
            thread::spawn("actor", move || actor(&life, &mut Rng::with_seed(random())))
        };
        let mut threads = ACTORS.into_iter().map(spawn).collect::<io::Result<Vec<_>>>()?;
        threads.push(spawn(|life, _| life.run_agent(false))?);
        thread::sleep(length);
        self.calm.raise();
        let caught_up = if self.weather.clears { self.catch_up() } else { Ok(()) };
        self.stop.raise();
        let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
        outcomes.into_iter().try_for_each(|outcome| outcome.map_err(|_| anyhow!("a thread panicked"))?)?;
        caught_up
    }

    /// Without a restart, the agent must acknowledge lines again, and deliver all that it owes.
    fn catch_up(&self) -> Result<()> {
        let began = Instant::now();
        self.world().application.finish(&self.disk, &self.scenario)?;
        while began.elapsed() < PATIENCE / 4 {
            thread::sleep(Duration::from_secs(2));
            let ledger = self.world().application.ledger.clone();
            if self.has_acknowledged_since_calm.is_raised()
                && self.scenario.audit(&self.disk, &ledger)?.lost == 0
            {
                return Ok(());
            }
        }
        bail!("the agent did not catch up when its faults were over")
    }

    fn run_agent(&self, drains: bool) -> Result<()> {
        let mut operator = Operator::new(self.shared(), !drains && self.weather.reloads);
        let mode = Mode { drains, shows_progress: false, takes_orders: false };
        // A failing disk may fail a start, and a supervisor tries again. Once up, the agent must stay up.
        while !self.stop.is_raised() {
            match Agent::start(
                operator.plan()?,
                mode,
                Console { stop: self.stop.clone(), ..Console::default() },
            ) {
                Ok(agent) => return agent.run(&mut operator).map(drop).context("the agent ended"),
                Err(error) if drains || !self.weather.faults.are_any() => {
                    return Err(error.context("the agent did not start"));
                }
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
        Ok(())
    }

    /// The disk as the agent has it: with faults, taking time, and watched for moments to crash at.
    pub(super) fn tapped_disk(&self) -> Arc<dyn Disk> {
        let life = self.shared();
        Arc::new(Tap::new(self.disk.with_faults(self.weather.faults), move |call| life.see(call)))
    }

    fn see(&self, Call { operation, path, is_done }: Call<'_>) -> io::Result<()> {
        let is_change = !matches!(operation, Operation::Look | Operation::Read);
        if is_done {
            if is_change {
                trace::tell(format_args!(
                    "{:9.6} {operation:?} {}",
                    self.began.elapsed().as_secs_f64(),
                    path.display()
                ));
            }
            match operation {
                Operation::Rename if path.starts_with(self.scenario.output_dir()) => {
                    self.world().published.push(Arc::new((path.to_owned(), digest(&self.disk, path))));
                }
                // An opening seldom takes the reserve or removes a segment, so chance would miss what follows.
                Operation::Rename if path.ends_with("segment.tmp") => self.notes().be_alert(),
                Operation::Remove
                    if path.extension() == Some("seg".as_ref()) && self.notes().changes < 16 =>
                {
                    self.notes().be_alert();
                }
                // The audit takes dead letters for lost.
                Operation::Sync("letters" | "letters-name") => {}
                Operation::Sync(purpose) => {
                    assert!(SYNCS.contains(&purpose), "the sync {purpose} is not tested")
                }
                _ => {}
            }
            return Ok(());
        }

        let longest_micros = match operation {
            Operation::Sync(_) if random().is_multiple_of(50) => 100_000,
            Operation::Sync(_) => 8000,
            _ => 200,
        };
        thread::sleep(Duration::from_micros(random() % longest_micros));
        if self.weather.outage.contains(&self.began.elapsed()) && path.starts_with(self.scenario.output_dir())
        {
            return Err(ErrorKind::TimedOut.into());
        }
        if is_change {
            let mut notes = self.notes();
            let odds = match (self.odds)(notes.changes) {
                // Only now and then does a segment begin with events, which a reader could be served.
                odds if odds > 0.0 && operation == Operation::Sync("segment-name") && notes.changes > 30 => {
                    1.0
                }
                odds => odds,
            };
            let crashes = match odds > 0.0 && notes.changes < notes.alert_until {
                true => 3,
                false => usize::from(Rng::with_seed(random()).f64() < odds),
            };
            notes.crashes.extend((0..crashes).map(|_| self.moment(Some(operation))));
            notes.changes += 1;
        }
        Ok(())
    }
}
