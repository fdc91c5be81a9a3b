//! The loop of one sink: it claims when it may, and does the sink's waiting, retrying and reporting.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use flumen_component::{Printable, Retry};
use flumen_host::Instant;
use flumen_wal::{Consumer, Error, Events, Log};

use crate::group::{Seat, Verdict};
use crate::letters::Graveyard;
use crate::sinks::file_roll::require_folder;
use crate::store::Root;
use crate::{Cap, Channel, Ending, NamedSink, Pace, Sink};

/// Past this fill, sinks stop holding events back, so that intake need not stop for them.
const FILLING: f64 = 0.5;

/// How often an idle sink looks at the fill, and frees its buffers.
const IDLE_TURN: Duration = Duration::from_secs(1);

/// How often a sink that has run dry looks whether the others are done.
const DRAINING_TURN: Duration = Duration::from_millis(5);

/// A sink on trial that has had room for this long, and no event to show more with, is taken to work.
const QUIET_TRIAL: Duration = Duration::from_secs(2);

/// Once others have delivered all, a sink does not tidy up if it has just taken this long to fail.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

/// Runs a sink until the `ending`.
pub(crate) fn run_sink(
    log: &Log,
    NamedSink { name, sink, meter, cap }: NamedSink,
    seat: Seat,
    graveyard: &Graveyard,
    ending: &Ending,
) -> Result<()> {
    let (consumer, mut channel) = (log.consumer(), Channel::new(log, &name, graveyard, &meter));
    channel.bell = seat.bell.clone();
    let runner = Runner {
        log,
        sink,
        cursor_moves: consumer.cursor_moves(),
        consumer,
        channel,
        seat,
        cap,
        ending,
        retry: Retry::default(),
        failure_took: None,
        busy_at: Instant::now(),
        quiet_since: None,
    };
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
    seat: Seat,
    cap: Option<Cap>,
    ending: &'a Ending,
    retry: Retry,
    /// How long its last turn took, if that failed.
    failure_took: Option<Duration>,
    /// When it last took events.
    busy_at: Instant,
    /// Since when it has been on trial with room and no events.
    quiet_since: Option<Instant>,
}

enum Turn {
    Busy,
    /// With the time at which the sink next has something due.
    Idle(Option<Instant>),
}

