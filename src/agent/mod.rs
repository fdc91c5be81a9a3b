//! Runs an agent until a signal or the end of a drain.
//!
//! When a log fails, the whole flow is stopped and started anew, as after a crash. So there is one
//! way to recover, and it is the one that every kill tests.

mod flow;
mod parts;
mod reload;
mod storage;
mod worker;

use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_component::{Retry, SinkMeter, Stop};
use flumen_host::Instant;
use flumen_wal::Bell;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::cli::AgentOptions;
use crate::monitor::{self, Board};
use crate::plan::{Plan, Process};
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
    /// From commands, on sockets that no simulation has.
    pub takes_orders: bool,
}

/// How the outside reaches a running agent, and sees it.
#[derive(Clone, Default)]
pub(crate) struct Console {
    pub stop: Stop,
    /// Rung when there is something to look at.
    pub bell: Bell,
    pub board: Arc<Board>,
}

/// The source of an agent's plans. A flow uses one up.
pub(crate) trait Planner {
    /// Builds the components anew.
    fn plan(&self) -> Result<Plan>;

    /// A plan that is to replace the present one, if there is any now.
    fn propose(&mut self) -> Option<Result<Plan>> {
        None
    }

    /// Makes the last proposal the present plan.
    fn accept(&mut self) {}
}

impl<F: Fn() -> Result<Plan>> Planner for F {
    fn plan(&self) -> Result<Plan> {
        self()
    }
}

/// How much was delivered.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    events: u64,
    files: u64,
}

impl Tally {
    fn add(&mut self, meter: &SinkMeter) {
        *self += Self { events: meter.delivered.get(), files: meter.closed_files.get() };
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        (self.events, self.files) = (self.events + other.events, self.files + other.files);
    }
}

/// `flumen agent`.
pub(crate) fn run(options: AgentOptions, process: Process, drains: bool) -> Result<()> {
    let (address, console) = (monitor::Address::of(&process, false)?, Console::default());
    // Before the configuration, whose filters can take their time.
    let is_asked = Arc::<AtomicBool>::default();
    if !drains {
        signal_hook::flag::register(SIGHUP, Arc::clone(&is_asked)).context("cannot listen for signals")?;
    }
    let (mut files, plan) = reload::Files::load(options, process, is_asked)?;
    if drains {
        return serve(plan, &mut || files.plan(), drains, console);
    }
    if let Some(address) = address {
        monitor::start(address, Arc::clone(&console.board))?;
    }
    serve(plan, &mut files, drains, console)
}

/// Makes this process an agent, which stops on a signal.
pub(crate) fn serve(plan: Plan, planner: &mut dyn Planner, drains: bool, console: Console) -> Result<()> {
    let began = Instant::now();
    heed_signals(console.clone(), drains)?;
    let agent = Agent::start(plan, Mode { drains, shows_progress: drains, takes_orders: true }, console)?;
    let Some(Tally { events, files }) = agent.run(planner)? else { return Ok(()) };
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
    console: Console,
    started: Result<Flow>,
}

impl Agent {
    /// A full disk is waited for. What else fails a first start is likely to be a mistake.
    pub(crate) fn start(plan: Plan, mode: Mode, console: Console) -> Result<Self> {
        console.stop.notify(&console.bell.waker());
        match Flow::start(plan, mode, &console) {
            Err(error) if !error.downcast_ref().is_some_and(flumen_wal::Error::is_out_of_space) => Err(error),
            started => Ok(Self { mode, console, started }),
        }
    }

    /// Returns what a drain has delivered, or `None` after a stop.
    pub(crate) fn run(self, planner: &mut dyn Planner) -> Result<Option<Tally>> {
        let Self { mode, console, mut started } = self;
        let (mut tally, mut retry) = (Tally::default(), Retry::default());
        loop {
            match started.map(|flow| flow.run(planner, &mut tally, &mut retry)) {
                Ok(Ok(Outcome::Drained)) => return Ok(Some(tally)),
                Ok(Ok(Outcome::Stopped)) => break,
                Ok(Ok(Outcome::Failed(error))) | Err(error) => retry.failed("the agent", error),
                Ok(Err(error)) => return Err(error),
            }
            console.board.view().failure = retry.cause().map(str::to_owned);
            while let Some(until) = retry.resting_until().filter(|_| !console.stop.is_raised()) {
                console.bell.wait(until - Instant::now());
            }
            if console.stop.is_raised() {
                break;
            }
            // There is no flow to keep, and the new plan may be the cure.
            let plan = planner.propose().and_then(Result::ok).inspect(|_| planner.accept());
            started = Flow::start(plan.map_or_else(|| planner.plan(), Ok)?, mode, &console);
        }
        if mode.drains {
            bail!("the drain was stopped before its end");
        }
        tracing::info!("stopped");
        Ok(None)
    }
}

fn heed_signals(console: Console, drains: bool) -> Result<()> {
    let heeded = [SIGTERM, SIGINT].into_iter().chain((!drains).then_some(SIGHUP));
    let mut signals = Signals::new(heeded).context("cannot listen for signals")?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        signals.forever().take_while(|signal| *signal == SIGHUP).for_each(|_| console.bell.ring());
        console.stop.raise();
        std::thread::sleep(STOP_TIME);
        // On a thread of its own: standard error may be the very thing that is stuck.
        let warn = || {
            tracing::warn!("stopped without finishing; nothing is lost, and the next start takes up the rest")
        };
        drop(std::thread::Builder::new().spawn(warn));
        std::thread::sleep(Duration::from_millis(100));
        std::process::exit(drains.into());
    })?;
    Ok(())
}
