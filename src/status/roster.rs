//! What an agent notes in each log about the flow around it, so that the log alone can tell.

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
}

impl Roster {
    pub(super) fn of(state: &State) -> Result<Self> {
        Ok(state.get(KEY)?.unwrap_or_default())
    }

    pub(crate) fn store(&self, log: &Log) -> Result<()> {
        if log.inspect(Self::of)? != *self {
            drop(log.record(&[Change::put(KEY, self)])?);
        }
        Ok(())
    }

    pub(super) fn limits(&self) -> Options {
        Options { max_bytes: self.max_bytes, min_free_bytes: self.min_free_bytes, ..Options::default() }
    }
}
