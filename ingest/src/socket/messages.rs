//! Puts messages together from the pieces in which a stream arrives, and skips those that are too long.

use std::io;

use super::held::Held;

/// Where a message ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    LineFeed,
    /// After this many bytes.
    Length(usize),
}

/// What follows the whole messages at the front of some input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    /// Nothing, or a message that is not worth another look before that.
    Unfinished(Ending),
    TooLong(Ending),
}

/// Why a message is not stored.
#[derive(Debug)]
pub(crate) enum Dropped {
    TooLong,
    NotHeld(io::Error),
}

/// Cuts messages from a stream, and does something with them.
pub(crate) trait Taker {
    type Error;

    /// Takes the whole messages that `input` begins with. Returns their length, and what follows.
    fn take(&mut self, input: &[u8]) -> Result<(usize, Next), Self::Error>;

    fn refuse(&mut self, why: Dropped);
}

/// One connection's place in its stream.
pub(crate) struct Messages {
    max_line_bytes: usize,
    held: Held,
    /// Of the message that is held or skipped. A length counts from the next byte to come.
    ending: Ending,
    is_skipping: bool,
}

impl Messages {
    pub(crate) fn new(max_line_bytes: usize, held: Held) -> Self {
        Self { max_line_bytes, held, ending: Ending::LineFeed, is_skipping: false }
    }

    pub(crate) fn feed<T: Taker>(&mut self, new: &[u8], taker: &mut T) -> Result<(), T::Error> {
        if self.held.len() == 0 {
            return self.cut(new, taker);
        }
        let before = self.ending;
        let held = if self.pass(new).is_some() {
            match self.held.take(new) {
                Ok(input) => return self.cut(&input, taker),
                Err(error) => Err(Dropped::NotHeld(error)),
            }
        // One byte more may be the carriage return of its ending.
        } else if before == Ending::LineFeed && self.held.len() + new.len() > self.max_line_bytes + 1 {
            Err(Dropped::TooLong)
        } else {
            self.held.push(new).map_err(Dropped::NotHeld)
        };
        let Err(why) = held else { return Ok(()) };
        self.ending = before;
        self.give_up(why, taker);
        self.cut(new, taker)
    }

    /// The message that the stream has ended in, if any, and whether it lacks only a line feed.
    pub(crate) fn take_rest(&mut self) -> io::Result<(Vec<u8>, bool)> {
        Ok((self.held.take(&[])?, self.ending == Ending::LineFeed))
    }

    fn cut<T: Taker>(&mut self, mut input: &[u8], taker: &mut T) -> Result<(), T::Error> {
        loop {
            if self.is_skipping {
                let Some(end) = self.pass(input) else { return Ok(()) };
                (input, self.is_skipping) = (&input[end..], false);
            }
            let (taken, next) = taker.take(input)?;
            input = &input[taken..];
            let (Next::Unfinished(ending) | Next::TooLong(ending)) = next;
            self.ending = ending;
            let held = match next {
                Next::TooLong(_) => Err(Dropped::TooLong),
                Next::Unfinished(_) => self.held.push(input).map_err(Dropped::NotHeld),
            };
            match held {
                Ok(()) => break,
                Err(why) => self.give_up(why, taker),
            }
        }
        self.pass(input);
        Ok(())
    }

    fn give_up(&mut self, why: Dropped, taker: &mut impl Taker) {
        self.held.clear();
        self.is_skipping = true;
        taker.refuse(why);
    }

    /// Where in `input` the present message ends. If it does not, those bytes are counted.
    fn pass(&mut self, input: &[u8]) -> Option<usize> {
        match &mut self.ending {
            Ending::LineFeed => memchr::memchr(b'\n', input).map(|line_feed| line_feed + 1),
            Ending::Length(left) if *left <= input.len() => Some(*left),
            Ending::Length(left) => {
                *left -= input.len();
                None
            }
        }
    }
}
