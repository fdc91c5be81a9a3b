//! What is durable, as readers and maintenance see it.

use std::collections::VecDeque;
use std::task::Waker;

use flumen_host::Instant;

use crate::cache::Cache;
use crate::checkpoint::Mark;
use crate::group::Group;
use crate::segment::Name;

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
    pub cache: Cache,
    /// Woken when there are events to claim.
    watchers: Vec<Waker>,
}

impl Synced {
    /// Takes in a group that has been synced. Returns whom to wake, once no lock is held.
    pub(crate) fn advance(&mut self, group: Group, low_water: u64) -> Vec<Waker> {
        let has_events = group.end_offset > self.mark.end_offset;
        let (name, position) = (group.segment.name(), group.end_position());
        self.mark = Mark { sequence: name.sequence, position, end_offset: group.end_offset };
        self.low_water = low_water;
        if !group.opens_segment() {
            self.segments.pop_back();
        }
        let latest_ms = Some(group.latest_ms);
        self.segments.push_back(Listed { name, bytes: position, latest_ms, written_at: Instant::now() });

        self.cache.insert(group, has_events);
        if has_events { self.take_watchers() } else { Vec::new() }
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
