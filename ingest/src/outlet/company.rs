//! Which channels a source had when it last sent.
//!
//! A channel that comes back after a time away has old positions. It is behind as if by a crash, but the
//! others have taken its share, unless every event goes to all.

use flumen_wal::{Change, LogId, Result};
use serde::{Deserialize, Serialize};

use super::Outlet;

#[derive(Serialize, Deserialize)]
struct Company {
    /// Rises with each change.
    edition: u64,
    logs: Vec<LogId>,
}

impl Outlet {
    fn company_key(&self) -> String {
        format!("channels/{}", self.source_name)
    }

    fn last_company(&self) -> Result<Option<Company>> {
        let stored =
            self.logs.iter().map(|log| log.inspect(|state| state.get::<Company>(&self.company_key())));
        Ok(stored.collect::<Result<Vec<_>>>()?.into_iter().flatten().max_by_key(|company| company.edition))
    }

    /// Whether each channel is to skip what it has missed.
    pub(super) fn skipping_channels(&self) -> Result<Vec<bool>> {
        let last = self.last_company()?.filter(|_| !self.routing.routes.replicates());
        Ok(self
            .logs
            .iter()
            .map(|log| last.as_ref().is_some_and(|last| !last.logs.contains(&log.id())))
            .collect())
    }

    /// Call it after every position has been resumed, and before one moves.
    pub(super) fn store_company(&self) -> Result<()> {
        let (last, logs) = (self.last_company()?, Vec::from_iter(self.logs.iter().map(|log| log.id())));
        let edition = last.map_or(0, |last| last.edition + u64::from(last.logs != logs));
        let change = [Change::put(self.company_key(), &Company { edition, logs })];
        self.logs.iter().try_for_each(|log| log.record(&change).map(drop))
    }
}
