//! Gives a simulated agent its plans, and now and then edits its configuration.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flumen_host::{Instant, random};
use flumen_ingest::Routing;

use super::actors::Sender;
use super::life::Life;
use crate::agent::Planner;
use crate::plan::{Plan, PlannedSource};

/// A reload that follows another at once would leave the agent no time to work.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Operator {
    life: Arc<Life>,
    /// When the next reload may come, if any do.
    reload_at: Option<Instant>,
    /// A bit for each component, which stands for its keys.
    edition: u64,
    proposed: u64,
}

impl Operator {
    pub(super) fn new(life: Arc<Life>, reloads: bool) -> Self {
        Self { life, reload_at: reloads.then(|| Instant::now() + PAUSE), edition: 0, proposed: 0 }
    }

    fn plan_of(&self, edition: u64) -> Result<Plan> {
        let mut plan = self.life.scenario.plan(&self.life.tapped_disk())?;
        let channels = plan.channels.iter().map(|channel| channel.name.clone()).collect();
        let source = Box::new(Sender(Arc::clone(&self.life)));
        plan.sources.push(PlannedSource {
            routing: Routing::to_all(plan.channels.len()),
            name: "sender".into(),
            keys: Vec::new(),
            source,
            channels,
            after: None,
        });
        let channels = plan.channels.iter_mut().flat_map(|channel| {
            channel.sinks.iter_mut().map(|sink| &mut sink.keys).chain([&mut channel.keys])
        });
        for (bit, keys) in channels.chain(plan.sources.iter_mut().map(|source| &mut source.keys)).enumerate()
        {
            keys.push(("edition".into(), (edition >> bit & 1).to_string()));
        }
        Ok(plan)
    }
}

impl Planner for Operator {
    fn plan(&self) -> Result<Plan> {
        self.plan_of(self.edition)
    }

    fn propose(&mut self) -> Option<Result<Plan>> {
        *self.reload_at.as_mut().filter(|at| **at <= Instant::now() && !self.life.calm.is_raised())? =
            Instant::now() + PAUSE;
        self.proposed = self.edition ^ (random() & random());
        Some(self.plan_of(self.proposed))
    }

    fn accept(&mut self) {
        self.edition = self.proposed;
    }
}
