//! The messages that one connection has sent, held in bounded memory until they are whole.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::{io, mem};

use flumen_wire::rpc::{Deframer, Dialect, TooLarge};
use tokio::io::{AsyncRead, ReadBuf};

use crate::lines::CHUNK_BYTES;
use crate::socket::Shared;
use crate::socket::held::Held;

/// A read goes this far past the message that it is in, which bounds how many can wait.
const READ_AHEAD_BYTES: usize = 32 << 10;

pub(super) enum Arrival {
    /// With its serial number.
    Message(u32, Held),
    /// Nothing can be read after it.
    TooLarge(u32, TooLarge),
}

pub(super) struct Inbox<'a> {
    shared: &'a Shared,
    deframer: Deframer,
    unfinished: Held,
    arrived: VecDeque<Arrival>,
}

impl<'a> Inbox<'a> {
    pub(super) fn new(shared: &'a Shared, dialect: Dialect, max_bytes: usize) -> Self {
        let (deframer, unfinished) = (Deframer::new(dialect, max_bytes), Held::new(&shared.allowance));
        Self { shared, deframer, unfinished, arrived: VecDeque::new() }
    }

    pub(super) fn take(&mut self) -> Option<Arrival> {
        self.arrived.pop_front()
    }

    pub(super) fn is_within_message(&self) -> bool {
        self.unfinished.len() > 0
    }

    /// Reads once, and returns whether more may come. Nothing is lost if this is dropped.
    pub(super) async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        poll_fn(|context| {
            let buffer = &mut *self.shared.buffer.borrow_mut();
            buffer.resize(CHUNK_BYTES, 0);
            let mut read =
                ReadBuf::new(&mut buffer[..CHUNK_BYTES.min(self.deframer.wanted() + READ_AHEAD_BYTES)]);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut read))?;
            Poll::Ready(self.feed(read.filled()).map(|()| !read.filled().is_empty()))
        })
        .await
    }

    fn feed(&mut self, mut input: &[u8]) -> io::Result<()> {
        loop {
            match self.deframer.take(&mut input) {
                Ok(None) => return Ok(()),
                Ok(Some(piece)) => {
                    self.unfinished.push(piece.bytes)?;
                    if piece.is_last {
                        let message = mem::replace(&mut self.unfinished, Held::new(&self.shared.allowance));
                        self.arrived.push_back(Arrival::Message(self.deframer.serial(), message));
                    }
                }
                Err(size) => {
                    self.arrived.push_back(Arrival::TooLarge(self.deframer.serial(), size));
                    return Ok(());
                }
            }
        }
    }
}
