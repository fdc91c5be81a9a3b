//! One run of an agent's logs, sources and sinks, from opening to closing.

use std::io::{self, IsTerminal, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use flumen_component::{Printable, Retry, Stop};
use flumen_export::{Ending, Tally};
use flumen_ingest::{Outlet, Until};
use flumen_wal::{Bell, Log};

use super::storage;
use crate::plan::Plan;

/// How often the logs are looked at.
const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// After a signal, what has just come in gets this long to be delivered. The rest waits in the log.
const LAST_DELIVERIES: Duration = Duration::from_secs(1);

/// All logs together keep this much in memory for their sinks.
const CACHE_BYTES: usize = 16 << 20;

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
}

impl Flow {
    pub(super) fn start(mut plan: Plan, drains: bool) -> Result<Self> {
        let mut logs = Vec::new();
        for channel in &plan.channels {
            let options = flumen_wal::Options {
                cache_bytes: CACHE_BYTES / plan.channels.len(),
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
        let Self { plan, logs, outlets, intake, until } = self;
        let ending = Ending::default();
        let mut watch = Watch {
            names: Vec::new(),
            logs: &logs,
            is_full: vec![false; logs.len()],
            shows_progress: until == Until::PresentEnd && io::stderr().is_terminal(),
        };

        let (mut deliveries, mut dead_ends) = (Vec::new(), Vec::new());
        for (channel, log) in plan.channels.into_iter().zip(&logs) {
            let (log, ending) = (Arc::clone(log), ending.clone());
            if channel.sinks.is_empty() {
                dead_ends.push((channel.name.clone(), log));
            } else {
                let deliver = move || flumen_export::deliver(&log, channel.sinks, &ending);
                deliveries.push(Worker::spawn(format!("channel {}", channel.name), bell, deliver)?);
            }
            watch.names.push(channel.name);
        }
        let mut sources = Vec::new();
        for (mut planned, outlet) in plan.sources.into_iter().zip(outlets) {
            sources.push(Worker::spawn(format!("source {}", planned.name), bell, move || {
                planned.source.run(outlet, until)
            })?);
        }

        let (began, is_broken) = (Instant::now(), || logs.iter().any(|log| log.check().is_err()));
        let mut clogged = None;
        let mut intake_is_over = || match until {
            Until::PresentEnd if sources.iter().all(Worker::is_done) => true,
            Until::PresentEnd => {
                clogged = dead_ends.iter().find(|(_, log)| !log.has_room());
                clogged.is_some()
            }
            Until::Stopped => sources.iter().any(Worker::is_done),
        };
        while !(stop.is_raised() || is_broken() || intake_is_over() || deliveries.iter().any(Worker::is_done))
        {
            bell.wait(WATCH_PERIOD);
            watch.report();
            if began.elapsed() > 2 * WATCH_PERIOD {
                retry.succeeded("the agent");
            }
        }
        intake.raise();
        let source_failures: Vec<_> = sources.into_iter().filter_map(|source| source.join().err()).collect();

        ending.drain.raise();
        let mut give_up_at = None;
        while !deliveries.iter().all(Worker::is_done) && !is_broken() && !ending.stop.is_raised() {
            if stop.is_raised() || until == Until::Stopped {
                let left = give_up_at
                    .get_or_insert(Instant::now() + LAST_DELIVERIES)
                    .saturating_duration_since(Instant::now());
                if left.is_zero() {
                    break;
                }
            }
            bell.wait(WATCH_PERIOD);
            watch.report();
        }
        ending.stop.raise();
        let delivered: Vec<_> = deliveries.into_iter().map(Worker::join).collect();
        watch.clear_progress();
        *tally = delivered.iter().flatten().copied().chain([*tally]).sum();

        if let Err(error) = logs.iter().try_for_each(|log| log.flush()) {
            return Ok(Outcome::LogFailed(error.into()));
        }
        // A source that was waiting for room when it was stopped has not failed.
        let was_interrupted = |error: &Error| matches!(error.downcast_ref(), Some(flumen_wal::Error::Full));
        match source_failures
            .into_iter()
            .chain(delivered.into_iter().filter_map(Result::err))
            .find(|error| !was_interrupted(error))
        {
            Some(error) => Err(error),
            None if let Some((name, _)) = clogged => {
                Err(anyhow!("channel {name} is full, and no sink takes from it"))
            }
            None if stop.is_raised() => Ok(Outcome::Stopped),
            None => Ok(Outcome::Drained),
        }
    }
}

/// A thread that rings a bell when it ends, however it ends.
struct Worker<T> {
    name: String,
    thread: JoinHandle<Result<T>>,
    is_done: Arc<AtomicBool>,
}

impl<T: Send + 'static> Worker<T> {
    fn spawn(name: String, bell: &Bell, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        let is_done = Arc::<AtomicBool>::default();
        let (done, bell) = (Arc::clone(&is_done), bell.clone());
        let thread = thread::Builder::new().name(name.replace(' ', "-")).spawn(move || {
            let result =
                panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")));
            done.store(true, Ordering::Release);
            bell.ring();
            result
        })?;
        Ok(Self { name, thread, is_done })
    }

    fn is_done(&self) -> bool {
        self.is_done.load(Ordering::Acquire)
    }

    fn join(self) -> Result<T> {
        self.thread.join().expect("its panic was caught").context(self.name)
    }
}

/// Tells the operator how the logs are doing.
struct Watch<'a> {
    names: Vec<String>,
    logs: &'a [Arc<Log>],
    is_full: Vec<bool>,
    shows_progress: bool,
}

impl Watch<'_> {
    fn report(&mut self) {
        for ((name, log), was_full) in self.names.iter().zip(self.logs).zip(&mut self.is_full) {
            let (name, is_full) = (Printable(name), !log.has_room());
            match (std::mem::replace(was_full, is_full), is_full) {
                (false, true) => tracing::warn!(
                    "channel {name} is at maxBytes, or its disk at minimumRequiredSpace: intake waits ({} events undelivered)",
                    log.backlog()
                ),
                (true, false) => tracing::info!("channel {name} has room again"),
                _ => {}
            }
        }
        if self.shows_progress {
            let waiting: u64 = self.logs.iter().map(|log| log.backlog()).sum();
            let _ = write!(io::stderr(), "\x1b[Kdraining: {waiting} events to deliver\r");
        }
    }

    fn clear_progress(&self) {
        if self.shows_progress {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}
