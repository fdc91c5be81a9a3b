//! An agent's logs, sources and sinks, from opening to closing.
//!
//! Starting, reloading and undoing a reload are one operation: [`Flow::adopt`] stops what a plan does
//! not have as it is, and starts what is missing then. Each part resumes from its log as it would
//! after a restart, so that needs no care of its own for the events in between.

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use flumen_component::{Printable, Retry, Stop};
use flumen_host::Instant;
use flumen_ingest::{Outlet, Routing, Until};

use super::parts::{Delivery, OpenChannel, RunningSource};
use super::{Console, Mode, Planner, Tally, storage};
use crate::monitor::View;
use crate::plan::{Plan, PlannedChannel, PlannedSource};
use crate::progress::Progress;
use crate::status::Roster;

/// How often the logs are looked at.
const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// The same while a drain has sources whose turn has not come.
const TURN_PERIOD: Duration = Duration::from_millis(10);

/// When a log is to be left, what has just come in gets this long to be delivered. The rest waits in it.
const LAST_DELIVERIES: Duration = Duration::from_secs(1);

pub(super) enum Outcome {
    Drained,
    Stopped,
    /// It is to be started anew.
    Failed(Error),
}

pub(super) struct Flow {
    console: Console,
    mode: Mode,
    began_ms: i64,
    progress: Progress,
    channels: Vec<OpenChannel>,
    sources: Vec<RunningSource>,
    /// In a drain, those that wait for all the others to end, and for a channel to be empty.
    latecomers: Vec<(PlannedSource, Outlet)>,
    /// The channels whose events come round again, and are counted only then.
    relays: Vec<String>,
    /// By the sinks that have ended.
    delivered: Tally,
    /// Of the parts that have ended.
    failures: Vec<Error>,
}

impl Flow {
    pub(super) fn start(plan: Plan, mode: Mode, console: &Console) -> Result<Self> {
        let (channels, sources, latecomers, relays, delivered, failures) = Default::default();
        let (began_ms, progress) = (flumen_host::now_ms(), Progress::new(mode.shows_progress));
        let mut flow = Self {
            console: console.clone(),
            mode,
            began_ms,
            progress,
            channels,
            sources,
            latecomers,
            relays,
            delivered,
            failures,
        };
        tracing::info!("{}", plan.heading());
        flow.adopt(plan).map(|_| flow)
    }

    /// Returns whether that changed anything. After an error, some of the plan is missing.
    fn adopt(&mut self, mut plan: Plan) -> Result<bool> {
        plan.sources.retain(|planned| !(self.mode.drains && planned.source.is_endless()));
        let has_stopped = self.stop_all_but(&plan);
        self.relays = plan.sources.iter().filter_map(|planned| planned.after.clone()).collect();
        let started = self.start_rest(plan);
        self.show();
        Ok(started? || has_stopped)
    }

    fn stop_all_but(&mut self, plan: &Plan) -> bool {
        let planned = |open: &OpenChannel| plan.channels.iter().find(|planned| open.is(planned));
        let is_left =
            |open: &OpenChannel| plan.channels.iter().all(|planned| planned.dir != open.log().dir());
        let is_changed = |open: &OpenChannel| {
            planned(open).zip(open.delivery.as_ref()).is_none_or(|(planned, delivery)| !delivery.is(planned))
        };
        // A sink can take long to stop, and intake need not wait for that.
        let mut has_stopped = self.stop_deliveries(|open| is_changed(open) && !is_left(open));

        let kept: Vec<_> = self.channels.iter().filter_map(planned).map(|planned| &planned.name).collect();
        has_stopped |= self.stop_sources(|running| {
            !plan.sources.iter().any(|planned| running.is(planned))
                || running.channels.iter().any(|name| !kept.contains(&name))
        });
        self.drain(is_left, true);
        let closed: Vec<_> = self.channels.extract_if(.., |open| planned(open).is_none()).collect();
        self.show();
        for open in closed.iter().filter(|open| is_left(open) && open.log().backlog() > 0) {
            let (dir, backlog) = (open.log().dir().display(), open.log().backlog());
            tracing::warn!(
                "{}",
                Printable(format_args!(
                    "{backlog} undelivered events stay in {dir}, which no channel has now"
                ))
            );
        }
        has_stopped || !closed.is_empty()
    }

