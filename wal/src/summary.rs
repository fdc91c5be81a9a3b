//! A log at a glance, from inside or outside the process that writes it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::disk::Disk;
use crate::folder::Folder;
use crate::offsets::join;
use crate::recovery::Survey;
use crate::times::SLACK_MS;
use crate::verify::GAPS_KEY;
use crate::{Damage, LogId, Reader, Result, State};

/// A log at one moment.
#[derive(Debug, Clone)]
pub struct Summary {
    /// Which log it is.
    pub id: LogId,
    /// The offsets that it keeps.
    pub offsets: Range<u64>,
    /// The number of undelivered events.
    pub backlog: u64,
    /// Its state.
    pub state: State,
    /// The offsets that damage is known to have cost. Only [`verify`](crate::verify()) looks for more.
    pub lost: Vec<Range<u64>>,
    /// The first offset and the size of each segment.
    sizes: Vec<(u64, u64)>,
}

impl Summary {
    /// Looks at the log in `dir` without changing it. Another process may be writing it.
    pub fn of(dir: &Path, disk: Arc<dyn Disk>) -> Result<Self> {
        let folder = Folder::new(disk, dir);
        let Survey { log, end_offset, state, segments, ending, .. } = Survey::of_existing(&folder)?;
        // It may have been packed or removed since.
        let measure = |name| folder.disk.stat(&folder.path(name)).map(|stat| stat.len);
        let sizes = segments
            .into_iter()
            .map(|name| (name.first_offset, measure(name).or_else(|_| measure(name.packed())).unwrap_or(0)));
        Ok(Self::new(log, state, end_offset, sizes.collect(), &ending.damage))
    }

    pub(crate) fn new(id: LogId, state: State, end: u64, sizes: Vec<(u64, u64)>, damage: &[Damage]) -> Self {
        let mut lost: Vec<_> = state.get(GAPS_KEY).ok().flatten().unwrap_or_default();
        lost.extend(state.lost.iter().chain(damage.iter().map(|damage| &damage.offsets)).cloned());
        join(&mut lost);
        let backlog = end.saturating_sub(state.delivery.count());
        Self { id, offsets: sizes[0].0.min(end)..end, backlog, state, lost, sizes }
    }

    /// The latest append time of any event that it has had, or 0.
    pub fn latest_ms(&self) -> i64 {
        self.state.times.peak_ms
    }

    /// The size of the segments.
    pub fn bytes(&self) -> u64 {
        self.sizes.iter().map(|(_, bytes)| bytes).sum()
    }

    /// The size of those that retention could remove.
    pub fn delivered_bytes(&self) -> u64 {
        let delivered = self.sizes.windows(2).take_while(|pair| pair[1].0 <= self.state.oldest_undelivered());
        delivered.take(self.sizes.len().saturating_sub(2)).map(|pair| pair[0].1).sum()
    }

    /// About what the events from `offset` on take on the disk, if those of a segment are alike.
    pub fn bytes_from(&self, offset: u64) -> u64 {
        let ends = self.sizes.iter().skip(1).map(|(first, _)| *first).chain([self.offsets.end]);
        let share = |(&(first, bytes), end): (&(u64, u64), u64)| {
            let later = u128::from(end.saturating_sub(offset.max(first)));
            (u128::from(bytes) * later / u128::from(end.saturating_sub(first).max(1))) as u64
        };
        self.sizes.iter().zip(ends).map(share).sum()
    }

    /// The earliest append time among the undelivered events, as far as two looks can tell. It moves `reader`.
    pub fn oldest_undelivered_ms(&self, reader: &mut Reader) -> Result<Option<i64>> {
        if self.backlog == 0 {
            return Ok(None);
        }
        let oldest = self.state.oldest_undelivered();
        let set_back = Some(self.state.times.orderly_from).filter(|offset| *offset > oldest);
        let times = [oldest].into_iter().chain(set_back).map(|offset| reader.time_from(offset));
        Ok(times.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }

    /// An offset from which on no event was appended before `time_ms`. It moves `reader`.
    pub fn end_of_events_before(&self, time_ms: i64, reader: &mut Reader) -> Result<u64> {
        reader.seek_time_from(self.state.times.orderly_from, time_ms.saturating_add(SLACK_MS))?;
        Ok(reader.offset().min(self.offsets.end))
    }
}
