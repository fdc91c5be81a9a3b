//! Reads dates and times. Nothing is guessed: `01/02/2027` and `1798761600` need a format.

use std::ops::RangeInclusive;

use flumen_component::{DatePattern, Value};
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::Fault;
use super::numbers::{Digits, OUT_OF_RANGE, take_any, take_digits};

const NOT_ISO: Fault = "is not a time like 2027-01-31 or 2027-01-31T09:30:00Z; give the column a format";
const UNKNOWN_UNIT: Fault = "is a number of no known unit; give the column a format, such as 'seconds'";
const UNLIKE_FORMAT: Fault = "is not a time in the column's format";

const NANOS: i128 = 1_000_000_000;

/// The years 1 to 9999, which are SQL's.
const SECONDS: RangeInclusive<i128> = -62_135_596_800..=253_402_300_799;

/// As many as Flume's `timestamp` header has, from 2001 to 2286.
const MILLISECOND_DIGITS: usize = 13;

#[derive(Debug, Clone)]
pub(crate) enum TimeFormat {
    /// ISO 8601 and its near relatives.
    Iso,
    /// A number since 1970, whose unit has this many decimal places down to a nanosecond.
    Epoch {
        places: u8,
    },
    Pattern(DatePattern),
}

impl Value for TimeFormat {
    const TYPE: &'static str = "time format";

    fn parse(text: &str) -> Result<Self, String> {
        match &*text.to_ascii_lowercase() {
            "seconds" => Ok(Self::Epoch { places: 9 }),
            "millis" | "milliseconds" => Ok(Self::MILLIS),
            "micros" | "microseconds" => Ok(Self::Epoch { places: 3 }),
            "nanos" | "nanoseconds" => Ok(Self::Epoch { places: 0 }),
            _ if text.contains("SSSS") => {
                Err("a pattern reads milliseconds at the finest; ISO 8601 needs none".into())
            }
            _ => DatePattern::parse(text).map(Self::Pattern),
        }
    }
}

impl TimeFormat {
    pub(super) const MILLIS: Self = Self::Epoch { places: 6 };

    /// The time since 1970. `zone` counts if the text has none, and `now_ms` if it has no year.
    pub(super) fn read(&self, text: &[u8], zone: &TimeZone, now_ms: i64) -> Result<SignedDuration, Fault> {
        match self {
            Self::Iso => match iso(text, zone) {
                Some(time) => Ok(time),
                None if text.len() == MILLISECOND_DIGITS && text.iter().all(u8::is_ascii_digit) => {
                    Self::MILLIS.read(text, zone, now_ms)
                }
                None => Err(if Digits::parse(text).is_ok() { UNKNOWN_UNIT } else { NOT_ISO }),
            },
            Self::Epoch { places } => {
                let nanos = Digits::parse(text)?.scaled(*places)?;
                let seconds = Some(nanos.div_euclid(NANOS)).filter(|seconds| SECONDS.contains(seconds));
                seconds
                    .map(|seconds| SignedDuration::new(seconds as i64, (nanos - seconds * NANOS) as i32))
                    .ok_or(OUT_OF_RANGE)
            }
            Self::Pattern(pattern) => pattern
                .read_ms(text, zone, Some(now_ms))
                .map(SignedDuration::from_millis)
                .ok_or(UNLIKE_FORMAT),
        }
    }
}

/// Beside RFC 3339 it takes what databases and loggers print: slashes, single digits, `UTC`, no zone, no time.
fn iso(mut text: &[u8], zone: &TimeZone) -> Option<SignedDuration> {
    let text = &mut text;
    let year = number(text, 4..=4).filter(|year| *year > 0)?;
    let (month, day) = (after(text, b"-/", 1..=2)?, after(text, b"-/", 1..=2)?);
    let (mut hour, mut minute, mut second, mut nanos) = (0, 0, 0, 0);
    if take_any(text, b"Tt ") {
        (hour, minute) = (number(text, 1..=2)?, after(text, b":", 2..=2)?);
        if take_any(text, b":") {
            second = number(text, 2..=2)?;
            if take_any(text, b".,") {
                let before = text.len();
                nanos = number(text, 1..=9)? * 10_i32.pow((9 + text.len() - before) as u32);
            }
        }
    }
    let civil =
        DateTime::new(year as i16, month as i8, day as i8, hour as i8, minute as i8, second as i8, nanos)
            .ok()?;
    let offset_seconds = match text.trim_ascii_start() {
        // As for a pattern: a time that the clocks skipped or repeated has the offset from before.
        b"" => match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset: before }
            | AmbiguousOffset::Gap { before, .. }
            | AmbiguousOffset::Fold { before, .. } => before.seconds(),
        },
        b"Z" | b"z" | b"UTC" | b"GMT" => 0,
        [b'+', rest @ ..] => offset(rest)?,
        [b'-', rest @ ..] => -offset(rest)?,
        _ => return None,
    };
    Some(
        civil.duration_since(date(1970, 1, 1).at(0, 0, 0, 0))
            - SignedDuration::from_secs(offset_seconds.into()),
    )
}

/// `hh`, `hhmm` or `hh:mm`, in seconds.
fn offset(text: &[u8]) -> Option<i32> {
    let (mut hours, mut minutes) = text.split_at_checked(2)?;
    let has_minutes = take_any(&mut minutes, b":") || !minutes.is_empty();
    let (hour, minute) =
        (number(&mut hours, 2..=2)?, if has_minutes { number(&mut minutes, 2..=2)? } else { 0 });
    (minutes.is_empty() && hour < 24 && minute < 60).then_some(3600 * hour + 60 * minute)
}

fn after(text: &mut &[u8], separators: &[u8], widths: RangeInclusive<usize>) -> Option<i32> {
    take_any(text, separators).then(|| number(text, widths))?
}

fn number(text: &mut &[u8], widths: RangeInclusive<usize>) -> Option<i32> {
    let digits = take_digits(text);
    widths
        .contains(&digits.len())
        .then(|| digits.iter().fold(0, |sum, digit| 10 * sum + i32::from(digit - b'0')))
}
