//! Why a source cannot read, noted in its logs so that `status` can tell.

use flumen_wal::{Change, Result, State};

use super::Outlet;

fn key(source_name: &str) -> String {
    format!("stall/{source_name}")
}

/// Why this source was stalled when it last ran, if it was.
pub fn source_stall(source_name: &str, state: &State) -> Result<Option<String>> {
    state.get(&key(source_name))
}

impl Outlet {
    /// Notes that the source is stalled, or with `None` that it works. An outage keeps its first cause.
    pub fn note_stall(&self, cause: Option<&str>) -> Result<()> {
        let key = key(&self.source_name);
        for log in &self.logs {
            match (log.inspect(|state| state.get::<String>(&key))?, cause) {
                (None, Some(cause)) => drop(log.record(&[Change::put(&key, &cause)])?),
                (Some(_), None) => drop(log.record(&[Change::Delete(key.clone())])?),
                _ => {}
            }
        }
        Ok(())
    }
}
