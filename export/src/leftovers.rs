//! What a crash, or a stop during an outage, left unfinished in a channel's destinations.
//!
//! The log's state describes it in full, so it is settled even if its sink is no longer configured.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use flumen_wal::{Change, Log};

use crate::rolling::{Attempt, Intent, publish};
use crate::sinks::file_roll::{Tail, require_folder};
use crate::store::{Root, Store};
use crate::{Channel, Sink};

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
            let others = self
                .configured
                .iter()
                .filter(|(other, _)| other != root && other.to_string() == root.to_string());
            others.fold(unfinished.settle(&*first, channel), |outcome, (_, store)| {
                outcome.or_else(|_| unfinished.settle(&**store, channel))
            })
        };
        let settled: Vec<_> = self.stores.iter_mut().map(settle).collect();
        settled.into_iter().collect()
    }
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
}
