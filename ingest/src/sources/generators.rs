//! The sources that make their events up: `seq` and Flume's `StressSource`.

use std::time::Duration;

use anyhow::Result;
use flumen_component::{Ignored, Kind, settings};
use flumen_host::Instant;
use flumen_wal::Batch;

use crate::lines::{CHUNK_BYTES, MaxLine};
use crate::outlet::FULL_LOG_POLL;
use crate::{Outlet, Source, Until};

/// They pause at a backlog of about this size. With a slow sink they would fill the disk in a minute.
const MAX_BACKLOG_BYTES: u64 = 1 << 30;

/// A paced source sends this many batches a second.
const BATCHES_PER_SECOND: u64 = 100;

settings! {
    struct Sequence {
        /// It ends after this many, over all its runs. Unset: never.
        total: Option<u64> = "totalEvents",
    }
}

settings! {
    struct Stress {
        /// The size of each body, whose bytes are all 0x7F.
        size: usize = "size" or "500",
        /// Each run ends after this many events. -1: never.
        max_total: i64 = "maxTotalEvents" or "-1",
        /// The same, since none is refused.
        max_successful: i64 = "maxSuccessfulEvents" or "-1",
        /// 0: as many as the channels take.
        per_second: u64 = "maxEventsPerSecond" or "0",
    }
}

const IGNORED: &[Ignored] = &[
    Ignored::batch_sizes(&["batchSize"]),
    Ignored {
        keys: &["backoffSleepIncrement", "maxBackoffSleep"],
        reason: "it goes on as soon as there is room",
    },
];

pub(crate) const SEQUENCE: Kind<Box<dyn Source>> = Kind {
    names: &["seq", "org.apache.flume.source.SequenceGeneratorSource"],
    about: "Counts from 0, and after a restart from where it was. It pauses at a backlog of about 1 GiB.",
    keys: Sequence::KEYS,
    ignored: IGNORED,
    build: |section, _| Some(Box::new(Sequence::read(section)?)),
};

pub(crate) const STRESS: Kind<Box<dyn Source>> = Kind {
    names: &["stress", "org.apache.flume.source.StressSource"],
    about: "Makes a load for tests. It pauses at a backlog of about 1 GiB.",
    keys: Stress::KEYS,
    ignored: IGNORED,
    build: |section, _| match Stress::read(section)? {
        Stress { size, .. } if size > MaxLine::DEFAULT.0 => {
            section.refuse("size", "may be 16 MiB at the most")
        }
        stress => Some(Box::new(stress)),
    },
};

/// Returns how many events of this size to send next, or 0 if the source should end.
fn wait_to_send(outlet: &Outlet, event_bytes: usize) -> u64 {
    let max_backlog = MAX_BACKLOG_BYTES / event_bytes as u64;
    while outlet.logs().iter().all(|log| log.backlog() >= max_backlog) && outlet.rest(FULL_LOG_POLL) {}
    if outlet.wait_for_room() { CHUNK_BYTES.div_ceil(event_bytes) as u64 } else { 0 }
}

impl Source for Sequence {
    fn origin(&self) -> String {
        "a counter".into()
    }

    fn is_endless(&self) -> bool {
        self.total.is_none()
    }

    fn run(&mut self, mut outlet: Outlet, _: Until) -> Result<()> {
        let (key, total) = (format!("seq/{}", outlet.source_name()), self.total.unwrap_or(u64::MAX));
        let (mut next, mut digits) = (outlet.position(&key, 0)?, itoa::Buffer::new());
        while let count @ 1.. = wait_to_send(&outlet, 12).min(total.saturating_sub(next)) {
            let (end, mut batch) =
                ((next + count).min(outlet.next_stop(&key, next).unwrap_or(total)), Batch::new());
            (next..end).for_each(|number| batch.push(digits.format(number).as_bytes()));
            outlet.send_to(&batch, &key, &end)?;
            next = end;
        }
        Ok(())
    }
}

impl Stress {
    fn total(&self) -> Option<u64> {
        [self.max_total, self.max_successful].into_iter().filter_map(|limit| u64::try_from(limit).ok()).min()
    }
}

impl Source for Stress {
    fn origin(&self) -> String {
        format!("events of {} bytes", self.size)
    }

    fn is_endless(&self) -> bool {
        self.total().is_none()
    }

    fn run(&mut self, mut outlet: Outlet, _: Until) -> Result<()> {
        let (body, mut left) = (vec![0x7F; self.size], self.total().unwrap_or(u64::MAX));
        let most = if self.per_second > 0 { self.per_second.div_ceil(BATCHES_PER_SECOND) } else { u64::MAX };
        let (mut batch, mut due_at) = (Batch::new(), Instant::now());
        while let count @ 1.. = wait_to_send(&outlet, self.size + 2).min(most).min(left) {
            if batch.len() as u64 != count {
                batch = Batch::new();
                (0..count).for_each(|_| batch.push(&body));
            }
            outlet.send(&batch)?;
            left -= count;
            if self.per_second > 0 {
                // A long wait for room earns no burst.
                let late = due_at.elapsed().saturating_sub(Duration::from_millis(100));
                due_at = due_at + late + Duration::from_secs_f64(count as f64 / self.per_second as f64);
                outlet.rest(due_at - Instant::now());
            }
        }
        Ok(())
    }
}
