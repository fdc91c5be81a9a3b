//! The fields that a syslog message begins with, by RFC 5424 or RFC 3164.
//!
//! As in Flume, all that follows the host is left as it is: the tag, or the program's name and the
//! structured data.

use std::net::Ipv6Addr;

/// The fields, as they were written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Fields<'a> {
    pub priority: &'a str,
    pub version: Option<&'a str>,
    pub time_text: &'a [u8],
    pub time: Time,
    /// `-` if there is none.
    pub host: &'a str,
    pub rest: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Time {
    Absent,
    /// A minute, and the milliseconds into it.
    Stated(Minute, u32),
    /// Milliseconds since 1970.
    Known(i64),
}

/// Not checked against the calendar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Minute {
    pub year: Option<i16>,
    pub month: i8,
    pub day: i8,
    pub hour: i8,
    pub minute: i8,
    pub offset_minutes: Option<i16>,
}

const MONTHS: [&[u8; 3]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];

/// The number in `<13>`, if the message begins so.
pub(super) fn priority(message: &[u8]) -> Option<u32> {
    Cursor(message).priority().map(|(_, number)| number)
}

/// `None` if the message has neither shape. With `takes_any_host`, whatever follows the time is one.
pub(super) fn fields(message: &[u8], takes_any_host: bool) -> Option<Fields<'_>> {
    let mut start = Cursor(message);
    let (priority, _) = start.priority()?;
    // The digit after the priority may be a version, or begin a year.
    let after = |version_len: usize| {
        let mut at = start;
        let version = at.digits(version_len, version_len)?.0;
        let _optional = at.gap();
        let from = at;
        let time = match at.0.first()? {
            b'-' => at.byte(b'-').map(|()| Time::Absent),
            b'0'..=b'9' => at.rfc_5424_time(),
            _ => at.rfc_3164_time(),
        }?;
        let time_text = &from.0[..from.0.len() - at.0.len()];
        at.gap()?;
        let host = at.0.split_off(..at.0.iter().position(u8::is_ascii_whitespace)?)?;
        let host = str::from_utf8(host).ok().filter(|host| takes_any_host || is_host(host))?;
        let version = str::from_utf8(version).ok().filter(|version| !version.is_empty());
        Some(Fields {
            priority: str::from_utf8(priority).ok()?,
            version,
            time_text,
            time,
            host,
            rest: &at.0[1..],
        })
    };
    after(1).or_else(|| after(0))
}

/// A message with no host has its tag there, such as `sshd[7]:`.
fn is_host(word: &str) -> bool {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let is_name = word.as_bytes().first().is_some_and(is_word)
        && word.bytes().all(|byte| is_word(&byte) || matches!(byte, b'.' | b'@' | b'-'));
    is_name || word == "-" || word.parse::<Ipv6Addr>().is_ok()
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn byte(&mut self, wanted: u8) -> Option<()> {
        self.0.strip_prefix(&[wanted]).map(|rest| self.0 = rest)
    }

    fn gap(&mut self) -> Option<()> {
        self.byte(b' ').or_else(|| self.byte(b'\t'))
    }

    #[inline]
    fn digits(&mut self, least: usize, most: usize) -> Option<(&'a [u8], u32)> {
        let (mut len, mut number) = (0, 0);
        while let Some(digit) = self.0.get(len).filter(|byte| len < most && byte.is_ascii_digit()) {
            (len, number) = (len + 1, 10 * number + u32::from(digit - b'0'));
        }
        (len >= least).then(|| Some((self.0.split_off(..len)?, number)))?
    }

    #[inline]
    fn two_digits_after(&mut self, separator: u8) -> Option<i8> {
        let ([first, tens @ b'0'..=b'9', ones @ b'0'..=b'9'], rest) = self.0.split_first_chunk()? else {
            return None;
        };
        self.0 = rest;
        (*first == separator).then_some((10 * (tens - b'0') + (ones - b'0')) as i8)
    }

    fn priority(&mut self) -> Option<(&'a [u8], u32)> {
        self.byte(b'<')?;
        self.digits(1, 3).filter(|_| self.byte(b'>').is_some())
    }

    /// `2027-01-02T03:04:05.678+01:00`. Senders also leave out the zone, or its colon.
    fn rfc_5424_time(&mut self) -> Option<Time> {
        let year = Some(self.digits(4, 4)?.1 as i16);
        let (month, day) = (self.two_digits_after(b'-')?, self.two_digits_after(b'-')?);
        let (hour, minute) = (self.two_digits_after(b'T')?, self.two_digits_after(b':')?);
        let mut ms = 1000 * self.two_digits_after(b':')? as u32;
        if self.byte(b'.').is_some() {
            let (digits, fraction) = self.digits(1, 3)?;
            ms += fraction * 10u32.pow(3 - digits.len() as u32);
            self.digits(0, 6);
        }
        let offset_minutes = match self.0.first() {
            Some(b'Z') => self.byte(b'Z').map(|()| 0),
            Some(&sign @ (b'+' | b'-')) => {
                let hours = i16::from(self.two_digits_after(sign)?);
                let _optional = self.byte(b':');
                Some((60 * hours + self.digits(2, 2)?.1 as i16) * if sign == b'-' { -1 } else { 1 })
            }
            _ => None,
        };
        Some(Time::Stated(Minute { year, month, day, hour, minute, offset_minutes }, ms))
    }

    /// `Jan  2 03:04:05`
    fn rfc_3164_time(&mut self) -> Option<Time> {
        let name = self.0.split_off(..3)?;
        let month = MONTHS.iter().position(|month| *month == name)? as i8 + 1;
        self.gap()?;
        let _optional = self.gap();
        let day = self.digits(1, 2)?.1 as i8;
        let (hour, minute) = (self.two_digits_after(b' ')?, self.two_digits_after(b':')?);
        let ms = 1000 * self.two_digits_after(b':')? as u32;
        Some(Time::Stated(Minute { year: None, month, day, hour, minute, offset_minutes: None }, ms))
    }
}
