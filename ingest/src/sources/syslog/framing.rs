//! Where a syslog message ends in a stream: at a line feed, or where its octet count says (RFC 6587).

use super::message::priority;
use crate::lines::without_ending;
use crate::socket::messages::{Ending, Next};

/// Enough for any length that a sender could mean.
const MAX_COUNT_DIGITS: usize = 9;

/// Passes on the whole messages that `input` begins with. Returns the length of their frames, and what follows.
pub(super) fn take_all(input: &[u8], max_bytes: usize, mut take: impl FnMut(&[u8])) -> (usize, Next) {
    let mut taken = 0;
    loop {
        match front(&input[taken..], max_bytes) {
            Ok((message, len)) => {
                take(message);
                taken += len;
            }
            Err(next) => return (taken, next),
        }
    }
}

/// The first message of `input` and the length of its frame, or else what there is in its place.
fn front(input: &[u8], max_bytes: usize) -> Result<(&[u8], usize), Next> {
    if let Some((start, count)) = octet_count(input) {
        let end = start + count;
        return match input.get(start..end) {
            _ if count > max_bytes => Err(Next::TooLong(Ending::Length(end))),
            Some(message) => Ok((without_ending(message), end)),
            None => Err(Next::Unfinished(Ending::Length(end))),
        };
    }
    let line_feed = memchr::memchr(b'\n', input);
    let line = &input[..line_feed.unwrap_or(input.len())];
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    match line_feed {
        None if may_be_count(input) => Err(Next::Unfinished(Ending::Length(input.len() + 1))),
        _ if line.len() > max_bytes => Err(Next::TooLong(Ending::LineFeed)),
        Some(line_feed) => Ok((line, line_feed + 1)),
        None => Err(Next::Unfinished(Ending::LineFeed)),
    }
}

/// The front of a frame, without its count.
pub(super) fn without_count(front: &[u8]) -> &[u8] {
    &front[octet_count(front).map_or(0, |(start, _)| start)..]
}

/// Where the message starts, and its length. Only one with a priority counts, so plain lines may begin with a number.
fn octet_count(input: &[u8]) -> Option<(usize, usize)> {
    let (digits, rest) = input.split_at(count_digits(input));
    let count = digits.iter().fold(0, |count, digit| 10 * count + usize::from(digit - b'0'));
    // The frame must hold all that was looked at.
    let message = rest.strip_prefix(b" ")?;
    priority(&message[..count.min(message.len())]).map(|_| (digits.len() + 1, count))
}

/// Whether more bytes could make it a count and a priority.
fn may_be_count(input: &[u8]) -> bool {
    let digits = count_digits(input);
    digits > 0
        && match &input[digits..] {
            [] | [b' '] => true,
            [b' ', b'<', priority @ ..] => priority.len() <= 3 && priority.iter().all(u8::is_ascii_digit),
            _ => false,
        }
}

fn count_digits(input: &[u8]) -> usize {
    match input {
        [b'1'..=b'9', ..] => {
            input.iter().take(MAX_COUNT_DIGITS).take_while(|byte| byte.is_ascii_digit()).count()
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::rc::Rc;

    use super::*;
    use crate::socket::held::{Allowance, Held};
    use crate::socket::messages::{Dropped, Messages, Taker};

    const MAX_BYTES: usize = 12;

    /// `None` for a message that was refused.
    impl Taker for Vec<Option<String>> {
        type Error = Infallible;

        fn take(&mut self, input: &[u8]) -> Result<(usize, Next), Infallible> {
            Ok(take_all(input, MAX_BYTES, |message| {
                self.push(Some(String::from_utf8(message.into()).unwrap()))
            }))
        }

        fn refuse(&mut self, _: Dropped) {
            self.push(None);
        }
    }

    #[test]
    fn the_way_that_a_stream_arrives_changes_no_message() {
        let frames = [
            ("<1>a\n", Some("<1>a")),
            ("<1>456789012\r\n", Some("<1>456789012")),
            ("<1>4567890123\n", None),
            ("6 <1>a\nb", Some("<1>a\nb")),
            ("5 <1>a\n", Some("<1>a")),
            ("12 <1>456789012", Some("<1>456789012")),
            ("20 <1>4567\n9 <1>\n567890", None),
            ("404 gone\n", Some("404 gone")),
            ("7\n", Some("7")),
            ("200 <p>ok\n", Some("200 <p>ok")),
            ("2027 <1x\n", Some("2027 <1x")),
            ("05 <1>a\n", Some("05 <1>a")),
            ("1234567890123456789 <\n", None),
        ];
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sent: Vec<_> = (0..8).map(|_| rng.choice(frames).unwrap()).collect();
            let stream: String = sent.iter().map(|(frame, _)| *frame).collect();
            let mut messages = Messages::new(MAX_BYTES, Held::new(&Rc::new(Allowance::new("unused".into()))));
            let mut taken = Vec::new();
            stream
                .as_bytes()
                .chunks(rng.usize(1..30))
                .for_each(|piece| messages.feed(piece, &mut taken).unwrap());
            assert!(
                taken.iter().map(Option::as_deref).eq(sent.iter().map(|(_, message)| *message)),
                "seed {seed}"
            );
        }
    }
}
