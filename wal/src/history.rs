//! What a log can tell of its past, beside its events.

use flumen_host::now_ms;
use serde::de::DeserializeOwned;

use crate::frame::{self, Kind};
use crate::packed::Unpacked;
use crate::scanner::Scanner;
use crate::segment::Name;
use crate::walk::walk;
use crate::{Change, Error, Reader, Result, recovery, state};

impl Reader {
    /// The oldest offset that is kept and, if retention has removed any, the latest time among those.
    pub fn retained(&self) -> Result<(u64, Option<i64>)> {
        let look = || {
            let segments = self.folder.segments()?;
            let oldest = *segments.first().ok_or_else(|| Error::NotALog(self.folder.dir.clone()))?;
            if oldest.first_offset == 0 {
                return Ok((0, None));
            }
            // An event from a clock that had leapt ahead must not make all later times look removed.
            let snapshot = recovery::snapshot(&self.folder, self.log, oldest)?;
            let latest_ms =
                snapshot.map_or_else(now_ms, |(taken_ms, state)| taken_ms.min(state.times.peak_ms));
            Ok((oldest.first_offset, Some(latest_ms)))
        };
        // The oldest segment may be packed or removed under us.
        let mut attempts = std::iter::repeat_with(look).take(8);
        attempts.find(|found| !found.as_ref().is_err_and(Error::is_not_found)).unwrap_or_else(look)
    }

    /// The notes on `topic` that were made once the event at `offset` was stored, and some earlier
    /// ones, a segment's at a time. Those in damaged or expired frames are left out.
    pub fn notes<T: DeserializeOwned>(
        &self,
        topic: &str,
        offset: u64,
    ) -> Result<impl Iterator<Item = Result<Vec<T>>>> {
        let segments = self.folder.segments()?;
        let holder = segments.partition_point(|name| name.first_offset <= offset).saturating_sub(1);
        let values = segments.into_iter().skip(holder).map(move |name| self.notes_in(name, topic));
        Ok(values.map(move |values| values?.iter().map(|value| state::decode(topic, value)).collect()))
    }

    fn notes_in(&self, name: Name, topic: &str) -> Result<Vec<Vec<u8>>> {
        let (mut values, mut unpacked) = (Vec::new(), Unpacked::default());
        let Some(mut scanner) = Scanner::open_either(&self.folder, self.log, name)? else {
            return Ok(values);
        };
        walk(&mut scanner, name.first_offset, 0, |label, payload| {
            let visited = unpacked.visit(label, payload, |label, payload| {
                let changes = if label.kind == Kind::Batch { frame::changes(payload)? } else { Vec::new() };
                values.extend(changes.into_iter().filter_map(|change| match change {
                    Change::Note(noted, value) if noted == topic => Some(value),
                    _ => None,
                }));
                Some(())
            });
            Ok(visited.is_some())
        })?;
        Ok(values)
    }
}
