//! Times that need no pattern: ISO 8601, and counts since 1970.

use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

/// Longer text is no time, and is not worth reading.
const MAX_BYTES: usize = 100;

/// Milliseconds since 1970. A time without an offset is in `zone`.
pub(super) fn read_ms(text: &[u8], zone: &TimeZone) -> Option<i64> {
    let text = str::from_utf8(text.trim_ascii()).ok().filter(|text| text.len() <= MAX_BYTES)?;
    count_ms(text).or_else(|| iso_ms(text, zone))
}

/// The size tells the unit, from 1973 to 2286. The sizes between are dates such as `20270102030405`.
fn count_ms(text: &str) -> Option<i64> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (whole, rest) = text.split_at(digits);
    let fraction = match rest.strip_prefix('.') {
        Some(fraction) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => fraction,
        None if rest.is_empty() => "",
        // Java writes a double as 1.798859045123E9.
        Some(_) if digits == 1 => return count_ms(&text.parse::<f64>().ok()?.to_string()),
        _ => return None,
    };
    let digits_of_ms = match digits {
        9 | 12 | 15 | 18 => 12,
        10 | 13 | 16 | 19 => 13,
        _ => return None,
    };
    let padded = whole.bytes().chain(fraction.bytes()).chain([b'0'; 3]);
    Some(padded.take(digits_of_ms).fold(0, |number, digit| 10 * number + i64::from(digit - b'0')))
}

fn iso_ms(text: &str, zone: &TimeZone) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let time = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let instant = match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(time),
        None => pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone).to_timestamp(time),
    };
    Some(instant.ok()?.as_millisecond())
}
