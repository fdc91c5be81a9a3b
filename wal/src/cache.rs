//! Synced groups that consumers have yet to claim, and the buffers of those that they have.
//!
//! Direct I/O leaves nothing in the page cache. Without this, delivery would read every byte back
//! from the disk, and take a third of its bandwidth.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::disk::AlignedBuf;
use crate::group::Group;

/// Buffers kept for the next groups: fresh memory is slow to touch.
const SPARE_BUFFERS: usize = 2;
const MAX_SPARE_BYTES: usize = 8 << 20;

/// Of groups without events in a row. A sink that works off a backlog writes nothing else.
const MAX_EVENTLESS_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Cache {
    /// 0 until the log has a consumer.
    pub limit: usize,
    /// Consumers have claimed their way up to here.
    pub claimed_to: u64,
    groups: VecDeque<Arc<Group>>,
    bytes: usize,
    /// Of the groups since the last that had events.
    eventless_bytes: usize,
    /// The end of the last group that was pushed out.
    evicted_to: u64,
    spares: Vec<AlignedBuf>,
}

impl Cache {
    pub(crate) fn insert(&mut self, mut group: Group, has_events: bool) {
        self.eventless_bytes = if has_events { 0 } else { self.eventless_bytes + group.bytes.len() };
        if self.eventless_bytes > MAX_EVENTLESS_BYTES {
            return self.keep_spare(group.bytes);
        }
        // One that will stay a while must not hold on to a buffer that it hardly fills.
        if (self.is_strained() || !has_events) && group.bytes.capacity() > 2 * group.bytes.len().max(8 << 10)
        {
            let roomy = std::mem::take(&mut group.bytes);
            group.bytes.extend(&roomy);
            self.keep_spare(roomy);
        }
        self.bytes += group.bytes.capacity();
        self.groups.push_back(Arc::new(group));
        self.evict(self.limit);
    }

    /// Whether the consumers are about to fall out of the cache, or have.
    pub(crate) fn is_strained(&self) -> bool {
        self.limit > 0 && (self.bytes > self.limit / 2 || self.claimed_to < self.evicted_to)
    }

    fn evict(&mut self, limit: usize) {
        // A claimed group without events is still on the way to the events after it.
        while let Some(group) =
            self.groups.pop_front_if(|group| self.bytes > limit || group.end_offset < self.claimed_to)
        {
            self.bytes -= group.bytes.capacity();
            self.evicted_to = group.end_offset;
            if let Some(group) = Arc::into_inner(group) {
                self.keep_spare(group.bytes);
            }
        }
    }

    /// Keeps the largest.
    fn keep_spare(&mut self, buffer: AlignedBuf) {
        if buffer.capacity() <= MAX_SPARE_BYTES {
            self.spares.push(buffer);
            self.spares.sort_by_key(AlignedBuf::capacity);
            self.spares.drain(..self.spares.len().saturating_sub(SPARE_BUFFERS));
        }
    }

    pub(crate) fn spare_buffer(&mut self) -> AlignedBuf {
        self.spares.pop().unwrap_or_default()
    }

    /// Gives the memory back, for when the log is idle.
    pub(crate) fn clear(&mut self) {
        self.evict(0);
        self.spares.clear();
    }

    /// The group that holds the frame at `position`.
    pub(crate) fn get(&self, sequence: u64, position: u64) -> Option<Arc<Group>> {
        let place = |group: &Group| (group.segment.sequence, group.end_position());
        let group =
            self.groups.get(self.groups.partition_point(|group| place(group) <= (sequence, position)))?;
        (group.segment.sequence == sequence && group.start_position <= position).then(|| Arc::clone(group))
    }
}
