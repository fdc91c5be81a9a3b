//! Where a rolling writer keeps its account: in the log for a sink, and in the folders for an export.

use anyhow::Result;
use flumen_component::SinkMeter;
use flumen_wal::{Damage, OffsetSet, Reader};

use super::{Attempt, Intent};
use crate::store::Store;

/// The steps are those of a [commit](super::commit).
pub(crate) trait Ledger {
    /// Step 1, durably.
    fn announce(&mut self, attempts: &[&Attempt]) -> Result<()>;
    /// Forgets attempts that have left no file in use.
    fn dismiss(&mut self, attempts: &[Attempt]) -> Result<()>;
    /// Whether synced files should be committed now, and not wait for more.
    fn is_ready(&self) -> bool;
    /// Step 3, durably.
    fn intend(&mut self, files: &[Intent], store: &dyn Store) -> Result<()>;
    /// Steps 4 and 5. Intents that could not be carried out stay in the list, and the error says why.
    fn publish(&mut self, intents: &mut Vec<Intent>, store: &dyn Store) -> Result<()>;

    /// Takes events out of `offsets` whose path can never be written.
    fn refuse(&mut self, offsets: &mut OffsetSet, reason: &str) -> Result<()>;
    /// Gives up on events that can no longer be read.
    fn write_off(&mut self, damage: &Damage) -> Result<()>;
    fn reader(&self) -> Result<Reader>;
    fn meter(&self) -> &SinkMeter;
}
