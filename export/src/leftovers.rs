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
use crate::store::s3::Uploads;
use crate::store::{Root, Store, concerns_one_path};
use crate::{Channel, Sink};

/// How long a cluster that no sink names any more is tried, for files that no event depends on.
const PATIENCE_MS: i64 = 5 * 60 * 1000;

const FAILING_PREFIX: &str = "files/failing/";
const SWEPT_PREFIX: &str = "files/swept/";

pub(crate) struct Leftovers {
    tails: Vec<Tail>,
    stores: BTreeMap<Root, Unfinished>,
    /// The clusters of the sinks, as they are configured now.
    configured: Vec<(Root, Arc<dyn Store>)>,
}

#[derive(Default)]
struct Unfinished {
    intents: Vec<Intent>,
    /// Those of the intents, on S3.
    uploads: Uploads,
    /// Each with the time of its first sweep, if that has not been the last.
    attempts: Vec<(Attempt, Option<i64>)>,
    /// The store as the log describes it, if no sink has it.
    own_store: Option<Arc<dyn Store>>,
    /// Of a cluster that no sink names. Kept in the log, so that short runs add up.
    failing_since_ms: Option<i64>,
}

impl Leftovers {
    /// Reads them from the log, and claims the events that are in files already.
    pub(crate) fn adopt(log: &Log) -> Result<Self> {
        let (state, claims) = (log.state(), log.consumer());
        // After a reload it may hold an intent that the log has yet to sync, or never will.
        log.flush()?;
        #[expect(clippy::mutable_key_type, reason = "a bucket is compared by its address alone")]
        let mut stores = BTreeMap::<Root, Unfinished>::new();
        let mut uploads: BTreeMap<_, Uploads> = state.under(Intent::UPLOADS_PREFIX)?.into_iter().collect();
        for (_, intent) in state.under::<Intent>(Intent::PREFIX)? {
            claims.reserve(&intent.offsets);
            let unfinished = stores.entry(intent.root.clone()).or_default();
            unfinished.uploads.extend(uploads.remove(&intent.uploads_key()).unwrap_or_default());
            unfinished.intents.push(intent);
        }
        let swept: BTreeMap<_, i64> = state.under(SWEPT_PREFIX)?.into_iter().collect();
        for (_, attempt) in state.under::<Attempt>(Attempt::PREFIX)? {
            let swept_ms = swept.get(&swept_key(&attempt)).copied();
            stores.entry(attempt.root.clone()).or_default().attempts.push((attempt, swept_ms));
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
            let (same, others): (Vec<_>, Vec<_>) = (self.configured.iter())
                .filter(|(other, _)| is_same_cluster(root, other))
                .partition(|(other, _)| other == root);
            let is_forsaken = *root != Root::Local && same.is_empty() && others.is_empty();
            let own = same.is_empty().then(|| {
                Arc::clone(unfinished.own_store.get_or_insert_with(|| root.store(channel.disk(), None)))
            });
            // Sinks on one bucket can have different keys.
            let same = same.into_iter().take(if root.is_s3() { usize::MAX } else { 1 });
            let mut stores = own.iter().chain(same.chain(others).map(|(_, store)| store));
            let mut settle = |store: &Arc<dyn Store>| unfinished.settle(&**store, is_forsaken, channel);
            let first = settle(stores.next().expect("it has its own, or a sink's"));
            let outcome = stores.fold(first, |outcome, store| outcome.or_else(|_| settle(store)));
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

fn swept_key(attempt: &Attempt) -> String {
    format!("{SWEPT_PREFIX}{}", attempt.pattern())
}

fn dismissal((attempt, swept_ms): &(Attempt, Option<i64>)) -> Vec<Change> {
    [attempt.key()].into_iter().chain(swept_ms.map(|_| swept_key(attempt))).map(Change::Delete).collect()
}

fn is_same_cluster(one: &Root, other: &Root) -> bool {
    match (one, other) {
        (Root::Hdfs(one), Root::Hdfs(other)) => one == other || one.is_same_as(other),
        (Root::S3(one), Root::S3(other)) => one.is_same_as(other),
        _ => false,
    }
}

impl Unfinished {
    fn settle(&mut self, store: &dyn Store, is_forsaken: bool, channel: &mut Channel<'_>) -> Result<()> {
        if let Some(s3) = store.as_s3() {
            self.uploads.iter().for_each(|(path, parts)| s3.adopt(path, parts));
        }
        let mut outcome = publish(&mut self.intents, store, channel);
        if self.intents.is_empty() {
            self.uploads.clear();
        }
        // S3 may begin an upload for a killed process after the sweep. So a later start sweeps again.
        let lateness_ms =
            store.as_s3().filter(|_| !is_forsaken).map(|s3| s3.call_timeout().as_millis() as i64);
        let mut is_down = false;
        self.attempts.retain(|entry @ (attempt, swept_ms)| {
            if is_down {
                return true;
            }
            let now = flumen_host::now_ms();
            let changes = match (lateness_ms, swept_ms) {
                (Some(_), None) => vec![Change::put(swept_key(attempt), &now)],
                (Some(lateness), Some(swept)) if (0..lateness).contains(&(now - swept)) => Vec::new(),
                _ => dismissal(entry),
            };
            let swept =
                if is_forsaken && swept_ms.is_some() { Ok(()) } else { attempt.sweep(store, &self.intents) };
            let swept = swept.and_then(|()| channel.record(&changes));
            is_down = attempt.root.is_s3() && swept.as_ref().is_err_and(|error| !concerns_one_path(error));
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
        let patterns: Vec<_> = self.attempts.iter().map(|(attempt, _)| attempt.pattern()).collect();
        channel.record(&Vec::from_iter(self.attempts.iter().flat_map(dismissal)))?;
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
