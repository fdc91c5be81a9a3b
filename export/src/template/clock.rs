//! The time that an event is filed under.

use flumen_component::choice;
use flumen_wal::Event;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// The last millisecond that is in the year 9999 in every zone.
const LATEST_MS: i64 = 253_402_000_000_000;

choice! {
    pub(crate) enum Unit { Second = "second", Minute = "minute", Hour = "hour" }
}

/// Rounds down to a multiple of `value` units, counted from the start of the next larger unit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rounding {
    unit: Unit,
    value: i8,
}

impl Rounding {
    pub(crate) fn new(unit: Unit, value: u64) -> Result<Self, String> {
        let most = if unit == Unit::Hour { 24 } else { 60 };
        if (1..=most).contains(&value) {
            Ok(Self { unit, value: value as i8 })
        } else {
            Err(format!("must be from 1 to {most}"))
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Clock {
    pub zone: TimeZone,
    pub rounding: Option<Rounding>,
    pub ignores_header: bool,
}

impl Clock {
    /// Either time is stored, so an event that is written again after a crash lands where it did before.
    pub(super) fn millis(&self, event: Event<'_>) -> i64 {
        if self.ignores_header { event.time_ms() } else { stated_time_ms(event) }.clamp(0, LATEST_MS)
    }

    pub(super) fn rounded(&self, millis: i64) -> ZonedDateTime {
        let instant = Timestamp::from_second(millis / 1000).expect("within the years 1970 to 9999");
        let time = instant.to_zoned_datetime(self.zone.clone());
        let Some(Rounding { unit, value }) = self.rounding else { return time };
        let down = |field: i8| field - field % value;
        let rounded = match unit {
            Unit::Second => time.with().second(down(time.second())),
            Unit::Minute => time.with().minute(down(time.minute())).second(0),
            Unit::Hour => time.with().hour(down(time.hour())).minute(0).second(0),
        };
        rounded.build().expect("smaller fields on the same day are valid")
    }
}

/// The `timestamp` header if that is usable, else the append time.
pub fn stated_time_ms(event: Event<'_>) -> i64 {
    let stated = event.header("timestamp").and_then(|text| text.parse().ok());
    stated.filter(|millis| (0..=LATEST_MS).contains(millis)).unwrap_or(event.time_ms())
}

/// The `strftime` format of one of Flume's escapes.
pub(super) fn format_of(letter: char) -> Option<&'static str> {
    Some(match letter {
        'a' => "%a",
        'A' => "%A",
        'b' => "%b",
        'B' => "%B",
        'c' => "%a %b %-d %H:%M:%S %Y",
        'd' => "%d",
        'D' => "%m/%d/%y",
        'e' => "%-d",
        'H' => "%H",
        'I' => "%I",
        'j' => "%j",
        'k' => "%-H",
        'l' => "%-I",
        'm' => "%m",
        'M' => "%M",
        'n' => "%-m",
        'p' => "%p",
        's' => "%s",
        'S' => "%S",
        'y' => "%y",
        'Y' => "%Y",
        'z' => "%z",
        _ => return None,
    })
}
