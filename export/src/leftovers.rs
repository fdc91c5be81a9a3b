//! What a crash, or a stop during an outage, left unfinished in a channel's destinations.
//!
//! The log's state describes it in full, so it is settled even if its sink is no longer configured.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use flumen_wal::{Change, Log};

use crate::Channel;
use crate::rolling::{Attempt, Intent, publish};
use crate::sinks::file_roll::{Tail, require_folder};
use crate::store::{Root, Store};

pub(crate) struct Leftovers {
    tails: Vec<Tail>,
    stores: BTreeMap<Root, Unfinished>,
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
        Ok(Self { tails, stores })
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
        let stores = self.stores.iter_mut();
        let settled: Vec<_> = stores
            .map(|(root, unfinished)| unfinished.settle(&*root.store(channel.disk(), None), channel))
            .collect();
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
