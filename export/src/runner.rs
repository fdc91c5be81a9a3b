//! Runs the sinks of one channel, each on its own thread.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use flumen_component::{Printable, Retry, SinkMeter, Stop};
use flumen_host::Instant;
use flumen_host::thread;
use flumen_wal::{Bell, Consumer, Error, Log};

use crate::leftovers::Leftovers;
use crate::letters::{self, Graveyard};
use crate::{Channel, Health, Pace, Sink};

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
    /// The channel's bell, which either of the two rings too.
    fn bell(&self, channel: &Channel<'_>) -> Bell {
        self.drain.notify(&channel.waker());
        self.stop.notify(&channel.waker());
        channel.bell.clone()
    }

    fn has_come(&self, log: &Log) -> bool {
        self.stop.is_raised() || self.drain.is_raised() && log.backlog() == 0
    }

    /// Repeats `attempt` until it succeeds, or `gives_up`.
    fn persist(
        &self,
        channel: &mut Channel<'_>,
        gives_up: impl Fn() -> bool,
        mut attempt: impl FnMut(&mut Channel<'_>) -> Result<()>,
    ) {
        let (bell, mut retry) = (self.bell(channel), Retry::default());
        while let Err(error) = attempt(channel) {
            retry.failed_quietly(error);
            channel.report(retry.cause());
            while let Some(until) = retry.resting_until().filter(|_| !gives_up()) {
                bell.wait(until - Instant::now());
            }
            if gives_up() {
                return;
            }
        }
        channel.report(None);
    }
}

/// A sink of a channel.
pub struct NamedSink {
    /// Its name in the configuration.
    pub name: String,
    /// The sink.
    pub sink: Box<dyn Sink>,
    /// Where it counts.
    pub meter: Arc<SinkMeter>,
}

/// All that works on one channel's delivery.
pub struct Crew {
    /// They compete for the events.
    pub sinks: Vec<NamedSink>,
    /// Counts what is finished for earlier runs.
    pub recovery_meter: Arc<SinkMeter>,
    /// Takes their dead letters.
    pub graveyard: Arc<Graveyard>,
}

/// Delivers a channel's events until the `ending`.
///
/// It first takes up what earlier runs left unfinished, whichever sinks those had.
pub fn deliver(log: &Arc<Log>, crew: Crew, ending: &Ending) -> Result<()> {
    let graveyard = crew.graveyard;
    let mut channel = Channel::new(log, Health::RECOVERY, &graveyard, &crew.recovery_meter);
    let mut leftovers = Leftovers::adopt(log)?;
    crew.sinks.iter().for_each(|named| leftovers.learn(&*named.sink));
    let destinations: Vec<_> = crew.sinks.iter().map(|named| named.sink.destination()).collect();
    // Until this is done, it is not known which events are in files already.
    ending.persist(
        &mut channel,
        || ending.stop.is_raised(),
        |channel| leftovers.settle_tails(log, &destinations, channel),
    );
    if ending.stop.is_raised() {
        return Ok(());
    }

    let spawn = |named: NamedSink| {
        let (log, graveyard, theirs) = (Arc::clone(log), Arc::clone(&graveyard), ending.clone());
        thread::spawn(&format!("sink-{}", named.name.escape_debug()), move || {
            run_sink(&log, named, &graveyard, &theirs)
        })
        .inspect_err(|_| ending.stop.raise())
    };
    let threads: Vec<_> = crew.sinks.into_iter().map(spawn).collect();
    ending.persist(
        &mut channel,
        || ending.has_come(log),
        |channel| leftovers.settle_files(channel).and(letters::sweep(log)),
    );
    // Every sink is waited for, whichever have failed.
    let outcomes: Vec<_> =
        threads.into_iter().map(|thread| thread?.join().expect("its panic was caught")).collect();
    outcomes.into_iter().collect()
}

fn run_sink(
    log: &Log,
    NamedSink { name, sink, meter }: NamedSink,
    graveyard: &Graveyard,
    ending: &Ending,
) -> Result<()> {
    let (consumer, channel) = (log.consumer(), Channel::new(log, &name, graveyard, &meter));
    let runner = Runner { log, sink, cursor_moves: consumer.cursor_moves(), consumer, channel, ending };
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
    cursor_moves: u64,
    channel: Channel<'a>,
    ending: &'a Ending,
}

