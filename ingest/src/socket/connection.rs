//! One sender's stream of messages.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::Interest;
use tokio::time::sleep;

use super::Shared;
use super::held::Held;
use super::link::Link;
use super::listener::Closing;
use super::messages::{Dropped, Messages, Next, Taker};
use super::replies::Replies;
use crate::Outlet;
use crate::charset::Decoder;
use crate::lines::{CHUNK_BYTES, MaxBytes};
use crate::outlet::FULL_LOG_POLL;

/// After a stop, a connection is closed once nothing has come for this long.
const LAST_WORD: Duration = Duration::from_millis(100);

/// So many syncs may be outstanding before a sender is answered.
const MAX_AWAITED: usize = 16;

/// What a source makes of a connection's bytes.
pub(crate) trait Protocol {
    /// Whether the sender is ever told anything.
    const REPLIES: bool;

    /// As [`Taker::take`].
    fn take(&mut self, input: &[u8], outlet: &mut Outlet, replies: &mut Replies) -> Result<(usize, Next)>;

    /// Answers a message that is not stored.
    fn refuse(&mut self, _why: &Dropped, _replies: &mut Replies) {}

    /// Takes the front of a message whose sender did not finish it.
    fn take_cut(&mut self, _front: &[u8], _outlet: &mut Outlet) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Connection<P> {
    pub link: Link,
    pub shared: Rc<Shared>,
    pub protocol: P,
    pub max_bytes: MaxBytes,
    pub decoder: Option<Decoder>,
}

#[derive(PartialEq, Eq)]
enum State {
    Open,
    /// The source is stopping, and takes what is on its way.
    Closing,
    Ended,
}

impl<P: Protocol> Connection<P> {
    pub(crate) async fn serve(mut self, mut closing: Closing) -> Result<()> {
        let mut messages = Messages::new(self.max_bytes.0, Held::new(&self.shared.allowance));
        let (mut replies, mut state, mut has_read) = (Replies::default(), State::Open, false);
        loop {
            // While a flood lasts, the next read need not wait for the last one's sync.
            if !std::mem::take(&mut has_read) || replies.awaited.len() >= MAX_AWAITED || state == State::Ended
            {
                replies.write_to(&mut self.link).await?;
            }
            let reads = state != State::Ended && replies.has_room();
            let interest = match (reads, replies.is_empty() && !self.link.has_unsent()) {
                (true, true) => Interest::READABLE,
                (true, false) => Interest::READABLE | Interest::WRITABLE,
                (false, false) => Interest::WRITABLE,
                (false, true) => {
                    self.link.close_output();
                    return Ok(());
                }
            };
            let ready = tokio::select! {
                biased;
                () = closing.begun(), if state == State::Open => {
                    // A sender that gets no replies learns only in this way that it should hold its messages.
                    if !P::REPLIES {
                        self.link.close_output();
                    }
                    state = State::Closing;
                    continue;
                }
                ready = self.link.ready(interest) => ready.ok(),
                () = async { sleep(LAST_WORD).await }, if state == State::Closing => None,
            };
            let Some(ready) = ready else { return self.end(&mut messages, &mut replies, false) };
            if !reads || !ready.is_readable() {
                continue;
            }
            while self.must_wait() {
                replies.write_to(&mut self.link).await?;
                sleep(FULL_LOG_POLL).await;
            }
            if !self.read(&mut messages, &mut replies)? {
                state = State::Ended;
            }
            has_read = true;
            // Or a flood would keep the thread for as long as it lasts.
            tokio::task::yield_now().await;
        }
    }

    /// After a stop, what a sender takes for delivered is read all the same, so that it is counted.
    fn must_wait(&self) -> bool {
        let outlet = self.shared.outlet.borrow();
        !outlet.has_room() && (P::REPLIES || !outlet.stop().is_raised())
    }

    /// Returns whether more may come.
    fn read(&mut self, messages: &mut Messages, replies: &mut Replies) -> Result<bool> {
        let shared = Rc::clone(&self.shared);
        let buffer = &mut *shared.buffer.borrow_mut();
        buffer.resize(CHUNK_BYTES, 0);
        match self.link.try_read(buffer) {
            Ok(0) => self.end(messages, replies, true).map(|()| false),
            Ok(read) => {
                let decoded = self.decoder.as_mut().map(|decoder| decoder.decode(&buffer[..read]));
                self.feed(decoded.as_deref().map_or(&buffer[..read], str::as_bytes), messages, replies)
                    .map(|()| true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(true),
            Err(_) => self.end(messages, replies, false).map(|()| false),
        }
    }

    fn feed(&mut self, input: &[u8], messages: &mut Messages, replies: &mut Replies) -> Result<()> {
        let outlet = &mut *self.shared.outlet.borrow_mut();
        messages.feed(input, &mut Turn { protocol: &mut self.protocol, outlet, replies })
    }

    /// A last line needs no line feed if its sender `has_finished`.
    fn end(&mut self, messages: &mut Messages, replies: &mut Replies, has_finished: bool) -> Result<()> {
        match messages.take_rest() {
            Ok((rest, _)) if rest.is_empty() => Ok(()),
            Ok((mut line, true)) if has_finished => {
                line.push(b'\n');
                self.feed(&line, messages, replies)
            }
            Ok((front, _)) => self.protocol.take_cut(&front, &mut self.shared.outlet.borrow_mut()),
            Err(error) => {
                self.shared
                    .outlet
                    .borrow()
                    .report_lost(1, format_args!("cannot read a message back: {error}"));
                Ok(())
            }
        }
    }
}

/// A protocol with what it needs for one read.
struct Turn<'a, P> {
    protocol: &'a mut P,
    outlet: &'a mut Outlet,
    replies: &'a mut Replies,
}

impl<P: Protocol> Taker for Turn<'_, P> {
    type Error = anyhow::Error;

    fn take(&mut self, input: &[u8]) -> Result<(usize, Next)> {
        self.protocol.take(input, self.outlet, self.replies)
    }

    fn refuse(&mut self, why: Dropped) {
        self.protocol.refuse(&why, self.replies);
        match why {
            Dropped::TooLong => self.outlet.report_lost(1, "refused a message that is too long"),
            Dropped::NotHeld(error) => {
                self.outlet.report_lost(1, format_args!("cannot hold a long message: {error}"))
            }
        }
    }
}
