//! Finds the messages in a stream.
//!
//! Netty's frame is a serial number, a count, and so many buffers that each have their length before them.
//! The other dialects have one such buffer, and nothing before it. All numbers take four bytes.

use super::Dialect;

/// Frames what `put_message` writes.
pub(super) fn frame(dialect: Dialect, serial: u32, put_message: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = match dialect {
        Dialect::Avro => [serial, 1, 0].map(u32::to_be_bytes).concat(),
        _ => vec![0; 4],
    };
    let start = out.len();
    put_message(&mut out);
    let (head, message) = out.split_at_mut(start);
    head[start - 4..].copy_from_slice(&(message.len() as u32).to_be_bytes());
    out
}

/// Takes a stream apart as it arrives, and holds none of it.
pub struct Deframer {
    is_netty: bool,
    max_bytes: usize,
    expects: Expects,
    number: [u8; 4],
    number_filled: usize,
    serial: u32,
    buffers_left: usize,
    /// What the frame has announced so far.
    stated_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Expects {
    Beginning,
    Count,
    Length,
    Bytes(usize),
}

/// Some bytes of a message.
pub struct Piece<'a> {
    /// They may be none.
    pub bytes: &'a [u8],
    /// Whether the message ends with them.
    pub is_last: bool,
}

/// A frame has announced this many bytes, which is over the limit.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge(pub usize);

impl Deframer {
    /// For messages of up to `max_bytes`.
    pub fn new(dialect: Dialect, max_bytes: usize) -> Self {
        Self {
            is_netty: dialect == Dialect::Avro,
            max_bytes,
            expects: Expects::Beginning,
            number: [0; 4],
            number_filled: 0,
            serial: 0,
            buffers_left: 0,
            stated_bytes: 0,
        }
    }

    /// The serial number of the latest frame, if it is Netty's.
    pub fn serial(&self) -> u32 {
        self.serial
    }

    /// How many more bytes are sure to belong to the same frame.
    pub fn wanted(&self) -> usize {
        match self.expects {
            Expects::Bytes(left) => left,
            _ => 4 - self.number_filled,
        }
    }

    /// Takes the next piece from the front of `input`. `None` once that is used up.
    pub fn take<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Piece<'a>>, TooLarge> {
        while !input.is_empty() || self.expects == Expects::Bytes(0) {
            let bytes = input.split_off(..self.wanted().min(input.len())).expect("it is within the input");
            if let Expects::Bytes(left) = self.expects {
                self.expects = match (left - bytes.len(), self.buffers_left) {
                    (0, 0) => Expects::Beginning,
                    (0, _) => Expects::Length,
                    (left, _) => Expects::Bytes(left),
                };
                return Ok(Some(Piece { bytes, is_last: self.expects == Expects::Beginning }));
            }
            self.number[self.number_filled..][..bytes.len()].copy_from_slice(bytes);
            self.number_filled = (self.number_filled + bytes.len()) % 4;
            if self.number_filled == 0 {
                self.expects = self.after(u32::from_be_bytes(self.number));
                if self.stated_bytes > self.max_bytes {
                    return Err(TooLarge(self.stated_bytes));
                }
            }
        }
        Ok(None)
    }

    fn after(&mut self, number: u32) -> Expects {
        let size = number as usize;
        match self.expects {
            Expects::Beginning if self.is_netty => {
                (self.serial, self.stated_bytes) = (number, 0);
                Expects::Count
            }
            Expects::Beginning => {
                self.stated_bytes = size;
                Expects::Bytes(size)
            }
            Expects::Count => {
                // The lengths count too, or empty buffers could come without end.
                (self.buffers_left, self.stated_bytes) = (size, size.saturating_mul(4));
                if size == 0 { Expects::Bytes(0) } else { Expects::Length }
            }
            Expects::Length | Expects::Bytes(_) => {
                self.buffers_left -= 1;
                self.stated_bytes = self.stated_bytes.saturating_add(size);
                Expects::Bytes(size)
            }
        }
    }
}