impl Runner<'_> {
    fn run(mut self) {
        let (bell, mut retry) = (self.ending.bell(&self.channel), Retry::default());
        let (mut busy_at, mut has_just_failed, meter) = (Instant::now(), false, self.channel.meter);
        while !self.ending.has_come(self.log) {
            let mut wake_at = retry.resting_until();
            if wake_at.is_none() {
                let delivered = meter.delivered.get();
                let turn = self.turn(retry.is_failing());
                has_just_failed = turn.is_err();
                match turn {
                    Ok(Turn::Busy) => busy_at = Instant::now(),
                    Ok(Turn::Idle(due)) => {
                        wake_at = Some(due.unwrap_or(Instant::now() + IDLE_TURN));
                        if self.sink.has_room() {
                            self.consumer.wake_when_ready(&bell.waker());
                        }
                    }
                    Err(error) => {
                        self.abandon();
                        (if error.is::<Error>() { &meter.read_failures } else { &meter.write_failures })
                            .add(1);
                        retry.failed_quietly(error);
                        self.channel.report(retry.cause());
                        continue;
                    }
                }
                if meter.delivered.get() > delivered || retry.is_failing() && self.log.backlog() == 0 {
                    retry = Retry::default();
                }
                self.channel.report(self.sink.trouble().or(retry.cause()));
            }
            if let Some(wake_at) = wake_at.filter(|_| !self.ending.has_come(self.log)) {
                if busy_at.elapsed() >= IDLE_TURN {
                    self.consumer.shrink();
                }
                let longest = if self.ending.drain.is_raised() { DRAINING_TURN } else { IDLE_TURN };
                bell.wait((wake_at - Instant::now()).min(longest));
            }
        }
        // It holds nothing, and tidying up would only wait for the same failure.
        if has_just_failed && self.log.backlog() > 0 {
            return;
        }
        if let Err(error) = self.let_go() {
            let (name, error) = (self.channel.sink_name(), Printable(format!("{error:#}")));
            tracing::warn!("sink {name} could not finish, which its next start will do: {error}");
        }
    }

    fn turn(&mut self, is_recovering: bool) -> Result<Turn> {
        let moves = self.consumer.cursor_moves();
        if mem::replace(&mut self.cursor_moves, moves) != moves {
            self.let_go()?;
        }
        if is_recovering {
            // What the failure left behind goes first, and finds out whether the far end is back.
            self.sink.tend(Pace::Busy, &mut self.channel)?;
        }
        // Read before claiming: once it is raised, an empty claim means that nothing is left.
        let (is_draining, meter) = (self.ending.drain.is_raised(), self.channel.meter);
        let claimed = if self.sink.has_room() { self.consumer.claim() } else { Ok(None) };
        match claimed {
            Ok(Some(events)) => {
                meter.batches.add(1);
                meter.taken.add(events.len());
                self.channel.held.insert(events.offsets());
                self.sink.write(events, &mut self.channel)?;
                self.sink.tend(Pace::Busy, &mut self.channel).map(|_| Turn::Busy)
            }
            Ok(None) => {
                meter.empty_batches.add(1);
                let pace = match self.log.undelivered() {
                    _ if is_draining => Pace::Flush(u64::MAX),
                    // The older half only. If an event there is stuck, rolling new files frees nothing.
                    span if self.log.fill() > FILLING => Pace::Flush(span.start.midpoint(span.end) + 1),
                    _ => Pace::Idle,
                };
                self.sink.tend(pace, &mut self.channel).map(Turn::Idle)
            }
            Err(Error::Damaged(damage)) => {
                meter.read_failures.add(1);
                tracing::error!("{damage}");
                Ok(Turn::Busy)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Finishes what is open, and gives the rest back.
    fn let_go(&mut self) -> Result<()> {
        let finished = self.sink.tend(Pace::Stop, &mut self.channel);
        self.abandon();
        finished.map(drop)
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
