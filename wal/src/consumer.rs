//! Hands each undelivered event to one of the consumers that compete for it.
//!
//! A claim lives in memory only. What is claimed and never recorded as delivered is claimed again
//! after the next opening.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use crate::commit::Commit;
use crate::delivery::Delivery;
use crate::folder::Folder;
use crate::sync::Mutex;
use crate::{Batch, Change, Damage, Error, Events, OffsetSet, Reader, Result, lock};

/// The undelivered offsets that no consumer holds.
pub(crate) struct Unclaimed {
    /// All that were not delivered or claimed,
    taken: Delivery,
    /// and these, which were given back.
    returned: OffsetSet,
    /// What is given back from before this offset has been skipped meanwhile.
    skipped_to: u64,
    /// The same for these, which have been dismissed.
    dismissed: OffsetSet,
    /// Consumers should not hold the events before this offset back.
    pub hurried_to: u64,
    /// How often the cursor has been moved.
    pub moves: u64,
    /// Held while damaged bytes are copied. Two consumers that meet them would use one name.
    copying: Arc<Mutex<()>>,
}

impl Unclaimed {
    pub(crate) fn new(delivery: &Delivery) -> Self {
        let (returned, dismissed, copying) = Default::default();
        Self { taken: delivery.clone(), returned, skipped_to: 0, dismissed, hurried_to: 0, moves: 0, copying }
    }

    pub(crate) fn dismiss(&mut self, offsets: &OffsetSet) {
        self.take(offsets);
        self.dismissed.merge(offsets);
        self.moves += 1;
    }

    pub(crate) fn skip(&mut self, end: u64) {
        self.returned.remove(..end);
        self.taken.add_span(0..end);
        (self.skipped_to, self.moves) = (self.skipped_to.max(end), self.moves + 1);
    }

    /// `delivered` are those from `start` on.
    pub(crate) fn rewind(&mut self, start: u64, delivered: &OffsetSet) {
        self.returned.merge(delivered);
        self.dismissed.remove(start..);
        (self.skipped_to, self.moves) = (self.skipped_to.min(start), self.moves + 1);
    }

    fn give_back(&mut self, offsets: &OffsetSet) {
        self.returned.merge(offsets);
        self.returned.remove(..self.skipped_to);
        self.returned.subtract(&self.dismissed);
    }

    pub(crate) fn first_run(&self) -> Range<u64> {
        let fresh = self.taken.first_hole();
        self.returned.runs().next().filter(|run| run.start < fresh.start).unwrap_or(fresh)
    }

    /// Takes the front of the first run, if that still begins within `offsets`.
    fn take_within(&mut self, offsets: Range<u64>) -> Option<Range<u64>> {
        let run = Some(self.first_run()).filter(|run| offsets.contains(&run.start))?;
        let taken = run.start..run.end.min(offsets.end);
        self.returned.remove(taken.clone());
        self.taken.add_span(taken.clone());
        Some(taken)
    }

    fn take(&mut self, offsets: &OffsetSet) {
        self.returned.subtract(offsets);
        self.taken.add(offsets);
    }
}

/// One worker's share of delivery. Finish a claim by recording [`Change::Deliver`], or give it
/// back with [`Consumer::release`].
pub struct Consumer {
    pub(crate) reader: Reader,
    pub(crate) folder: Folder,
    pub(crate) commit: Arc<Commit>,
    pub(crate) unclaimed: Arc<Mutex<Unclaimed>>,
}

