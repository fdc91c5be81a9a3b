//! What a crash, or a stop during an outage, left unfinished in a channel's destinations.
//!
//! The log's state describes it in full, so it is settled even if its sink is no longer configured.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use flumen_component::Printable;
use flumen_wal::{Change, Log};

use crate::rolling::{Attempt, Intent, publish};
use crate::sinks::file_roll::{Tail, require_folder};
use crate::store::{Root, Store};
use crate::{Channel, Sink};

/// How long a cluster that no sink names any more is tried, for files that no event depends on.
const PATIENCE_MS: i64 = 5 * 60 * 1000;

const FAILING_PREFIX: &str = "files/failing/";

pub(crate) struct Leftovers {
    tails: Vec<Tail>,
    stores: BTreeMap<Root, Unfinished>,
    /// The clusters of the sinks, as they are configured now.
    configured: Vec<(Root, Arc<dyn Store>)>,
}

#[derive(Default)]
struct Unfinished {
    intents: Vec<Intent>,
    attempts: Vec<Attempt>,
    /// Of a cluster that no sink names. Kept in the log, so that short runs add up.
    failing_since_ms: Option<i64>,
}

impl Leftovers {
    /// Reads them from the log, and claims the events that are in files already.
    pub(crate) fn adopt(log: &Log) -> Result<Self> {
        let (state, claims) = (log.state(), log.consumer());
        // After a reload it may hold an intent that the log has yet to sync, or never will.
        log.flush()?;
        let mut stores = BTreeMap::<Root, Unfinished>::new();
        for (_, intent) in state.under::<Intent>(Intent::PREFIX)? {
            claims.reserve(&intent.offsets);
            stores.entry(intent.root.clone()).or_default().intents.push(intent);
        }
        for (_, attempt) in state.under::<Attempt>(Attempt::PREFIX)? {
            stores.entry(attempt.root.clone()).or_default().attempts.push(attempt);
        }
        let failing: BTreeMap<_, i64> = state.under(FAILING_PREFIX)?.into_iter().collect();
        for (root, unfinished) in &mut stores {
            unfinished.failing_since_ms = failing.get(&failing_key(root)).copied();
        }
        let tails = state.under(Tail::PREFIX)?.into_iter().map(|(_, tail)| tail).collect();
        Ok(Self { tails, stores, configured: Vec::new() })
    }

    /// Learns another way to a cluster, for when the keytab or the files that were stored are gone.
    pub(crate) fn learn(&mut self, sink: &dyn Sink) {
        let destination = sink.blueprint().map(|blueprint| blueprint.destination);
        let cluster = destination.filter(|destination| destination.root != Root::Local);
        self.configured.extend(cluster.map(|destination| (destination.root, destination.store)));
    }

    /// Settles the files that were written under their final names. A folder that is absent is waited
    /// for, if it is still among the `destinations`.
    pub(crate) fn settle_tails(
        &mut self,
        log: &Log,
        destinations: &[String],
        channel: &mut Channel<'_>,
    ) -> Result<()> {
        while let Some(tail) = self.tails.last() {
            if destinations.iter().any(|destination| Path::new(destination) == tail.folder()) {
                require_folder(channel, tail.folder())?;
            }
            tail.settle(Some(log.consumer()), channel)?;
            self.tails.pop();
        }
        Ok(())
    }

    /// Renames the in-use files that were committed, and removes the others.
    pub(crate) fn settle_files(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        // Each store gets its turn, whichever others are down.
        let settle = |(root, unfinished): (&Root, &mut Unfinished)| {
            let same = self.configured.iter().find(|(other, _)| other == root);
            let first = same.map_or_else(|| root.store(channel.disk(), None), |(_, store)| Arc::clone(store));
            let others: Vec<_> = self
                .configured
                .iter()
                .filter(|(other, _)| other != root && is_same_cluster(root, other))
                .collect();
            let outcome = others.iter().fold(unfinished.settle(&*first, channel), |outcome, (_, store)| {
                outcome.or_else(|_| unfinished.settle(&**store, channel))
            });
            let is_forsaken = *root != Root::Local && same.is_none() && others.is_empty();
            match outcome {
                Err(cause) if is_forsaken && unfinished.intents.is_empty() => {
                    unfinished.lose_patience(root, cause, channel)?
                }
                outcome => outcome?,
            }
            match unfinished.failing_since_ms.take() {
                Some(_) => channel.record(&[Change::Delete(failing_key(root))]),
                None => Ok(()),
            }
        };
        let settled: Vec<_> = self.stores.iter_mut().map(settle).collect();
        settled.into_iter().collect()
    }
}

fn failing_key(root: &Root) -> String {
    format!("{FAILING_PREFIX}{root}")
}

fn is_same_cluster(one: &Root, other: &Root) -> bool {
    matches!((one, other), (Root::Hdfs(one), Root::Hdfs(other)) if one.is_same_as(other))
}

impl Unfinished {
    fn settle(&mut self, store: &dyn Store, channel: &mut Channel<'_>) -> Result<()> {
        let mut outcome = publish(&mut self.intents, store, channel);
        self.attempts.retain(|attempt| {
            let swept = attempt
                .sweep(store, &self.intents)
                .and_then(|()| channel.record(&[Change::Delete(attempt.key())]));
            swept.map_err(|error| outcome = Err(error)).is_err()
        });
        outcome
    }

    /// Forgets the attempts once they have failed for long enough. Their events are still in the log.
    fn lose_patience(&mut self, root: &Root, cause: anyhow::Error, channel: &Channel<'_>) -> Result<()> {
        let now = flumen_host::now_ms();
        if self.failing_since_ms.is_none() {
            channel.record(&[Change::put(failing_key(root), &now)])?;
        }
        if now - *self.failing_since_ms.get_or_insert(now) < PATIENCE_MS {
            return Err(cause);
        }
        let (changes, patterns): (Vec<_>, Vec<_>) =
            self.attempts.iter().map(|attempt| (Change::Delete(attempt.key()), attempt.pattern())).unzip();
        channel.record(&changes)?;
        self.attempts.clear();
        tracing::warn!(
            "{}",
            Printable(format_args!(
                "gave up on a cluster that is no longer configured ({cause:#}); no event is lost, and any \
                 files {} can be removed",
                patterns.join(" and ")
            ))
        );
        Ok(())
    }
}
