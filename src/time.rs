//! Times, as people type and read them.

use flumen_component::Zone;
use jiff::civil::{Date, DateTime, Time};
use jiff::{Span, Timestamp};

const FORMS: &str =
    "write 2027-01-02, 2027-01-02 15:04, 2027-01-02T15:04:05Z, today, yesterday, or a span such as 2h";

/// Milliseconds since 1970. A time without an offset is in `zone`, and a span counts back from `now`.
pub fn parse_time(text: &str, zone: &Zone, now: Timestamp) -> Result<i64, String> {
    let typed = text.trim().to_ascii_uppercase();
    let now = now.to_zoned_datetime(zone.0.clone());
    let time = match typed.as_str() {
        "NOW" => Ok(now.timestamp()),
        "TODAY" => now.start_of_day().map(|day| day.timestamp()),
        "YESTERDAY" => now.yesterday().and_then(|day| day.start_of_day()).map(|day| day.timestamp()),
        _ if let Ok(time) = typed.parse() => Ok(time),
        _ if let Ok(span) = typed.to_lowercase().parse::<Span>()
            && !typed.starts_with('+') =>
        {
            now.checked_sub(span.abs()).map(|time| time.timestamp())
        }
        _ => match civil(&typed).ok_or_else(|| complaint(text))? {
            (day, None) => day.to_zoned_datetime(zone.0.clone()).map(|day| day.timestamp()),
            (day, Some(time)) => {
                let time = zone.0.to_ambiguous_timestamp(DateTime::from_parts(day, time));
                if time.is_ambiguous() {
                    return Err(format!(
                        "the clocks of {zone} skip or repeat {text}; add an offset such as +01:00"
                    ));
                }
                time.unambiguous()
            }
        },
    };
    time.map(Timestamp::as_millisecond).map_err(|_| format!("{text:?} is out of range"))
}

/// A date that begins with its year, and perhaps a time.
fn civil(text: &str) -> Option<(Date, Option<Time>)> {
    let (day, time) =
        text.split_once([' ', 'T', '_']).map_or((text, None), |(day, time)| (day, Some(time.trim())));
    let (day, has_year_first) = (day.replace(['/', '.'], "-"), day.find(['-', '/', '.']) == Some(4));
    let day = Date::strptime("%Y-%m-%d", day).ok().filter(|_| has_year_first)?;
    let time = time.map(|time| {
        ["%H:%M:%S%.f", "%H:%M"].iter().find_map(|form| Time::strptime(form, time).ok()).ok_or(())
    });
    Some((day, time.transpose().ok()?))
}

fn complaint(text: &str) -> String {
    let numbers: Vec<_> = text.trim().split(' ').next().unwrap_or_default().split(['/', '.', '-']).collect();
    let is_number = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match numbers[..] {
        [first, _, _] if first.len() <= 2 && numbers.iter().all(is_number) => {
            format!("{text:?} is ambiguous, since either the day or the month may come first; {FORMS}")
        }
        _ => format!("{text:?} is not a time; {FORMS}"),
    }
}

pub(crate) fn timestamp(time_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(time_ms).unwrap_or(if time_ms < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// To the second, in a form that can be typed again.
pub(crate) fn show_time(time: Timestamp, zone: &Zone) -> String {
    time.to_zoned_datetime(zone.0.clone()).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
}

#[cfg(test)]
mod tests {
    use flumen_component::Value;

    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        let (zone, now) = (Zone::parse("Europe/Paris").unwrap(), "2027-01-02T12:00:00Z".parse().unwrap());
        parse_time(text, &zone, now).map(|time_ms| timestamp(time_ms).to_string())
    }

    #[test]
    fn each_spelling_of_a_time_gives_the_same() {
        for text in [
            "2027-01-02T08:05:00Z",
            "2027-01-02t08:05:00z",
            "2027-01-02 09:05:00+01:00",
            "2027-01-02 09:05",
            "2027-01-02T09:05:00.000",
            " 2027/1/2  9:05\r",
            "2027.01.02 09:05:00",
            "3h55m",
            "235M",
            "3 hours 55 minutes ago",
        ] {
            assert_eq!(parse(text).as_deref(), Ok("2027-01-02T08:05:00Z"), "{text}");
        }
        for text in ["2027-01-01", "Yesterday", "1d 13h"] {
            assert_eq!(parse(text).as_deref(), Ok("2026-12-31T23:00:00Z"), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_no_time_says_so() {
        for (text, says) in [
            ("01/02/2027", "ambiguous"),
            ("1.2.27 10:00", "ambiguous"),
            ("01-02-2027", "ambiguous"),
            ("2026-10-25 02:30", "skip or repeat"),
            ("2027-02-30", "not a time"),
            ("2027-01-02 25:00", "not a time"),
            ("2027-01-02 3:00 PM", "not a time"),
            ("1700000000", "not a time"),
            ("", "not a time"),
            ("+1h", "not a time"),
            ("19000y", "out of range"),
        ] {
            assert!(parse(text).is_err_and(|message| message.contains(says)), "{text}: {:?}", parse(text));
        }
    }
}
