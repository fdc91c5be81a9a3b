//! What an agent notes in each log about itself, so that the log alone can tell.

use anyhow::Result;
use flumen_wal::{Change, Log, Options, State};
use serde::{Deserialize, Serialize};

const KEY: &str = "agent/roster";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// Names, with origins and destinations.
    pub sources: Vec<(String, String)>,
    pub sinks: Vec<(String, String)>,
    pub max_bytes: Option<u64>,
    pub min_free_bytes: Option<u64>,
    pub zone: String,
    /// Why the last reload did not happen.
    pub refused_reload: Option<String>,
    /// Until when its sources were reading, if it has stopped in order.
    pub ran_until_ms: Option<i64>,
}

impl Roster {
    pub(crate) fn of(state: &State) -> Result<Self> {
        Ok(state.get(KEY)?.unwrap_or_default())
    }

    /// Changes the log's roster, without waiting for the sync.
    pub(crate) fn edit(log: &Log, edit: impl FnOnce(&mut Self)) -> Result<()> {
        let before = log.inspect(Self::of)?;
        let mut roster = before.clone();
        edit(&mut roster);
        if roster != before {
            drop(log.record(&[Change::put(KEY, &roster)])?);
        }
        Ok(())
    }

    pub(super) fn limits(&self) -> Options {
        Options { max_bytes: self.max_bytes, min_free_bytes: self.min_free_bytes, ..Options::default() }
    }
}