impl Consumer {
    /// Claims the oldest unclaimed events, up to the end of their frame. `None` if there are none.
    ///
    /// Events that are damaged or missing are written off, as by [`Self::write_off`], and returned as
    /// [`Error::Damaged`], once. The next call goes on after them.
    pub fn claim(&mut self) -> Result<Option<Events<'_>>> {
        self.claim_some(|events| events.len())
    }

    /// Like [`Self::claim`], but takes only the first `count` of those events, and one at the least.
    pub fn claim_some(&mut self, count: impl Fn(Events<'_>) -> u64) -> Result<Option<Events<'_>>> {
        let claimed = loop {
            let start = lock(&self.unclaimed).first_run().start;
            self.reader.seek(start);
            // The read happens outside the lock, so another consumer may win these events.
            let damage = match self.reader.peek() {
                Ok(None) => return Ok(None),
                Ok(Some(end)) => {
                    let events = self.reader.read_before(end)?.expect("their frame is at hand");
                    let end = start + count(events).clamp(1, events.len());
                    match lock(&self.unclaimed).take_within(start..end) {
                        Some(claimed) => break claimed,
                        None => continue,
                    }
                }
                Err(Error::Damaged(damage)) => damage,
                Err(Error::Expired { wanted, oldest }) if wanted < oldest => {
                    Damage::gap(self.folder.dir.clone(), 0, wanted..oldest)
                }
                Err(error) => return Err(error),
            };
            // First, so that a failure leaves the events to be claimed again.
            self.keep_bytes(&damage)?;
            let Some(offsets) = lock(&self.unclaimed).take_within(start..damage.offsets.end) else {
                continue;
            };
            self.commit.append(&Batch::new(), &[Change::WriteOff(offsets.clone())])?;
            return Err(Error::Damaged(Damage { offsets, ..damage }));
        };
        lock(&self.commit.synced).cache.claimed_to = claimed.end;
        self.reader.seek(claimed.start);
        self.reader.read_before(claimed.end)
    }

    /// How many events there are from the oldest unclaimed one on. Some later ones may be claimed.
    pub fn waiting(&self) -> u64 {
        let end = lock(&self.commit.synced).mark.end_offset;
        end.saturating_sub(lock(&self.unclaimed).first_run().start)
    }

    /// Claims these offsets without reading them, as a worker does that is resuming its work.
    pub fn reserve(&self, offsets: &OffsetSet) {
        lock(&self.unclaimed).take(offsets);
    }

    /// Gives claimed offsets back, for any consumer to claim again.
    pub fn release(&self, offsets: &OffsetSet) {
        if !offsets.is_empty() {
            lock(&self.unclaimed).give_back(offsets);
            self.commit.wake_consumers();
        }
    }

    /// How often delivery has been rewound or skipped. When it changes, give back what is held.
    pub fn cursor_moves(&self) -> u64 {
        lock(&self.unclaimed).moves
    }

    /// Keeps a copy of damaged bytes in the log's `damaged` folder, and ends the wait for their events.
    pub fn write_off(&self, damage: &Damage) -> Result<()> {
        self.keep_bytes(damage)?;
        self.commit.append(&Batch::new(), &[Change::WriteOff(damage.offsets.clone())]).map(drop)
    }

    fn keep_bytes(&self, damage: &Damage) -> Result<()> {
        let copying = Arc::clone(&lock(&self.unclaimed).copying);
        let _copying = lock(&copying);
        match (!damage.bytes.is_empty()).then(|| self.folder.set_aside(&damage.path, damage.bytes.clone())) {
            // Waiting for room would keep delivery from making any.
            Some(Err(error)) if error.is_out_of_space() => {
                tracing::warn!("damaged bytes are not kept: {error}")
            }
            Some(Err(error)) => return Err(error),
            _ => {}
        }
        Ok(())
    }

    /// Wakes `waker` once, when there may be events to claim: at once, if there are some now.
    pub fn wake_when_ready(&self, waker: &Waker) {
        let mut synced = lock(&self.commit.synced);
        if lock(&self.unclaimed).first_run().start < synced.mark.end_offset {
            drop(synced);
            waker.wake_by_ref();
        } else {
            synced.watch(waker);
        }
    }

    /// Frees the buffers, for when the consumer will be idle.
    pub fn shrink(&mut self) {
        self.reader.shrink();
    }
}