impl Runner<'_> {
    fn run(mut self) {
        let bell = self.ending.bell(&self.channel);
        while !self.ending.has_come(self.log) {
            self.channel.report_role(self.seat.role());
            let turn = match self.resting_until() {
                Some(until) => Turn::Idle(Some(until)),
                None => self.attempt(),
            };
            if let Turn::Idle(due) = turn
                && !self.ending.has_come(self.log)
            {
                if self.busy_at.elapsed() >= IDLE_TURN {
                    self.consumer.shrink();
                }
                let longest = if self.ending.drain.is_raised() { DRAINING_TURN } else { IDLE_TURN };
                bell.wait(due.map_or(longest, |due| (due - Instant::now()).min(longest)));
            }
        }
        self.finish();
        self.channel.finish_reports();
    }

    fn resting_until(&self) -> Option<Instant> {
        let until = self.retry.cause().and_then(|_| self.seat.penalty_ends()).or(self.retry.resting_until());
        until.filter(|until| *until > Instant::now())
    }

    /// Takes a turn, and draws the conclusions about the sink's health.
    fn attempt(&mut self) -> Turn {
        let (meter, delivered) = (self.channel.meter, self.channel.meter.delivered.get());
        let began = Instant::now();
        let turn = match self.turn() {
            Ok(turn) => turn,
            Err(error) => {
                self.abandon();
                // A peer that fails now and then is not down, so the pauses do not grow.
                if meter.delivered.get() > delivered {
                    self.retry = Retry::default();
                }
                (if error.is::<Error>() { &meter.read_failures } else { &meter.write_failures }).add(1);
                return self.fail(error, false, began);
            }
        };
        self.failure_took = None;
        if let Some(trouble) = self.sink.trouble().filter(|_| !self.seat.limps()) {
            let trouble = anyhow!("{trouble}");
            // What it can deliver it does. The rest goes to the others.
            let cause = self.let_go().err().unwrap_or(trouble);
            return self.fail(cause, true, began);
        }
        let was_failing = self.retry.is_failing();
        let has_shown = meter.delivered.get() > delivered || was_failing && self.seems_well();
        if has_shown {
            (self.retry, self.quiet_since) = (Retry::default(), None);
        }
        if self.sink.trouble().is_none() {
            self.seat.works(has_shown);
        }
        self.channel.report(self.sink.trouble().or(self.retry.cause()));
        // It has asked for no events while its trial was open.
        if has_shown && was_failing { Turn::Busy } else { turn }
    }

    fn fail(&mut self, cause: anyhow::Error, is_troubled: bool, began: Instant) -> Turn {
        (self.failure_took, self.quiet_since) = (Some(began.elapsed()), None);
        self.retry.failed_quietly(cause);
        self.seat.failed(is_troubled);
        self.channel.report_role(self.seat.role());
        self.channel.report(self.retry.cause());
        Turn::Busy
    }

    /// Whether a sink that has failed can be taken to work, though it has had nothing to deliver since.
    fn seems_well(&mut self) -> bool {
        if !self.seat.has_peers {
            return self.log.backlog() == 0;
        }
        if !self.sink.has_room() || !self.channel.held.is_empty() || self.lacks_folder() {
            self.quiet_since = None;
            return false;
        }
        self.quiet_since.get_or_insert_with(Instant::now).elapsed() >= QUIET_TRIAL
    }

    /// Other sinks find their destination missing when they are tended, and `file_roll` only as it writes.
    fn lacks_folder(&self) -> bool {
        let destination = self.sink.destination();
        let is_local =
            self.sink.blueprint().is_some_and(|blueprint| blueprint.destination.root == Root::Local);
        is_local
            && destination.starts_with('/')
            && require_folder(&self.channel, Path::new(&destination)).is_err()
    }

    fn turn(&mut self) -> Result<Turn> {
        let moves = self.consumer.cursor_moves();
        if mem::replace(&mut self.cursor_moves, moves) != moves {
            self.let_go()?;
        }
        if self.retry.is_failing() {
            // What the failure left behind goes first, and finds out whether the far end is back.
            self.sink.tend(Pace::Busy, &mut self.channel)?;
        }
        // Read before asking: once it is raised, a dry channel means that nothing is left.
        let (is_draining, is_on_trial) = (self.ending.drain.is_raised(), self.seat.is_on_trial());
        let (had_room, capped_until) = (self.sink.has_room(), self.cap.and_then(|cap| cap.resting_until()));
        let is_ready = had_room && capped_until.is_none() && (!is_on_trial || self.channel.held.is_empty());
        let verdict = self.seat.ask(is_ready, &self.consumer);
        if let Some(Verdict::Take(share)) = verdict {
            return self.take(share.min(self.sink.appetite())).map(|()| Turn::Busy);
        }

        self.channel.meter.empty_batches.add(1);
        let gets_no_more = is_draining && (!had_room || self.consumer.waiting() == 0);
        let pace = match self.log.undelivered() {
            _ if gets_no_more || is_on_trial || verdict == Some(Verdict::StandBy) => Pace::Flush(u64::MAX),
            span if span.start < self.log.hurried_to() => Pace::Flush(self.log.hurried_to()),
            // The older half only. If an event there is stuck, rolling new files frees nothing.
            span if self.log.fill() > FILLING => Pace::Flush(span.start.midpoint(span.end) + 1),
            _ => Pace::Idle,
        };
        let due = self.sink.tend(pace, &mut self.channel)?;
        let ask_at = match verdict {
            None if !had_room && self.sink.has_room() => Some(Instant::now()),
            None => capped_until,
            Some(Verdict::Wait(until)) => Some(until),
            Some(Verdict::Dry) => {
                self.consumer.wake_when_ready(&self.channel.waker());
                None
            }
            Some(_) => None,
        };
        Ok(Turn::Idle(due.into_iter().chain(ask_at).min()))
    }

    /// Claims up to `share` events, and writes them.
    fn take(&mut self, share: u64) -> Result<()> {
        let (meter, cap) = (self.channel.meter, self.cap);
        let count = |events: Events<'_>| cap.map_or(share, |cap| cap.fitting(events).min(share));
        let events = match self.consumer.claim_some(count) {
            Ok(Some(events)) => events,
            // Another sink was quicker.
            Ok(None) => return Ok(()),
            Err(Error::Damaged(damage)) => {
                meter.read_failures.add(1);
                tracing::error!("{damage}");
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        self.seat.took(self.log.offsets().end == events.offsets().end);
        self.cap.iter_mut().for_each(|cap| cap.charge(events));
        meter.batches.add(1);
        meter.taken.add(events.len());
        self.channel.held.insert(events.offsets());
        self.sink.write(events, &mut self.channel)?;
        self.sink.tend(Pace::Busy, &mut self.channel)?;
        self.busy_at = Instant::now();
        Ok(())
    }

    fn finish(&mut self) {
        // It holds nothing, and tidying up would only wait for the same failure.
        if self
            .failure_took
            .is_some_and(|took| self.log.backlog() > 0 || self.seat.has_peers && took > SLOW_FAILURE)
        {
            return;
        }
        if let Err(error) = self.let_go() {
            let (name, error) = (self.channel.sink_name(), Printable(format!("{error:#}")));
            tracing::warn!("sink {name} could not finish, which its next start will do: {error}");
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
