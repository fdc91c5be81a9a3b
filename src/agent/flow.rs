//! One run of an agent's logs, sources and sinks, from opening to closing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use flumen_component::{Retry, Stop};
use flumen_export::{Ending, Tally};
use flumen_host::Instant;
use flumen_ingest::{Outlet, Until};
use flumen_wal::{Bell, Log};

use super::watch::Watch;
use super::worker::Worker;
use super::{Mode, storage};
use crate::plan::Plan;

/// How often the logs are looked at.
const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// After a signal, what has just come in gets this long to be delivered. The rest waits in the log.
const LAST_DELIVERIES: Duration = Duration::from_secs(1);

pub(super) enum Outcome {
    Drained,
    Stopped,
    LogFailed(Error),
}

/// A flow whose logs are open and whose sources have started.
pub(super) struct Flow {
    plan: Plan,
    logs: Vec<Arc<Log>>,
    outlets: Vec<Outlet>,
    intake: Stop,
    until: Until,
    shows_progress: bool,
}

impl Flow {
    pub(super) fn start(mut plan: Plan, Mode { drains, shows_progress }: Mode) -> Result<Self> {
        let mut logs = Vec::new();
        for channel in &plan.channels {
            let options = flumen_wal::Options {
                // All logs together keep as much in memory as one would.
                cache_bytes: channel.channel.options.cache_bytes / plan.channels.len(),
                ..channel.channel.options.clone()
            };
            logs.push(Arc::new(
                Log::open(&channel.dir, options).with_context(|| format!("channel {}", channel.name))?,
            ));
        }

        plan.sources.retain(|planned| !(drains && planned.source.listens()));
        let (intake, mut outlets) = (Stop::default(), Vec::new());
        for planned in &mut plan.sources {
            let own_logs = planned.channels.iter().map(|index| Arc::clone(&logs[*index])).collect();
            let mut outlet = Outlet::new(
                planned.name.clone(),
                own_logs,
                logs.iter().map(|log| log.id()).collect(),
                intake.clone(),
            );
            planned.source.start(&mut outlet).with_context(|| format!("source {}", planned.name))?;
            outlets.push(outlet);
        }

        plan.to_string().lines().for_each(|line| tracing::info!("{line}"));
        storage::report(&plan, &logs);
        Ok(Self {
            plan,
            logs,
            outlets,
            intake,
            until: if drains { Until::PresentEnd } else { Until::Stopped },
            shows_progress,
        })
    }

    /// Runs to an outcome, and adds what was delivered to `tally`. `bell` rings when `stop` is raised.
    pub(super) fn run(
        self,
        stop: &Stop,
        bell: &Bell,
        tally: &mut Tally,
        retry: &mut Retry,
    ) -> Result<Outcome> {
        let mut running = self.spawn(stop, bell)?;
        let mut failures = running.end_intake(retry);
        for delivered in running.end_delivery() {
            match delivered {
                Ok(delivered) => *tally = [*tally, delivered].into_iter().sum(),
                Err(error) => failures.push(error),
            }
        }
        if let Err(error) = running.logs.iter().try_for_each(|log| log.flush()) {
            return Ok(Outcome::LogFailed(error.into()));
        }
        // A source that was waiting for room when it was stopped has not failed.
        let was_interrupted = |error: &Error| matches!(error.downcast_ref(), Some(flumen_wal::Error::Full));
        match failures.into_iter().find(|error| !was_interrupted(error)) {
            Some(error) => Err(error),
            None if stop.is_raised() => Ok(Outcome::Stopped),
            None => Ok(Outcome::Drained),
        }
    }

    fn spawn<'a>(self, stop: &'a Stop, bell: &'a Bell) -> Result<Running<'a>> {
        let Self { plan, logs, outlets, intake, until, shows_progress } = self;
        let names = plan.channels.iter().map(|channel| channel.name.clone());
        let watch = Watch::new(names.zip(logs.iter().cloned()), shows_progress);

        let (ending, mut deliveries, mut dead_ends) = (Ending::default(), Vec::new(), Vec::new());
        for (channel, log) in plan.channels.into_iter().zip(logs.iter().cloned()) {
            if channel.sinks.is_empty() {
                dead_ends.push((channel.name, log));
            } else {
                let ending = ending.clone();
                let deliver = move || flumen_export::deliver(&log, channel.sinks, &ending);
                deliveries.push(Worker::spawn(format!("channel {}", channel.name), bell, deliver)?);
            }
        }
        let mut sources = Vec::new();
        for (mut planned, outlet) in plan.sources.into_iter().zip(outlets) {
            let read = move || planned.source.run(outlet, until);
            sources.push(Worker::spawn(format!("source {}", planned.name), bell, read)?);
        }
        Ok(Running { stop, bell, until, watch, sources, intake, deliveries, ending, dead_ends, logs })
    }
}

struct Running<'a> {
    stop: &'a Stop,
    bell: &'a Bell,
    until: Until,
    watch: Watch,
    sources: Vec<Worker<()>>,
    intake: Stop,
    deliveries: Vec<Worker<Tally>>,
    ending: Ending,
    /// The channels that have no sink.
    dead_ends: Vec<(String, Arc<Log>)>,
    logs: Vec<Arc<Log>>,
}

impl Running<'_> {
    fn is_broken(&self) -> bool {
        self.logs.iter().any(|log| log.check().is_err())
    }

    /// Waits until the sources are done or have to stop, and returns their failures.
    fn end_intake(&mut self, retry: &mut Retry) -> Vec<Error> {
        let (began, mut failures) = (Instant::now(), Vec::new());
        while !(self.stop.is_raised() || self.is_broken() || self.deliveries.iter().any(Worker::is_done)) {
            match self.until {
                Until::Stopped if self.sources.iter().any(Worker::is_done) => break,
                Until::PresentEnd if self.sources.iter().all(Worker::is_done) => break,
                Until::PresentEnd
                    if let Some((name, _)) = self.dead_ends.iter().find(|(_, log)| !log.has_room()) =>
                {
                    failures.push(anyhow!("channel {name} is full, and no sink takes from it"));
                    break;
                }
                _ => self.bell.wait(WATCH_PERIOD),
            }
            self.watch.report();
            if began.elapsed() > 2 * WATCH_PERIOD {
                retry.succeeded("the agent");
            }
        }
        self.intake.raise();
        failures.extend(self.sources.drain(..).filter_map(|source| source.join().err()));
        failures
    }

    /// Waits until all is delivered or, unless this is a drain that goes on, for a moment only.
    fn end_delivery(&mut self) -> Vec<Result<Tally>> {
        self.ending.drain.raise();
        let mut give_up_at = None;
        while !(self.deliveries.iter().all(Worker::is_done)
            || self.is_broken()
            || self.ending.stop.is_raised())
        {
            if self.stop.is_raised() || self.until == Until::Stopped {
                give_up_at.get_or_insert(Instant::now() + LAST_DELIVERIES);
            }
            match give_up_at.map_or(WATCH_PERIOD, |give_up_at| give_up_at - Instant::now()) {
                Duration::ZERO => break,
                left => self.bell.wait(left),
            }
            self.watch.report();
        }
        self.ending.stop.raise();
        self.deliveries.drain(..).map(Worker::join).collect()
    }
}
