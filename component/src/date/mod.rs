//! Java's date patterns: read as Joda-Time reads them, written as `SimpleDateFormat` writes them.

mod fields;
mod format;
mod read;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::Value;

const LETTERS: &str = "GyYxwMdDEeaHkhKmsSzZX";

#[derive(Debug, Clone, PartialEq, Eq)]
enum Token {
    Literal(String),
    /// A run of one letter.
    Field {
        letter: u8,
        width: usize,
    },
}

impl Token {
    fn is_number(&self) -> bool {
        match *self {
            Self::Field { letter: b'M', width } => width <= 2,
            Self::Field { letter, .. } => b"yYxwdDeHkhKmsS".contains(&letter),
            Self::Literal(_) => false,
        }
    }
}

/// A pattern such as `dd/MMM/yyyy:HH:mm:ss Z`. Names are English.
#[derive(Debug, Clone)]
pub struct DatePattern {
    tokens: Vec<Token>,
    /// The first of the hundred years that two digits can mean.
    earliest_short_year: i32,
}

impl Value for DatePattern {
    const TYPE: &'static str = "date pattern";

    fn parse(text: &str) -> Result<Self, String> {
        let (mut tokens, mut is_quoted, mut chars) = (Vec::new(), false, text.chars().peekable());
        while let Some(c) = chars.next() {
            if c == '\'' && chars.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if !is_quoted && LETTERS.contains(c) {
                let width = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                tokens.push(Token::Field { letter: c as u8, width });
            } else if !is_quoted && c.is_ascii_alphabetic() {
                return Err(format!("{text:?} has {c}, which is no field of a date; as text it is '{c}'"));
            } else if let Some(Token::Literal(literal)) = tokens.last_mut() {
                literal.push(c);
            } else {
                tokens.push(Token::Literal(c.into()));
            }
        }
        let this_year = TimeZone::UTC.to_datetime(Timestamp::now()).year();
        Ok(Self { tokens, earliest_short_year: i32::from(this_year) - 80 })
    }
}

impl DatePattern {
    /// The time that all of `text` states, in milliseconds since 1970. An offset or a zone in the
    /// text counts before `zone`.
    ///
    /// Where the pattern has no year, or no date at all, it is the one that fits `now_ms`. Without
    /// `now_ms` it is Joda-Time's: the year 2000, or 1 January 1970.
    pub fn read_ms(&self, text: &[u8], zone: &TimeZone, now_ms: Option<i64>) -> Option<i64> {
        read::fields(self, text)?.resolve(zone, now_ms)
    }

    /// Whether it has a field of one of these letters.
    pub fn has_any(&self, letters: &str) -> bool {
        let is_wanted = |letter: &u8| letters.as_bytes().contains(letter);
        self.tokens.iter().any(|token| matches!(token, Token::Field { letter, .. } if is_wanted(letter)))
    }
}