    fn start_rest(&mut self, mut plan: Plan) -> Result<bool> {
        let known = self.channels.len();
        for planned in &plan.channels {
            if !self.channels.iter().any(|open| open.is(planned)) {
                self.channels.push(OpenChannel::open(planned, plan.channels.len(), self.mode.takes_orders)?);
            }
        }
        // Every source starts before any runs, so that a start which fails has taken nothing.
        plan.sources.retain(|planned| !self.sources.iter().any(|running| running.is(planned)));
        let outlets =
            plan.sources.iter_mut().map(|planned| self.start_source(planned)).collect::<Result<Vec<_>>>()?;
        plan.sources.iter().for_each(|planned| tracing::info!("{planned}"));
        let opened: Vec<_> = self.channels[known..].iter().map(|open| Arc::clone(open.log())).collect();
        for planned in &plan.channels {
            let open = self.channel(&planned.name);
            if opened.iter().any(|log| Arc::ptr_eq(log, open.log())) {
                tracing::info!("{planned}");
            }
            planned
                .sinks
                .iter()
                .filter(|_| open.delivery.is_none())
                .for_each(|sink| tracing::info!("{sink}"));
            Roster::edit(open.log(), |roster| *roster = self.roster(&plan, planned))?;
        }
        storage::report(&plan, &opened);

        let (mut has_started, bell) = (!opened.is_empty() || !outlets.is_empty(), &self.console.bell);
        for planned in plan.channels.into_iter().filter(|planned| !planned.sinks.is_empty()) {
            if let Some(open) =
                self.channels.iter_mut().find(|open| open.is(&planned) && open.delivery.is_none())
            {
                open.delivery = Some(Delivery::start(planned, open, bell)?);
                has_started = true;
            }
        }
        let until = if self.mode.drains { Until::PresentEnd } else { Until::Stopped };
        for (planned, outlet) in plan.sources.into_iter().zip(outlets) {
            match self.mode.drains && planned.after.is_some() {
                true => self.latecomers.push((planned, outlet)),
                false => self.sources.push(RunningSource::run(planned, outlet, until, bell)?),
            }
        }
        let view = &mut self.console.board.view();
        (view.agent, view.failure) = (plan.agent, None);
        Ok(has_started)
    }

    fn channel(&self, name: &String) -> &OpenChannel {
        self.channels.iter().find(|open| open.name() == name).expect("the plan's channels are open")
    }

    fn start_source(&self, planned: &mut PlannedSource) -> Result<Outlet> {
        let logs = planned.channels.iter().map(|name| Arc::clone(self.channel(name).log())).collect();
        let all = self.channels.iter().map(|open| open.log().id()).collect();
        let routing = std::mem::replace(&mut planned.routing, Routing::to_all(0));
        let mut outlet = Outlet::new(planned.name.clone(), logs, all, Stop::default())
            .routed(routing, |keeper| {
                self.channel(&planned.channels[keeper]).letter_box(planned.name.clone())
            });
        outlet.note_stall(None)?;
        planned.source.start(&mut outlet).with_context(|| format!("source {}", planned.name))?;
        Ok(outlet)
    }

    /// `plan` has only the sources that are not running yet.
    fn roster(&self, plan: &Plan, planned: &PlannedChannel) -> Roster {
        let running = self.sources.iter().filter(|running| running.channels.contains(&planned.name));
        let running = running.map(|running| (running.shown.name.clone(), running.origin.clone()));
        let starting =
            plan.sources_of(&planned.name).map(|planned| (planned.name.clone(), planned.source.origin()));
        let sinks = planned.sinks.iter().map(|planned| (planned.name.clone(), planned.sink.destination()));
        let without_secrets = |(name, place)| (name, Printable(place).to_string());
        Roster {
            sources: running.chain(starting).map(without_secrets).collect(),
            sinks: sinks.map(without_secrets).collect(),
            zone: plan.zone.to_string(),
            refused_reload: None,
            ran_until_ms: None,
            max_bytes: planned.channel.options.max_bytes,
            min_free_bytes: planned.channel.options.min_free_bytes,
        }
    }

    fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.channels.iter().filter_map(|open| open.delivery.as_ref())
    }

    fn show(&self) {
        let View { sources, channels, sinks, .. } = &mut *self.console.board.view();
        *sources = self.sources.iter().map(|running| running.shown.clone()).collect();
        *channels = self.channels.iter().map(|open| open.shown.clone()).collect();
        *sinks = self.deliveries().flat_map(|delivery| delivery.sinks.clone()).collect();
    }

    /// Returns whether there were any.
    fn stop_sources(&mut self, which: impl Fn(&RunningSource) -> bool) -> bool {
        let stopped: Vec<_> = self.sources.extract_if(.., |running| which(running)).collect();
        stopped.iter().for_each(|running| running.stop.raise());
        let has_any = !stopped.is_empty();
        // One that was waiting for room has not failed.
        let is_failure = |error: &Error| !matches!(error.downcast_ref(), Some(flumen_wal::Error::Full));
        self.failures
            .extend(stopped.into_iter().filter_map(|running| running.worker.join().err()).filter(is_failure));
        has_any
    }

    /// Returns whether there were any.
    fn stop_deliveries(&mut self, which: impl Fn(&OpenChannel) -> bool) -> bool {
        let stopped: Vec<_> = self
            .channels
            .iter_mut()
            .filter(|open| which(open))
            .filter_map(|open| Some((open.delivery.take()?, self.relays.contains(open.name()))))
            .collect();
        stopped.iter().for_each(|(delivery, _)| delivery.ending.stop.raise());
        let has_any = !stopped.is_empty();
        for (Delivery { sinks, recovery_meter, worker, .. }, is_relay) in stopped {
            self.failures.extend(worker.join().err());
            sinks
                .iter()
                .filter(|_| !is_relay)
                .map(|sink| &sink.gauges)
                .chain([&recovery_meter])
                .for_each(|meter| self.delivered.add(meter));
        }
        has_any
    }

    /// Stops deliveries once they have delivered all or, if this `is_brief` or a stop comes, after a moment.
    fn drain(&mut self, which: impl Fn(&OpenChannel) -> bool, is_brief: bool) {
        let mut give_up_at = None;
        loop {
            let draining: Vec<_> = self
                .channels
                .iter()
                .filter(|open| which(open))
                .filter_map(|open| open.delivery.as_ref())
                .collect();
            draining.iter().for_each(|delivery| delivery.ending.drain.raise());
            let has_panicked = draining.iter().any(|delivery| delivery.ending.stop.is_raised());
            if draining.iter().all(|delivery| delivery.worker.is_done()) || has_panicked || self.is_broken() {
                break;
            }
            if is_brief || self.console.stop.is_raised() {
                give_up_at.get_or_insert(Instant::now() + LAST_DELIVERIES);
            }
            match give_up_at.map_or(WATCH_PERIOD, |give_up_at| give_up_at - Instant::now()) {
                Duration::ZERO => break,
                left => self.watch(left),
            }
        }
        self.stop_deliveries(which);
    }

    fn watch(&mut self, time: Duration) {
        self.console.bell.wait(time);
        self.channels.iter_mut().for_each(OpenChannel::watch);
        let waiting: u64 = self.channels.iter().map(|open| open.log().backlog()).sum();
        self.progress.show(format_args!("draining: {waiting} events to deliver"));
    }

    fn is_broken(&self) -> bool {
        self.channels.iter().any(|open| open.log().check().is_err())
    }

    /// Runs to an outcome, and adds what was delivered to `tally`.
    pub(super) fn run(
        mut self,
        planner: &mut dyn Planner,
        tally: &mut Tally,
        retry: &mut Retry,
    ) -> Result<Outcome> {
        let served = self.serve(planner, retry);
        // A drain reads only as far as its files went when it began.
        let ran_until_ms = Some(if self.mode.drains { self.began_ms } else { flumen_host::now_ms() });
        self.stop_sources(|_| true);
        self.drain(|_| true, !self.mode.drains);
        *tally += self.delivered;
        let flushed = self.channels.iter().try_for_each(|open| {
            Roster::edit(open.log(), |roster| roster.ran_until_ms = ran_until_ms)?;
            Ok(open.log().flush()?)
        });
        match (flushed.and(served), self.failures.drain(..).next()) {
            (Err(error), _) => Ok(Outcome::Failed(error)),
            // Of a log that a reload has closed since.
            (_, Some(error)) if matches!(error.downcast_ref(), Some(flumen_wal::Error::Failed(_))) => {
                Ok(Outcome::Failed(error))
            }
            (Ok(()), Some(error)) => Err(error),
            (Ok(()), None) if self.console.stop.is_raised() => Ok(Outcome::Stopped),
            (Ok(()), None) => Ok(Outcome::Drained),
        }
    }

    /// Returns when the sources are done or have to stop.
    fn serve(&mut self, planner: &mut dyn Planner, retry: &mut Retry) -> Result<()> {
        let began = Instant::now();
        while !(self.console.stop.is_raised()
            || self.is_broken()
            || !self.failures.is_empty()
            || self.deliveries().any(|delivery| delivery.worker.is_done()))
        {
            let mut sources = self.sources.iter().map(|running| running.worker.is_done());
            let is_over = if self.mode.drains { sources.all(identity) } else { sources.any(identity) };
            if is_over && self.latecomers.is_empty() {
                break;
            }
            if is_over && self.relays.iter().all(|name| self.channel(name).log().backlog() == 0) {
                for (planned, outlet) in std::mem::take(&mut self.latecomers) {
                    self.sources.push(RunningSource::run(
                        planned,
                        outlet,
                        Until::PresentEnd,
                        &self.console.bell,
                    )?);
                }
            }
            let is_dead_end =
                |open: &&OpenChannel| self.mode.drains && open.delivery.is_none() && !open.log().has_room();
            if let Some(open) = self.channels.iter().find(is_dead_end) {
                self.failures.push(anyhow!("channel {} is full, and no sink takes from it", open.name()));
                break;
            }
            if let Some(proposal) = planner.propose() {
                self.console.board.view().is_reloading = true;
                let reloaded = self.reload(proposal, planner);
                self.console.board.view().is_reloading = false;
                reloaded?;
                continue;
            }
            self.watch(if is_over { TURN_PERIOD } else { WATCH_PERIOD });
            if began.elapsed() > 2 * WATCH_PERIOD {
                retry.succeeded("the agent");
            }
        }
        Ok(())
    }

    /// Fails only if the old plan cannot be had back either.
    fn reload(&mut self, proposal: Result<Plan>, planner: &mut dyn Planner) -> Result<()> {
        tracing::info!("reloading");
        let error = match proposal.map(|plan| self.adopt(plan)) {
            Ok(Ok(has_changed)) => {
                planner.accept();
                tracing::info!("reloaded{}", if has_changed { "" } else { ", and nothing has changed" });
                return Ok(());
            }
            Ok(Err(error)) => self.adopt(planner.plan()?).map(|_| error)?,
            Err(error) => error,
        };
        let why = Printable(format_args!("{error:#}")).to_string();
        self.channels.iter().try_for_each(|open| {
            Roster::edit(open.log(), |roster| roster.refused_reload = Some(why.clone()))
        })?;
        tracing::error!("not reloaded, and the old flow goes on: {why}");
        Ok(())
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.stop_sources(|_| true);
        self.stop_deliveries(|_| true);
        let channels = std::mem::take(&mut self.channels);
        self.show();
        drop(channels);
    }
}
