//! Runs the sinks of one channel, each on its own thread.

use std::sync::Arc;

use anyhow::Result;
use flumen_component::{Retry, SinkMeter, Stop};
use flumen_host::Instant;
use flumen_host::thread;
use flumen_wal::{Bell, Log};

use crate::group::Seat;
use crate::leftovers::Leftovers;
use crate::letters::{self, Graveyard};
use crate::runner::run_sink;
use crate::{Cap, Channel, Group, Health, Policy, Role, Sink};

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
    pub(crate) fn bell(&self, channel: &Channel<'_>) -> Bell {
        self.drain.notify(&channel.waker());
        self.stop.notify(&channel.waker());
        channel.bell.clone()
    }

    pub(crate) fn has_come(&self, log: &Log) -> bool {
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
    /// How fast it may take events.
    pub cap: Option<Cap>,
}

/// All that works on one channel's delivery.
pub struct Crew {
    /// They compete for the events, except within a group.
    pub sinks: Vec<NamedSink>,
    /// No sink is in two.
    pub groups: Vec<Group>,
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
    // Until this is done, it is not known which events are in files already. A group is there to go on
    // without a folder, so its file is cut back once it can be reached.
    let has_stand_ins = crew.groups.iter().any(|group| group.sinks.len() > 1);
    channel.report_role(if has_stand_ins { Role::Relieved } else { Role::Active });
    ending.persist(
        &mut channel,
        || ending.stop.is_raised() || has_stand_ins,
        |channel| leftovers.settle_tails(log, &destinations, channel),
    );
    if ending.stop.is_raised() {
        return Ok(());
    }

    let spawn = |(named, seat): (NamedSink, Seat)| {
        let (log, graveyard, theirs) = (Arc::clone(log), Arc::clone(&graveyard), ending.clone());
        thread::spawn(&format!("sink-{}", named.name.escape_debug()), move || {
            run_sink(&log, named, seat, &graveyard, &theirs)
        })
        .inspect_err(|_| ending.stop.raise())
    };
    let threads: Vec<_> = seat(crew.sinks, &crew.groups).into_iter().map(spawn).collect();
    ending.persist(
        &mut channel,
        || ending.has_come(log),
        |channel| {
            let tails = leftovers.settle_tails(log, &destinations, channel);
            tails.and(leftovers.settle_files(channel)).and(letters::sweep(log))
        },
    );
    // Every sink is waited for, whichever have failed.
    let outcomes: Vec<_> =
        threads.into_iter().map(|thread| thread?.join().expect("its panic was caught")).collect();
    outcomes.into_iter().collect()
}

/// Gives each sink its place. Those that no group names compete in one of their own.
fn seat(mut sinks: Vec<NamedSink>, groups: &[Group]) -> Vec<(NamedSink, Seat)> {
    let mut tables = Vec::new();
    for group in groups.iter().filter(|group| group.policy != Policy::Compete) {
        let take = |name: &String| sinks.extract_if(.., |named| named.name == *name).next();
        tables.push((group.policy, group.sinks.iter().filter_map(take).collect()));
    }
    tables.push((Policy::Compete, sinks));
    let seat_all = |(policy, sinks): (Policy, Vec<NamedSink>)| {
        let seats = Seat::all(policy, sinks.len());
        sinks.into_iter().zip(seats)
    };
    tables.into_iter().flat_map(seat_all).collect()
}
