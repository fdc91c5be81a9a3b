//! Runs the sinks of one channel, each on its own thread.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use flumen_component::{Printable, Retry, Stop};
use flumen_host::Instant;
use flumen_host::thread;
use flumen_wal::{Bell, Consumer, Error, Log};

use crate::leftovers::Leftovers;
use crate::{Channel, Pace, Sink, Tally};

/// Past this fill, sinks stop holding events back, so that intake need not stop for them.
const FILLING: f64 = 0.5;

/// How often an idle sink looks at the fill, and frees its buffers.
const IDLE_TURN: Duration = Duration::from_secs(1);

/// How often a sink that has run dry looks whether the others are done.
const DRAINING_TURN: Duration = Duration::from_millis(5);

/// The two ways in which delivery ends.
#[derive(Debug, Clone, Default)]
pub struct Ending {
    /// No more events will come: end once all are delivered.
    pub drain: Stop,
    /// Finish what is open, and end.
    pub stop: Stop,
}

impl Ending {
    fn bell(&self) -> Bell {
        let bell = Bell::default();
        self.drain.notify(&bell.waker());
        self.stop.notify(&bell.waker());
        bell
    }

    fn has_come(&self, log: &Log) -> bool {
        self.stop.is_raised() || self.drain.is_raised() && log.backlog() == 0
    }

    /// Repeats `attempt` until it succeeds, or `gives_up`.
    fn persist(&self, subject: &str, gives_up: impl Fn() -> bool, mut attempt: impl FnMut() -> Result<()>) {
        let (bell, mut retry) = (self.bell(), Retry::default());
        while let Err(error) = attempt() {
            retry.failed(subject, error);
            while let Some(until) = retry.resting_until().filter(|_| !gives_up()) {
                bell.wait(until - Instant::now());
            }
            if gives_up() {
                return;
            }
        }
        retry.succeeded(subject);
    }
}

/// Delivers a channel's events through its sinks, which compete for them, until the `ending`.
///
/// It first takes up what earlier runs left unfinished, whichever sinks those had.
pub fn deliver(log: &Arc<Log>, sinks: Vec<(String, Box<dyn Sink>)>, ending: &Ending) -> Result<Tally> {
    let subject = format!("recovery of {}", log.dir().display());
    let mut channel = Channel::new(log, &subject);
    let mut leftovers = Leftovers::adopt(log)?;
    let destinations: Vec<_> = sinks.iter().map(|(_, sink)| sink.destination()).collect();
    // Until this is done, it is not known which events are in files already.
    ending.persist(
        &subject,
        || ending.stop.is_raised(),
        || leftovers.settle_tails(log, &destinations, &mut channel),
    );
    if ending.stop.is_raised() {
        return Ok(channel.tally);
    }

    let spawn = |(name, sink): (String, Box<dyn Sink>)| {
        let (log, theirs, thread_name) =
            (Arc::clone(log), ending.clone(), format!("sink-{}", name.escape_debug()));
        thread::spawn(&thread_name, move || run_sink(&log, &name, sink, &theirs))
            .inspect_err(|_| ending.stop.raise())
    };
    let threads: Vec<_> = sinks.into_iter().map(spawn).collect();
    ending.persist(&subject, || ending.has_come(log), || leftovers.settle_files(&mut channel));
    // Every sink is waited for, whichever have failed.
    let tallies: Vec<_> =
        threads.into_iter().map(|thread| thread?.join().expect("its panic was caught")).collect();
    tallies.into_iter().chain([Ok(channel.tally)]).sum()
}

fn run_sink(log: &Log, name: &str, sink: Box<dyn Sink>, ending: &Ending) -> Result<Tally> {
    let runner = Runner { log, sink, consumer: log.consumer(), channel: Channel::new(log, name), ending };
    // A sink that panics must not leave the agent running without it.
    panic::catch_unwind(AssertUnwindSafe(|| runner.run())).map_err(|_| {
        ending.stop.raise();
        anyhow!("sink {name} panicked")
    })
}

struct Runner<'a> {
    log: &'a Log,
    sink: Box<dyn Sink>,
    consumer: Consumer,
    channel: Channel<'a>,
    ending: &'a Ending,
}

impl Runner<'_> {
    fn run(mut self) -> Tally {
        let (bell, mut retry) = (self.ending.bell(), Retry::default());
        let subject = format!("sink {}", self.channel.sink_name());
        let mut busy_at = Instant::now();
        while !self.ending.has_come(self.log) {
            let mut wake_at = retry.resting_until();
            if wake_at.is_none() {
                let delivered = self.channel.tally.events;
                match self.turn(retry.is_failing()) {
                    Ok(Turn::Busy) => busy_at = Instant::now(),
                    Ok(Turn::Idle(due)) => {
                        wake_at = Some(due.unwrap_or(Instant::now() + IDLE_TURN));
                        if self.sink.has_room() {
                            self.consumer.wake_when_ready(&bell.waker());
                        }
                    }
                    Err(error) => {
                        self.abandon();
                        retry.failed(
                            &subject,
                            format_args!("{error:#} ({} events wait in the log)", self.log.backlog()),
                        );
                        continue;
                    }
                }
                if self.channel.tally.events > delivered {
                    retry.succeeded(&subject);
                }
            }
            if let Some(wake_at) = wake_at.filter(|_| !self.ending.has_come(self.log)) {
                if busy_at.elapsed() >= IDLE_TURN {
                    self.consumer.shrink();
                }
                let longest = if self.ending.drain.is_raised() { DRAINING_TURN } else { IDLE_TURN };
                bell.wait((wake_at - Instant::now()).min(longest));
            }
        }
        if let Err(error) = self.sink.tend(Pace::Stop, &mut self.channel) {
            let error = Printable(format!("{error:#}"));
            tracing::warn!("{subject} could not finish, which the next start will do: {error}");
        }
        self.abandon();
        self.channel.tally
    }

    fn turn(&mut self, is_recovering: bool) -> Result<Turn> {
        if is_recovering {
            // What the failure left behind goes first, and finds out whether the far end is back.
            self.sink.tend(Pace::Busy, &mut self.channel)?;
        }
        // Read before claiming: once it is raised, an empty claim means that nothing is left.
        let is_draining = self.ending.drain.is_raised();
        let claimed = if self.sink.has_room() { self.consumer.claim() } else { Ok(None) };
        match claimed {
            Ok(Some(events)) => {
                self.channel.held.insert(events.offsets());
                self.sink.write(events, &mut self.channel)?;
                self.sink.tend(Pace::Busy, &mut self.channel).map(|_| Turn::Busy)
            }
            Ok(None) => {
                let pace = match self.log.undelivered() {
                    _ if is_draining => Pace::Flush(u64::MAX),
                    // The older half only. If an event there is stuck, rolling new files frees nothing.
                    span if self.log.fill() > FILLING => Pace::Flush(span.start.midpoint(span.end) + 1),
                    _ => Pace::Idle,
                };
                self.sink.tend(pace, &mut self.channel).map(Turn::Idle)
            }
            Err(Error::Damaged(damage)) => {
                tracing::error!("{damage}");
                Ok(Turn::Busy)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn abandon(&mut self) {
        self.sink.abandon();
        let held = mem::take(&mut self.channel.held);
        self.channel.give_back(&held);
    }
}

enum Turn {
    Busy,
    /// With the time at which the sink next has something due.
    Idle(Option<Instant>),
}
