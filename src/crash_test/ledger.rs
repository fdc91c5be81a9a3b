//! The model: numbered lines, and which of them must come out.

use std::io::Write;
use std::ops::Range;

/// The applications that write files, and then the sender that waits for acknowledgements.
pub(super) const STREAMS: [&str; 3] = ["web", "db", "net"];

/// Appends a line, all of whose bytes follow from its stream and number.
pub(super) fn write_line(out: &mut Vec<u8>, stream: usize, number: u64) {
    const FILLER: &str = "GET /catalogue/search?page=2&sort=price HTTP/1.1 200 5120 Mozilla/5.0 (X11; Linux x86_64) \
        GET /basket/checkout?step=address HTTP/1.1 302 0 Mozilla/5.0 (Android 14; Mobile)";
    let noise = fastrand::Rng::with_seed(number * STREAMS.len() as u64 + stream as u64).u32(..);
    let filler = &FILLER[..noise as usize % FILLER.len()];
    writeln!(out, "{} {number} {noise:08x} {filler}", STREAMS[stream]).expect("memory takes any write");
}

/// The stream and number of a line that is whole and unchanged.
pub(super) fn parse_line(line: &[u8]) -> Option<(usize, u64)> {
    let mut words = str::from_utf8(line).ok()?.split(' ');
    let name = words.next()?;
    let (stream, number) =
        (STREAMS.iter().position(|known| *known == name)?, words.next()?.parse::<u32>().ok()?);
    let mut expected = Vec::with_capacity(line.len());
    write_line(&mut expected, stream, number.into());
    (expected == line).then_some((stream, number.into()))
}

/// What has gone into the agent.
#[derive(Debug, Clone, Default)]
pub(super) struct Ledger(pub [Stream; STREAMS.len()]);

#[derive(Debug, Clone, Default)]
pub(super) struct Stream {
    /// Lines below this number may come out, once.
    pub issued: u64,
    /// These must.
    pub owed: Vec<Range<u64>>,
}

impl Stream {
    pub(super) fn issue(&mut self, count: u64) -> Range<u64> {
        self.issued += count;
        self.issued - count..self.issued
    }

    /// The last lines that were owed need not come out after all.
    pub(super) fn forgive(&mut self, mut count: u64) {
        while let Some(last) = self.owed.last_mut().filter(|_| count > 0) {
            let part = count.min(last.end - last.start);
            (last.end, count) = (last.end - part, count - part);
            self.owed.pop_if(|last| last.is_empty());
        }
    }

    pub(super) fn owe(&mut self, numbers: Range<u64>) {
        match self.owed.last_mut().filter(|last| last.end == numbers.start) {
            Some(last) => last.end = numbers.end,
            None => self.owed.push(numbers),
        }
    }
}
