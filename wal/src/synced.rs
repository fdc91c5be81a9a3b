//! What is durable, as readers and maintenance see it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use crate::checkpoint::Mark;
use crate::disk::AlignedBuf;
use crate::group::Group;
use crate::segment::Name;

/// Buffers kept for the next groups: fresh memory is slow to touch.
const SPARE_BUFFERS: usize = 2;
const MAX_SPARE_BYTES: usize = 8 << 20;

/// A segment, as maintenance knows it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Listed {
    pub name: Name,
    pub bytes: u64,
    /// The latest append time of its events, once known.
    pub latest_ms: Option<i64>,
    pub written_at: Instant,
}

#[derive(Default)]
pub(crate) struct Synced {
    pub mark: Mark,
    /// Every offset below this is durably delivered.
    pub low_water: u64,
    /// Oldest first. The last is the active one.
    pub segments: VecDeque<Listed>,
    /// Consumers have claimed their way up to here.
    pub claimed_to: u64,
    /// Direct I/O leaves nothing in the page cache, so consumers that keep up read from here.
    cache: VecDeque<Arc<Group>>,
    cached_bytes: usize,
    spares: Vec<AlignedBuf>,
    /// Woken when there are events to claim.
    watchers: Vec<Waker>,
}

impl Synced {
    /// Takes in a group that has been synced. Returns whom to wake, once no lock is held.
    pub(crate) fn advance(&mut self, group: Group, low_water: u64, cache_limit: usize) -> Vec<Waker> {
        let has_events = group.end_offset > self.mark.end_offset;
        let (name, position) = (group.segment.name(), group.end_position());
        self.mark = Mark { sequence: name.sequence, position, end_offset: group.end_offset };
        self.low_water = low_water;
        if !group.opens_segment() {
            self.segments.pop_back();
        }
        let latest_ms = Some(group.latest_ms);
        self.segments.push_back(Listed { name, bytes: position, latest_ms, written_at: Instant::now() });

        self.cached_bytes += group.bytes.capacity();
        self.cache.push_back(Arc::new(group));
        self.evict(cache_limit);
        if has_events { self.take_watchers() } else { Vec::new() }
    }

    fn evict(&mut self, cache_limit: usize) {
        // A claimed group without events is still on the way to the events after it.
        while let Some(group) = self
            .cache
            .pop_front_if(|group| self.cached_bytes > cache_limit || group.end_offset < self.claimed_to)
        {
            self.cached_bytes -= group.bytes.capacity();
            let is_wanted = self.spares.len() < SPARE_BUFFERS && group.bytes.capacity() <= MAX_SPARE_BYTES;
            self.spares.extend(Arc::into_inner(group).filter(|_| is_wanted).map(|group| group.bytes));
        }
    }

    /// Gives the memory back, for when the log is idle.
    pub(crate) fn drop_cache(&mut self) {
        self.evict(0);
        self.spares.clear();
    }

    pub(crate) fn spare_buffer(&mut self) -> AlignedBuf {
        self.spares.pop().unwrap_or_default()
    }

    /// The cached group that holds the frame at `position`.
    pub(crate) fn cached(&self, sequence: u64, position: u64) -> Option<Arc<Group>> {
        let place = |group: &Group| (group.segment.sequence, group.end_position());
        let group =
            self.cache.get(self.cache.partition_point(|group| place(group) <= (sequence, position)))?;
        (group.segment.sequence == sequence && group.start_position <= position).then(|| Arc::clone(group))
    }

    pub(crate) fn watch(&mut self, waker: &Waker) {
        if !self.watchers.iter().any(|watcher| watcher.will_wake(waker)) {
            self.watchers.push(waker.clone());
        }
    }

    pub(crate) fn take_watchers(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.watchers)
    }

    /// The offset after the last event of the segment at `index`.
    pub(crate) fn end_offset_of(&self, index: usize) -> u64 {
        self.segments.get(index + 1).map_or(self.mark.end_offset, |next| next.name.first_offset)
    }

    /// The size of all segments, and of those that hold nothing undelivered.
    pub(crate) fn used_and_retained_bytes(&self) -> (u64, u64) {
        let sizes = self.segments.iter().enumerate();
        sizes.fold((0, 0), |(used, retained), (index, segment)| {
            let is_delivered = self.end_offset_of(index) <= self.low_water;
            (used + segment.bytes, retained + if is_delivered { segment.bytes } else { 0 })
        })
    }
}
