//! When a file ends, and what it is called.

use std::ops::{AddAssign, SubAssign};
use std::time::Duration;

use flumen_host::Instant;
use flumen_wal::Events;

/// An amount of events, as the roll limits count it.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    pub events: u64,
    pub body_bytes: u64,
}

impl Size {
    pub(super) fn of(events: Events<'_>) -> Self {
        Self { events: events.len(), body_bytes: events.body_bytes() }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.body_bytes += other.body_bytes;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        self.events = self.events.saturating_sub(other.events);
        self.body_bytes = self.body_bytes.saturating_sub(other.body_bytes);
    }
}

/// The limits of one file. Those that are off are at their type's maximum, or `None`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Roll {
    pub max_events: u64,
    pub max_body_bytes: u64,
    pub max_age: Option<Duration>,
    pub max_idle: Option<Duration>,
}

impl Roll {
    /// The `hdfs` sink's defaults.
    pub(crate) const DEFAULT: Self = Self {
        max_events: u64::MAX,
        max_body_bytes: 128 << 20,
        max_age: Some(Duration::from_secs(30)),
        max_idle: None,
    };

    pub(super) fn is_full(&self, size: Size) -> bool {
        size.events >= self.max_events || size.body_bytes >= self.max_body_bytes
    }

    /// The front of `events` that a file of this size still takes: up to the event that fills it.
    pub(super) fn fitting<'a>(&self, size: Size, events: Events<'a>) -> Events<'a> {
        let start = events.offsets().start;
        let events = events.within(start..start.saturating_add(self.max_events - size.events));
        let room = self.max_body_bytes - size.body_bytes;
        if events.body_bytes() <= room.saturating_sub(1) {
            return events;
        }
        let mut taken = 0;
        let filling = events.iter().find(|event| {
            taken += event.body().len() as u64;
            taken >= room
        });
        filling.map_or(events, |event| events.within(start..event.offset() + 1))
    }

    pub(super) fn deadline(&self, first_event_at: Instant, last_event_at: Instant) -> Option<Instant> {
        let deadlines =
            [self.max_age.map(|age| first_event_at + age), self.max_idle.map(|idle| last_event_at + idle)];
        deadlines.into_iter().flatten().min()
    }
}

/// Flume's file names: `<in-use prefix><prefix>.<number><suffix><in-use suffix>`.
///
/// The number is the time of opening in microseconds, so it begins with Flume's milliseconds, and
/// then a tag. The tag keeps hosts apart, and tells our in-use files from theirs.
#[derive(Debug, Clone)]
pub(crate) struct Naming {
    pub suffix: String,
    pub in_use_prefix: String,
    pub in_use_suffix: String,
    /// Nine digits. Unset: each bucket draws its own.
    pub tag: Option<u64>,
}

impl Naming {
    pub(crate) const TAGS: u64 = 1_000_000_000;

    /// The `hdfs` sink's defaults.
    pub(crate) fn with_suffix(suffix: String) -> Self {
        Self { suffix, in_use_prefix: ".".into(), in_use_suffix: ".tmp".into(), tag: None }
    }

    /// Whether a name is that of a final file with this naming's own tag.
    pub(crate) fn is_final(&self, name: &str) -> bool {
        let stamp =
            self.tag.and_then(|tag| name.strip_suffix(&format!("{tag:09}{}", self.suffix))?.rsplit_once('.'));
        stamp.is_some_and(|(_, stamp)| !stamp.is_empty() && stamp.bytes().all(|byte| byte.is_ascii_digit()))
    }

    /// The final name of a file that is in use, if it has this naming's own tag. Its suffix may be
    /// another format's, unless there is no in-use suffix to tell it from what others put beside a file.
    pub(crate) fn final_of<'a>(&self, in_use: &'a str) -> Option<&'a str> {
        let name = in_use.strip_prefix(&self.in_use_prefix)?.strip_suffix(&self.in_use_suffix)?;
        (self.is_final(name) || !self.in_use_suffix.is_empty() && self.has_tag(name)).then_some(name)
    }

    fn has_tag(&self, name: &str) -> bool {
        let Some(tag) = self.tag.map(|tag| format!("{tag:09}")) else { return false };
        let mut numbers =
            name.split('.').skip(1).filter_map(|part| part.split(|c: char| !c.is_ascii_digit()).next());
        numbers.any(|number| number.len() > tag.len() && number.ends_with(&tag))
    }
}
