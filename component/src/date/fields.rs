//! From the fields that a text states to an instant.

use jiff::Timestamp;
use jiff::civil::{Date, ISOWeekDate, Time, Weekday};
use jiff::tz::{Offset, TimeZone};

const HOUR_MS: i64 = 3_600_000;

#[derive(Debug, Default)]
pub(super) struct Fields {
    pub year: Option<i16>,
    pub month: Option<i8>,
    pub day: Option<i8>,
    pub day_of_year: Option<i16>,
    pub week: Option<i8>,
    /// From 1 for Monday. It counts only with a week.
    pub weekday: Option<i8>,
    pub hour: Option<i8>,
    pub hour_of_half_day: i8,
    pub is_afternoon: bool,
    pub minute: i8,
    pub second: i8,
    pub millisecond: i16,
    pub offset: Option<Offset>,
    pub zone: Option<TimeZone>,
}

impl Fields {
    pub(super) fn resolve(&self, zone: &TimeZone, now_ms: Option<i64>) -> Option<i64> {
        let zone = self.zone.as_ref().unwrap_or(zone);
        let in_year = |year| self.on(self.date_in(year)?, zone);
        if let Some(year) = self.year {
            return in_year(year);
        }
        let has_date = self.month.or(self.day).or(self.week).is_some() || self.day_of_year.is_some();
        let Some(now_ms) = now_ms else { return in_year(if has_date { 2000 } else { 1970 }) };

        // A log tells of the past, but its writer's clock or zone may be ahead of ours.
        let today = zone.to_datetime(Timestamp::from_millisecond(now_ms).ok()?).date();
        if has_date {
            // 29 February can be eight years back.
            let years = (today.year() - 8..=today.year() + 1).rev();
            years.filter_map(in_year).find(|time_ms| *time_ms <= now_ms + 31 * 24 * HOUR_MS)
        } else {
            let days = [today.tomorrow().ok()?, today, today.yesterday().ok()?].into_iter();
            days.filter_map(|day| self.on(day, zone)).find(|time_ms| *time_ms <= now_ms + HOUR_MS)
        }
    }

    fn date_in(&self, year: i16) -> Option<Date> {
        match (self.month, self.day_of_year, self.week) {
            (None, Some(day), _) => Date::new(year, 1, 1).ok()?.with().day_of_year(day).build().ok(),
            (None, None, Some(week)) => {
                let weekday = Weekday::from_monday_one_offset(self.weekday.unwrap_or(1)).ok()?;
                Some(ISOWeekDate::new(year, week, weekday).ok()?.date())
            }
            (month, ..) => Date::new(year, month.unwrap_or(1), self.day.unwrap_or(1)).ok(),
        }
    }

    /// A time that the clocks skipped is read with the offset from before; one that they repeated is the first.
    fn on(&self, date: Date, zone: &TimeZone) -> Option<i64> {
        let hour = self.hour.unwrap_or(self.hour_of_half_day + 12 * i8::from(self.is_afternoon));
        let time = date.to_datetime(Time::new(hour, self.minute, self.second, 0).ok()?);
        let instant = self.offset.map_or_else(|| zone.to_timestamp(time), |offset| offset.to_timestamp(time));
        Some(instant.ok()?.as_second() * 1000 + i64::from(self.millisecond))
    }
}
