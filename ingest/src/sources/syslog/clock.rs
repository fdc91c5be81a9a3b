//! Turns a message's time into milliseconds since 1970.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::message::{Minute, Time};

/// A date with no year is taken to be at most this far ahead, and else in the past.
const MAX_AHEAD_MS: i64 = 31 * 24 * 3_600_000;

/// With a leap second.
const MAX_MINUTE_MS: u32 = 61_000;

#[derive(Clone)]
pub(super) struct Clock {
    /// Of times that name none.
    pub zone: TimeZone,
    /// Most messages are of the same minute as the last.
    last: Option<(Minute, Option<i64>)>,
}

impl Clock {
    pub(super) fn new(zone: TimeZone) -> Self {
        Self { zone, last: None }
    }

    /// `None` if there is no such time.
    pub(super) fn ms_of(&mut self, time: Time, now_ms: impl FnOnce() -> i64) -> Option<i64> {
        match time {
            Time::Absent => None,
            Time::Known(ms) => Some(ms),
            Time::Stated(minute, ms) => {
                if self.last.is_none_or(|(last, _)| last != minute) {
                    self.last = Some((minute, self.start_of(minute, now_ms())));
                }
                Some(self.last?.1.filter(|_| ms < MAX_MINUTE_MS)? + i64::from(ms))
            }
        }
    }

    fn start_of(
        &self,
        Minute { year, month, day, hour, minute, offset_minutes }: Minute,
        now_ms: i64,
    ) -> Option<i64> {
        let in_year = |year| {
            let time = DateTime::new(year, month, day, hour, minute, 0, 0).ok()?;
            let instant = match offset_minutes {
                Some(minutes) => Offset::from_seconds(60 * i32::from(minutes)).ok()?.to_timestamp(time),
                None => self.zone.to_timestamp(time),
            };
            Some(instant.ok()?.as_millisecond())
        };
        if let Some(year) = year {
            return in_year(year);
        }
        let this_year = TimeZone::UTC.to_datetime(Timestamp::from_millisecond(now_ms).ok()?).year();
        (this_year - 1..=this_year + 1).rev().filter_map(in_year).find(|ms| *ms <= now_ms + MAX_AHEAD_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::fields;
    use super::*;

    #[test]
    fn times_get_their_zone_their_fraction_and_the_nearest_year() {
        for (now, written, expected) in [
            ("2027-01-02", "2026-05-06T07:08:09.5+02:00", "2026-05-06T05:08:09.5Z"),
            ("2027-01-02", "2026-05-06T07:08:09.123456-0330", "2026-05-06T10:38:09.123Z"),
            ("2027-01-02", "2026-05-06T07:08:09", "2026-05-05T23:08:09Z"),
            ("2027-01-02", "Jan  2 08:00:00", "2027-01-02T00:00:00Z"),
            ("2027-01-02", "Dec 31 23:59:59", "2026-12-31T15:59:59Z"),
            ("2026-12-31", "Jan 1 08:00:01", "2027-01-01T00:00:01Z"),
            ("2029-01-02", "Feb 29 08:00:00", "2028-02-29T00:00:00Z"),
            ("2027-01-02", "Feb 30 08:00:00", ""),
            ("2027-01-02", "2026-05-06T07:08:99Z", ""),
            ("2027-01-02", "-", ""),
        ] {
            let ms = |text: &str| text.parse::<Timestamp>().ok().map(Timestamp::as_millisecond);
            let time = fields(format!("<13>1 {written} host text").as_bytes(), false).unwrap().time;
            let mut clock = Clock::new(TimeZone::fixed(jiff::tz::offset(8)));
            assert_eq!(
                clock.ms_of(time, || ms(&format!("{now}T00:00Z")).unwrap()),
                ms(expected),
                "{written}"
            );
        }
    }
}
