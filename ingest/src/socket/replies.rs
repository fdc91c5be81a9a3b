//! Replies that a sender has not taken yet.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::ErrorKind;

use flumen_wal::Ack;

use super::link::Link;

/// A sender that reads no replies is not read from either, once this many runs of them are owed.
const MAX_OWED_RUNS: usize = 64;

const REPLIES_PER_WRITE: usize = 4096;

/// They are only counted, so a sender that writes a whole file before it reads costs no memory, and
/// does not deadlock.
#[derive(Default)]
pub(crate) struct Replies {
    /// None is written before all of these have come.
    pub awaited: Vec<Ack>,
    /// Each text, and how many bytes of its repeats are still to be written.
    owed: VecDeque<(Cow<'static, str>, usize)>,
}

impl Replies {
    pub(super) fn is_empty(&self) -> bool {
        self.owed.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.owed.len() < MAX_OWED_RUNS
    }

    pub(crate) fn owe(&mut self, reply: Cow<'static, str>, count: usize) {
        let more = count * reply.len();
        match self.owed.back_mut() {
            Some((last, bytes)) if *last == reply => *bytes += more,
            _ => self.owed.push_back((reply, more)),
        }
    }

    /// Writes as many as the socket takes now.
    pub(super) async fn write_to(&mut self, link: &mut Link) -> flumen_wal::Result<()> {
        for ack in std::mem::take(&mut self.awaited) {
            ack.await?;
        }
        while let Some((reply, bytes)) = self.owed.front_mut() {
            let repeats = bytes.div_ceil(reply.len());
            let text = reply.repeat(repeats.min(REPLIES_PER_WRITE));
            match link.try_write(&text.as_bytes()[repeats * reply.len() - *bytes..]) {
                Ok(written) => *bytes -= written,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // The sender is gone. What it sent before is still there to be read.
                Err(_) => *bytes = 0,
            }
            self.owed.pop_front_if(|(_, bytes)| *bytes == 0);
        }
        link.flush();
        Ok(())
    }
}
