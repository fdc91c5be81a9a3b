//! The patterns of Java's `SimpleDateFormat`, for `${date:pattern}`.

use jiff::ZonedDateTime;

/// `None` if the pattern has a letter that is not known here.
pub(super) fn format(time: &ZonedDateTime, pattern: &str) -> Option<String> {
    let mut out = String::new();
    let parts: Vec<_> = pattern.split('\'').collect();
    for (index, part) in parts.iter().enumerate() {
        if part.is_empty() && index > 0 && index < parts.len() - 1 {
            out.push('\'');
        } else if index % 2 == 1 {
            out.push_str(part);
        } else {
            for run in part.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b) {
                out.push_str(&field(time, run[0], run.len())?);
            }
        }
    }
    Some(out)
}

fn field(time: &ZonedDateTime, letter: char, width: usize) -> Option<String> {
    let number =
        |value: i16| Some(format!("{}{value}", "0".repeat(width.saturating_sub(value.to_string().len()))));
    let word = |format: &str| Some(time.strftime(format).to_string());
    match (letter, width) {
        ('y', 2) => number(time.year() % 100),
        ('y', _) => number(time.year()),
        ('M', ..=2) => number(time.month().into()),
        ('M', 3) => word("%b"),
        ('M', _) => word("%B"),
        ('d', _) => number(time.day().into()),
        ('D', _) => number(time.day_of_year()),
        ('E', ..=3) => word("%a"),
        ('E', _) => word("%A"),
        ('a', _) => word("%p"),
        ('H', _) => number(time.hour().into()),
        ('h', _) => number(((time.hour() + 11) % 12 + 1).into()),
        ('m', _) => number(time.minute().into()),
        ('s', _) => number(time.second().into()),
        ('S', _) => number(time.millisecond()),
        ('Z', _) => word("%z"),
        _ if letter.is_ascii_alphabetic() => None,
        _ => Some(letter.to_string().repeat(width)),
    }
}
