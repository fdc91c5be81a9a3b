//! The running parts of a flow, each of which can be stopped and started without the others.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flumen_component::{Printable, SinkMeter, SourceMeter, Stop};
use flumen_export::{Crew, Ending, Graveyard, Group, NamedSink, Origin};
use flumen_ingest::{LetterBox, Outlet, Refusal, Until};
use flumen_wal::{Bell, Log, Options};

use super::worker::Worker;
use crate::control::Desk;
use crate::monitor::{Shown, ShownLog};
use crate::plan::{Keys, PlannedChannel, PlannedSink, PlannedSource};

/// A channel whose log is open.
pub(super) struct OpenChannel {
    pub shown: Shown<ShownLog>,
    dir: PathBuf,
    keys: Keys,
    graveyard: Arc<Graveyard>,
    pub delivery: Option<Delivery>,
    was_full: bool,
    _desk: Option<Desk>,
}

impl OpenChannel {
    /// `share` is the number of channels, which together keep as much in memory as one would.
    pub(super) fn open(planned: &PlannedChannel, share: usize, takes_orders: bool) -> Result<Self> {
        let (name, options) = (&planned.name, &planned.channel.options);
        let options = Options { cache_bytes: options.cache_bytes / share, ..options.clone() };
        let log = Arc::new(Log::open(&planned.dir, options).with_context(|| format!("channel {name}"))?);
        let graveyard = Arc::new(Graveyard::new(planned.channel.dead_letter_bytes));
        let desk = takes_orders
            .then(|| Desk::open(name.clone(), Arc::clone(&log), Arc::clone(&graveyard)))
            .transpose()
            .unwrap_or_else(|error| {
                let harm = "status will take it for stopped, and cursor and dead-letters need it stopped";
                tracing::warn!(
                    "channel {}: cannot make the socket for commands, so {harm}: {error}",
                    Printable(name)
                );
                None
            });
        let (shown, dir, keys) =
            (Shown::now(name, ShownLog::new(log)), planned.dir.clone(), planned.keys.clone());
        Ok(Self { shown, dir, keys, graveyard, delivery: None, was_full: false, _desk: desk })
    }

    pub(super) fn name(&self) -> &String {
        &self.shown.name
    }

    pub(super) fn log(&self) -> &Arc<Log> {
        &self.shown.gauges.log
    }

    pub(super) fn is(&self, planned: &PlannedChannel) -> bool {
        (self.name(), &self.dir, &self.keys) == (&planned.name, &planned.dir, &planned.keys)
    }

    /// The way into its dead letters for the source of this name.
    pub(super) fn letter_box(&self, source: String) -> LetterBox {
        let (log, graveyard) = (Arc::clone(self.log()), Arc::clone(&self.graveyard));
        Box::new(move |batch, changes, refusals| {
            let refused = refusals.iter().map(|Refusal { step, reason, events }| {
                (Origin::Source { name: source.clone(), step: step.clone() }, reason.as_str(), events)
            });
            graveyard.submit_with(&log, batch, changes, refused)
        })
    }

    /// Says when it has become full, and when it has room again.
    pub(super) fn watch(&mut self) {
        let is_full = !self.log().has_room();
        match (std::mem::replace(&mut self.was_full, is_full), is_full, Printable(self.name())) {
            (false, true, name) => tracing::warn!(
                "channel {name} is at maxBytes, or its disk at minimumRequiredSpace: intake waits ({} events undelivered)",
                self.log().backlog()
            ),
            (true, false, name) => tracing::info!("channel {name} has room again"),
            _ => {}
        }
    }
}

/// The sinks of one channel. They stop and start together, since what one leaves unfinished is
/// taken up for all.
pub(super) struct Delivery {
    keys: Vec<Keys>,
    groups: Vec<(String, Group)>,
    pub sinks: Vec<Shown<Arc<SinkMeter>>>,
    pub recovery_meter: Arc<SinkMeter>,
    pub ending: Ending,
    pub worker: Worker,
}

impl Delivery {
    pub(super) fn start(planned: PlannedChannel, open: &OpenChannel, bell: &Bell) -> Result<Self> {
        let (mut keys, mut sinks, mut crew) = (Vec::new(), Vec::new(), Vec::new());
        for PlannedSink { name, keys: own_keys, sink, cap, .. } in planned.sinks {
            let meter = Arc::<SinkMeter>::default();
            keys.push(own_keys);
            sinks.push(Shown::now(&name, Arc::clone(&meter)));
            crew.push(NamedSink { name, sink, meter, cap });
        }
        let (ending, recovery_meter) = (Ending::default(), Arc::<SinkMeter>::default());
        let (log, graveyard) = (Arc::clone(open.log()), Arc::clone(&open.graveyard));
        let groups = planned.groups.iter().map(|(_, group)| group.clone()).collect();
        let crew = Crew { sinks: crew, groups, recovery_meter: Arc::clone(&recovery_meter), graveyard };
        let theirs = ending.clone();
        let worker = Worker::spawn(format!("channel {}", planned.name), bell, move || {
            flumen_export::deliver(&log, crew, &theirs)
        })?;
        Ok(Self { keys, groups: planned.groups, sinks, recovery_meter, ending, worker })
    }

    pub(super) fn is(&self, planned: &PlannedChannel) -> bool {
        let own = self.sinks.iter().map(|sink| &sink.name).zip(&self.keys);
        own.eq(planned.sinks.iter().map(|sink| (&sink.name, &sink.keys))) && self.groups == planned.groups
    }
}

pub(super) struct RunningSource {
    pub shown: Shown<Arc<SourceMeter>>,
    keys: Keys,
    pub origin: String,
    pub channels: Vec<String>,
    pub stop: Stop,
    pub worker: Worker,
}

impl RunningSource {
    /// Runs a source that has been started on `outlet`.
    pub(super) fn run(planned: PlannedSource, outlet: Outlet, until: Until, bell: &Bell) -> Result<Self> {
        let PlannedSource { name, keys, mut source, channels, .. } = planned;
        let (shown, origin, stop) =
            (Shown::now(&name, Arc::clone(outlet.meter())), source.origin(), outlet.stop().clone());
        let worker = Worker::spawn(format!("source {name}"), bell, move || {
            let (stop, bell) = (outlet.stop().clone(), Bell::default());
            stop.notify(&bell.waker());
            source.run(outlet, until)?;
            // One that has run out does not end the agent.
            while until == Until::Stopped && !stop.is_raised() {
                bell.wait(Duration::from_secs(3600));
            }
            Ok(())
        })?;
        Ok(Self { shown, keys, origin, channels, stop, worker })
    }

    pub(super) fn is(&self, planned: &PlannedSource) -> bool {
        (&self.shown.name, &self.keys) == (&planned.name, &planned.keys)
    }
}
