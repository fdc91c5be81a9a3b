//! Runs an agent until a signal or the end of a drain.
//!
//! When a log fails, the whole flow is stopped and started anew, as after a crash. So there is one
//! way to recover, and it is the one that every kill tests.

mod flow;
mod storage;
mod watch;
mod worker;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_component::{Retry, Stop};
use flumen_export::Tally;
use flumen_host::Instant;
use flumen_wal::Bell;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::plan::Plan;
use crate::words::{count, print};
use flow::{Flow, Outcome};
pub(crate) use storage::report_recovery;

/// What a signal leaves for finishing. Past that the agent just ends, which is as safe as a kill.
const STOP_TIME: Duration = Duration::from_secs(9);

/// How an agent runs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mode {
    /// To the present end of its sources, and not until it is stopped.
    pub drains: bool,
    pub shows_progress: bool,
}

/// Builds the components anew, since a flow uses them up.
type Replan<'a> = &'a dyn Fn() -> Result<Plan>;

/// Makes this process an agent: with its log on standard error, and its stop on a signal.
pub(crate) fn serve(plan: Plan, replan: Replan<'_>, drains: bool) -> Result<()> {
    crate::log_to_stderr();
    let (began, stop) = (Instant::now(), stop_on_signal(drains)?);
    let agent = Agent::start(plan, Mode { drains, shows_progress: drains })?;
    let Some(Tally { events, files }) = agent.run(replan, &stop)? else { return Ok(()) };
    let into = if files > 0 { format!(" into {}", count(files, "file")) } else { String::new() };
    print(format_args!(
        "delivered {}{into} in {:.2} s\n",
        count(events, "event"),
        began.elapsed().as_secs_f64()
    ))
}

/// An agent whose set-up has been found to work.
pub(crate) struct Agent {
    mode: Mode,
    started: Result<Flow>,
}

impl Agent {
    /// A full disk is waited for. What else fails a first start is likely to be a mistake.
    pub(crate) fn start(plan: Plan, mode: Mode) -> Result<Self> {
        match Flow::start(plan, mode) {
            Err(error) if !error.downcast_ref().is_some_and(flumen_wal::Error::is_out_of_space) => Err(error),
            started => Ok(Self { mode, started }),
        }
    }

    /// Returns what a drain has delivered, or `None` after a stop.
    pub(crate) fn run(self, replan: Replan<'_>, stop: &Stop) -> Result<Option<Tally>> {
        let (Self { mode, mut started }, bell) = (self, Bell::default());
        stop.notify(&bell.waker());
        let (mut tally, mut retry) = (Tally::default(), Retry::default());
        loop {
            match started.map(|flow| flow.run(stop, &bell, &mut tally, &mut retry)) {
                Ok(Ok(Outcome::Drained)) => return Ok(Some(tally)),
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
            started = Flow::start(replan()?, mode);
        }
        if mode.drains {
            bail!("the drain was stopped before its end");
        }
        tracing::info!("stopped");
        Ok(None)
    }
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
