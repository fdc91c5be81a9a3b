//! Writes a time in a pattern.

use jiff::ZonedDateTime;

use super::{DatePattern, Token};

impl DatePattern {
    /// `None` if it has a field that can only be read.
    pub fn format(&self, time: &ZonedDateTime) -> Option<String> {
        let write = |token: &Token| match token {
            Token::Literal(text) => Some(text.clone()),
            Token::Field { letter, width } => field(time, *letter, *width),
        };
        self.tokens.iter().map(write).collect()
    }
}

fn field(time: &ZonedDateTime, letter: u8, width: usize) -> Option<String> {
    let number =
        |value: i16| Some(format!("{}{value}", "0".repeat(width.saturating_sub(value.to_string().len()))));
    let word = |format: &str| Some(time.strftime(format).to_string());
    match (letter, width) {
        (b'y', 2) => number(time.year() % 100),
        (b'y', _) => number(time.year()),
        (b'M', ..=2) => number(time.month().into()),
        (b'M', 3) => word("%b"),
        (b'M', _) => word("%B"),
        (b'd', _) => number(time.day().into()),
        (b'D', _) => number(time.day_of_year()),
        (b'E', ..=3) => word("%a"),
        (b'E', _) => word("%A"),
        (b'a', _) => word("%p"),
        (b'H', _) => number(time.hour().into()),
        (b'h', _) => number(((time.hour() + 11) % 12 + 1).into()),
        (b'm', _) => number(time.minute().into()),
        (b's', _) => number(time.second().into()),
        (b'S', _) => number(time.millisecond()),
        (b'Z', _) => word("%z"),
        _ => None,
    }
}
