//! Runs an agent until a signal or the end of a drain.
//!
//! When a log fails, the whole flow is stopped and started anew, as after a crash. So there is one
//! way to recover, and it is the one that every kill tests.

mod flow;
mod storage;
mod watch;
mod worker;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_component::{Retry, Stop};
use flumen_export::Tally;
use flumen_host::Instant;
use flumen_wal::Bell;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::plan::{Plan, Setup};
use flow::{Flow, Outcome};

/// What a signal leaves for finishing. Past that the agent just ends, which is as safe as a kill.
const STOP_TIME: Duration = Duration::from_secs(9);

/// What a drain did.
pub(crate) struct Summary {
    tally: Tally,
    took: Duration,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { events, files } = self.tally;
        let plural = |count| if count == 1 { "" } else { "s" };
        write!(f, "delivered {events} event{}", plural(events))?;
        if files > 0 {
            write!(f, " into {files} file{}", plural(files))?;
        }
        write!(f, " in {:.2} s", self.took.as_secs_f64())
    }
}

pub(crate) fn run(setup: &Setup, plan: Plan, drains: bool) -> Result<Option<Summary>> {
    let (began, stop, bell) = (Instant::now(), stop_on_signal(drains)?, Bell::default());
    stop.notify(&bell.waker());
    let (mut tally, mut retry) = (Tally::default(), Retry::default());
    let mut started = Ok(Flow::start(plan, drains)?);
    loop {
        match started.map(|flow| flow.run(&stop, &bell, &mut tally, &mut retry)) {
            Ok(Ok(Outcome::Drained)) => return Ok(Some(Summary { tally, took: began.elapsed() })),
            Ok(Ok(Outcome::Stopped)) => break,
            Ok(Ok(Outcome::LogFailed(error))) | Err(error) => retry.failed("the agent", error),
            Ok(Err(error)) => return Err(error),
        }
        while let Some(until) = retry.resting_until().filter(|_| !stop.is_raised()) {
            bell.wait(until - Instant::now());
        }
        if stop.is_raised() {
            break;
        }
        started = Flow::start(setup.plan(|_| {})?, drains);
    }
    if drains {
        bail!("the drain was stopped before its end");
    }
    tracing::info!("stopped");
    Ok(None)
}

fn stop_on_signal(drains: bool) -> Result<Stop> {
    let mut signals = Signals::new([SIGTERM, SIGINT]).context("cannot listen for signals")?;
    let stop = Stop::default();
    let raised = stop.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        signals.forever().next();
        raised.raise();
        std::thread::sleep(STOP_TIME);
        // On a thread of its own: standard error may be the very thing that is stuck.
        let warn = || {
            tracing::warn!("stopped without finishing; nothing is lost, and the next start takes up the rest")
        };
        drop(std::thread::Builder::new().spawn(warn));
        std::thread::sleep(Duration::from_millis(100));
        std::process::exit(drains.into());
    })?;
    Ok(stop)
}
