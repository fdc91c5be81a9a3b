//! Takes a date's fields from text.

use std::ops::RangeInclusive;

use jiff::tz::{Offset, TimeZone};

use super::fields::Fields;
use super::{DatePattern, Token};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// The abbreviations that Joda-Time reads, with the zones that it takes them for.
const ZONE_NAMES: [(&str, &str); 11] = [
    ("UTC", "UTC"),
    ("UT", "UTC"),
    ("GMT", "UTC"),
    ("EST", "America/New_York"),
    ("EDT", "America/New_York"),
    ("CST", "America/Chicago"),
    ("CDT", "America/Chicago"),
    ("MST", "America/Denver"),
    ("MDT", "America/Denver"),
    ("PST", "America/Los_Angeles"),
    ("PDT", "America/Los_Angeles"),
];

const MAX_ZONE_ID_BYTES: usize = 40;

pub(super) fn fields(pattern: &DatePattern, text: &[u8]) -> Option<Fields> {
    let (mut text, mut fields) = (Reader(text), Fields::default());
    for (index, token) in pattern.tokens.iter().enumerate() {
        let (letter, width) = match token {
            Token::Literal(literal) => {
                text.eat(literal).then_some(())?;
                continue;
            }
            Token::Field { letter, width } => (*letter, *width),
        };
        let digits = width.max(2);
        match letter {
            b'y' | b'Y' | b'x' => {
                let adjoins_number = pattern.tokens.get(index + 1).is_some_and(Token::is_number);
                let before = text.0.len();
                let mut year = text.number(if adjoins_number { width } else { 9 }, 0..=9999)?;
                if width == 2 && before - text.0.len() == 2 {
                    year = pattern.earliest_short_year + (year - pattern.earliest_short_year).rem_euclid(100);
                }
                fields.year = Some(year as i16);
            }
            b'G' => text.eat("AD").then_some(())?,
            b'M' if width > 2 => fields.month = Some(text.name(&MONTHS)?),
            b'M' => fields.month = Some(text.number(digits, 1..=12)? as i8),
            b'd' => {
                // Syslog and `ctime` pad the day with a blank.
                text.eat(" ");
                fields.day = Some(text.number(digits, 1..=31)? as i8);
            }
            b'D' => fields.day_of_year = Some(text.number(width.max(3), 1..=366)? as i16),
            b'w' => fields.week = Some(text.number(digits, 1..=53)? as i8),
            b'E' => fields.weekday = Some(text.name(&WEEKDAYS)?),
            b'e' => fields.weekday = Some(text.number(width, 1..=7)? as i8),
            b'a' => fields.is_afternoon = !text.eat("AM") && text.eat("PM").then_some(true)?,
            b'H' => fields.hour = Some(text.number(digits, 0..=23)? as i8),
            b'k' => fields.hour = Some(text.number(digits, 1..=24)? as i8 % 24),
            b'K' => fields.hour_of_half_day = text.number(digits, 0..=11)? as i8,
            b'h' => fields.hour_of_half_day = text.number(digits, 1..=12)? as i8 % 12,
            b'm' => fields.minute = text.number(digits, 0..=59)? as i8,
            b's' => fields.second = text.number(digits, 0..=59)? as i8,
            b'S' => fields.millisecond = text.fraction_ms(width)?,
            b'z' => fields.zone = Some(text.zone_name()?),
            b'Z' if width > 2 => fields.zone = Some(text.zone_id()?),
            _ => fields.offset = Some(text.offset()?),
        }
    }
    text.0.is_empty().then_some(fields)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Takes `word`, in any letter case.
    fn eat(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let found = split.filter(|(front, _)| front.eq_ignore_ascii_case(word.as_bytes()));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    fn digits(&mut self, most: usize) -> Option<&'a [u8]> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        self.0.split_off(..count).filter(|_| count > 0)
    }

    fn number(&mut self, most_digits: usize, range: RangeInclusive<i32>) -> Option<i32> {
        let digits = self.digits(most_digits.min(9))?;
        Some(digits.iter().fold(0, |number, digit| 10 * number + i32::from(digit - b'0')))
            .filter(|number| range.contains(number))
    }

    fn fraction_ms(&mut self, most_digits: usize) -> Option<i16> {
        let digits = self.digits(most_digits)?.iter();
        Some(digits.zip([100, 10, 1]).map(|(digit, weight)| i16::from(digit - b'0') * weight).sum())
    }

    /// Takes a name or its first three letters, and counts from 1.
    fn name(&mut self, names: &[&str]) -> Option<i8> {
        let index = names.iter().position(|name| self.eat(&name[..3]))?;
        self.eat(&names[index][3..]);
        Some(index as i8 + 1)
    }

    /// `Z`, or a sign and hours, then minutes and seconds with or without colons.
    fn offset(&mut self) -> Option<Offset> {
        if self.eat("Z") {
            return Some(Offset::UTC);
        }
        let sign = if self.eat("-") { -1 } else { self.eat("+").then_some(1)? };
        let mut seconds = 3600 * self.two_digits(23)?;
        let separator = if self.0.starts_with(b":") { ":" } else { "" };
        for unit in [60, 1] {
            if !self.0.get(separator.len()).is_some_and(u8::is_ascii_digit) || !self.eat(separator) {
                break;
            }
            seconds += unit * self.two_digits(59)?;
        }
        Offset::from_seconds(sign * seconds).ok()
    }

    fn two_digits(&mut self, most: i32) -> Option<i32> {
        self.0.get(1).filter(|second| second.is_ascii_digit())?;
        self.number(2, 0..=most)
    }

    fn zone_name(&mut self) -> Option<TimeZone> {
        TimeZone::get(ZONE_NAMES.iter().find(|(name, _)| self.eat(name))?.1).ok()
    }

    fn zone_id(&mut self) -> Option<TimeZone> {
        let is_in_id = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte);
        let longest = self.0.iter().take(MAX_ZONE_ID_BYTES).take_while(is_in_id).count();
        (1..=longest).rev().find_map(|len| {
            TimeZone::get(str::from_utf8(&self.0[..len]).ok()?).ok().inspect(|_| self.0 = &self.0[len..])
        })
    }
}
