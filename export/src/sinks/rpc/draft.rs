//! Gathers events into calls.

use std::io;
use std::ops::Range;

use flumen_wal::{Event, Events, Log};
use flumen_wire::rpc::{Caller, Dialect, Stamp};

/// zstd gains little above this, and both ends keep it in the processor's cache.
const NATIVE_BYTES: usize = 256 << 10;

/// Flume gets one call at a time, so each should be large.
const FLUME_BYTES: usize = 1 << 20;

/// Consecutive events of one series, encoded and not sent yet.
pub(super) struct Draft {
    pub caller: Caller,
    events: Vec<u8>,
    offsets: Range<u64>,
    /// `None` if damage has erased their epoch.
    series: Option<u128>,
    appended: Vec<(u32, i64)>,
}

/// Events of one series that have the same offset are the same event, sent for the same reason.
pub(super) fn series_of(events: Events<'_>, log: &Log) -> Option<u128> {
    let name = format!("{} {} {}", log.id(), events.epoch(), log.inspect(|state| state.generation()));
    (events.epoch() != 0).then(|| xxhash_rust::xxh3::xxh3_128(name.as_bytes()))
}

impl Draft {
    pub(super) fn new(dialect: Dialect) -> io::Result<Self> {
        Ok(Self {
            caller: Caller::new(dialect)?,
            events: Vec::new(),
            offsets: 0..0,
            series: None,
            appended: Vec::new(),
        })
    }

    pub(super) fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }

    pub(super) fn len(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    pub(super) fn bytes(&self) -> usize {
        self.events.len()
    }

    /// Adds as many of `events` as fit, with `max_count` in all, and returns the rest. An empty draft takes
    /// one at the least.
    pub(super) fn add<'a>(&mut self, events: Events<'a>, series: Option<u128>, max_count: u64) -> Events<'a> {
        let (first, is_native) = (events.offsets().start, self.caller.dialect() == Dialect::Native);
        if self.offsets.is_empty() {
            (self.offsets, self.series) = (first..first, series);
        } else if (self.offsets.end, self.series) != (first, series) {
            return events;
        }
        let max_bytes = if is_native { NATIVE_BYTES } else { FLUME_BYTES };
        let put_headers = |event: Event<'_>, out: &mut Vec<u8>| {
            self.caller.put_headers(event.headers().count(), event.headers(), out);
        };
        let mut shared = Vec::new();
        events
            .iter()
            .take(events.share_all_headers().into())
            .for_each(|event| put_headers(event, &mut shared));

        for event in events.within(first..self.offsets.start.saturating_add(max_count)).iter() {
            let before = self.events.len();
            match &shared[..] {
                [] => put_headers(event, &mut self.events),
                shared => self.events.extend_from_slice(shared),
            }
            self.caller.put_body(event.body(), &mut self.events);
            if self.events.len() > max_bytes && !self.offsets.is_empty() {
                self.events.truncate(before);
                break;
            }
            self.offsets.end += 1;
        }
        if self.offsets.end > first {
            self.appended.push(((self.offsets.end - first) as u32, events.time_ms()));
        }
        events.within(self.offsets.end..u64::MAX)
    }

    /// Makes the call, and is empty again. All events before `settled` are recorded as delivered.
    pub(super) fn seal(&mut self, settled: u64) -> io::Result<Vec<u8>> {
        let (Range { start: first, end }, appended) = (self.offsets(), std::mem::take(&mut self.appended));
        let stamp = self.series.map(|series| Stamp { series, first, settled, appended });
        let call = self.caller.call((end - first) as usize, &self.events, stamp.as_ref());
        self.clear();
        call
    }

    pub(super) fn clear(&mut self) {
        self.offsets = 0..0;
        self.appended.clear();
        self.events.clear();
        self.events.shrink_to(2 * FLUME_BYTES);
    }
}
