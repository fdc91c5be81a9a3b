//! One sender's calls and their answers. Calls are stored as they come, and answered in order once they are synced.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flumen_component::Printable;
use flumen_wal::{Ack, Batch, Error};
use flumen_wire::deflate::{self, Deflated};
use flumen_wire::rpc::{Answer, Call, Dialect, Responder, Stream};
use flumen_wire::tls::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::filter::Filter;
use super::inbox::{Arrival, Inbox};
use crate::gather::Gatherer;
use crate::outlet::FULL_LOG_POLL;
use crate::socket::Shared;
use crate::socket::listener::Closing;

/// A call waits this long for a full channel, as in Flume. Its sender gives up much later.
const ROOM_TIME: Duration = Duration::from_secs(3);

/// A sender that is silent for this long in the middle of a message is gone.
const STALL_TIME: Duration = Duration::from_secs(120);

/// Closing with input unread would reset the connection, and lose the last replies. It is discarded for this long.
const DISCARDING_TIME: Duration = Duration::from_secs(1);

/// A sender that reads no replies is not read from either, once it is owed this many.
const MAX_OWED: usize = 256;

pub(super) struct Rules {
    pub dialect: Dialect,
    pub max_bytes: usize,
    pub filter: Option<Filter>,
    pub tls: Option<Acceptor>,
}

/// A reply, and what must be durable before it.
type Owed = (Vec<u8>, Vec<Ack>);

struct Exchange<'a> {
    shared: &'a Shared,
    rules: &'a Rules,
    peer: SocketAddr,
}

pub(super) async fn serve(
    socket: TcpStream,
    shared: Rc<Shared>,
    mut closing: Closing,
    rules: Arc<Rules>,
) -> Result<()> {
    let Ok(peer) = socket.peer_addr() else { return Ok(()) };
    let exchange = Exchange { shared: &shared, rules: &rules, peer };
    let stream = tokio::select! {
        stream = exchange.open(socket) => stream,
        () = closing.begun() => None,
    };
    let Some((mut input, output)) = stream.map(tokio::io::split) else { return Ok(()) };
    let (owe, owed) = mpsc::channel(MAX_OWED);
    let (taken, answered) = tokio::join!(exchange.take_calls(&mut input, owe, closing), answer(output, owed));
    let _ = timeout(DISCARDING_TIME, tokio::io::copy(&mut input, &mut tokio::io::sink())).await;
    taken.and(answered)
}

async fn answer(mut output: impl AsyncWrite + Unpin, mut owed: mpsc::Receiver<Owed>) -> Result<()> {
    while let Some((reply, acks)) = owed.recv().await {
        for ack in acks {
            ack.await?;
        }
        if output.write_all(&reply).await.and(output.flush().await).is_err() {
            return Ok(());
        }
    }
    let _ = output.shutdown().await;
    Ok(())
}

impl Exchange<'_> {
    /// Finds the layers that the sender has put on. Flume 1.9 has deflate inside TLS, and later ones outside.
    async fn open(&self, socket: TcpStream) -> Option<Box<dyn Stream>> {
        if let Some(filter) = self.rules.filter.clone() {
            let address = self.peer.ip();
            if !tokio::task::spawn_blocking(move || filter.admits(address)).await.ok()? {
                self.report("ipFilterRules do not let it in");
                return None;
            }
        }
        let (stream, is_deflated) = timeout(STALL_TIME, self.inflate_if_deflated(socket)).await.ok()?.ok()?;
        let Some(tls) = &self.rules.tls else { return Some(stream) };
        let stream = tls.accept(stream).await.inspect_err(|error| tls.report(self.peer, error)).ok()?;
        if is_deflated {
            return Some(Box::new(stream));
        }
        self.inflate_if_deflated(stream).await.ok().map(|(stream, _)| stream)
    }

    /// No plain frame begins as deflate does: it would be a serial number or a size of two billion.
    async fn inflate_if_deflated(
        &self,
        stream: impl Stream + 'static,
    ) -> io::Result<(Box<dyn Stream>, bool)> {
        let mut stream = BufReader::with_capacity(2, stream);
        match stream.fill_buf().await? {
            [deflate::FIRST_BYTE, ..] if self.rules.dialect == Dialect::Avro => {
                Ok((Box::new(Deflated::new(stream, 0)), true))
            }
            [0x16, 0x03] if self.rules.tls.is_none() => {
                self.report("it speaks TLS, and ssl is not true here");
                Err(ErrorKind::InvalidData.into())
            }
            _ => Ok((Box::new(stream), false)),
        }
    }

    async fn take_calls(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        owe: mpsc::Sender<Owed>,
        mut closing: Closing,
    ) -> Result<()> {
        let Rules { mut dialect, max_bytes, .. } = *self.rules;
        let (mut inbox, mut responder) =
            (Inbox::new(self.shared, dialect, max_bytes), Responder::new(dialect, max_bytes));
        loop {
            let (serial, mut held) = match inbox.take() {
                Some(Arrival::Message(serial, held)) => (serial, held),
                Some(Arrival::TooLarge(serial, size)) => {
                    let (why, reply) = responder.refuse_unread(serial, size);
                    self.report(why);
                    let _ = owe.send((reply.unwrap_or_default(), Vec::new())).await;
                    return Ok(());
                }
                None if self.receive(&mut inbox, input, &mut closing).await => continue,
                None => return Ok(()),
            };
            let Ok(slot) = owe.reserve().await else { return Ok(()) };
            let has_room = self.wait_for_room().await;
            let (call, batch) = match held.take(&[]).map_err(|error| error.to_string()).and_then(|message| {
                let mut events = Gatherer::with_room_for(message.len());
                let call =
                    responder.read(serial, &message, |body, headers| events.push(body, headers.iter()))?;
                Ok((call, events.finish()))
            }) {
                Ok(read) => read,
                Err(why) => {
                    self.report(why);
                    return Ok(());
                }
            };
            let (answer, acks) = self.store(&call, batch, has_room)?;
            slot.send((call.reply(&answer), acks));
            if call.turns_native {
                dialect = Dialect::Native;
                inbox = Inbox::new(self.shared, dialect, max_bytes);
            }
            // A Flumen has more calls on their way, and they must not get ahead of this one.
            if dialect == Dialect::Native && answer != Answer::Stored {
                return Ok(());
            }
            // Or a flood would keep the thread for as long as it lasts.
            tokio::task::yield_now().await;
        }
    }

    /// Returns whether the connection goes on.
    async fn receive(
        &self,
        inbox: &mut Inbox<'_>,
        input: &mut (impl AsyncRead + Unpin),
        closing: &mut Closing,
    ) -> bool {
        let may_stall = inbox.is_within_message();
        let filled = tokio::select! {
            biased;
            () = closing.begun() => return false,
            filled = inbox.fill(input) => filled,
            () = async { sleep(STALL_TIME).await }, if may_stall => return false,
        };
        filled.unwrap_or_else(|error| {
            // A broken link is the sender's to report.
            use ErrorKind::{ConnectionReset, TimedOut, UnexpectedEof};
            if !matches!(error.kind(), ConnectionReset | TimedOut | UnexpectedEof) {
                self.report(error);
            }
            false
        })
    }

    async fn wait_for_room(&self) -> bool {
        let gives_up_at = Instant::now() + ROOM_TIME;
        while !self.shared.outlet.borrow().has_room() {
            if Instant::now() >= gives_up_at || self.shared.outlet.borrow().stop().is_raised() {
                return false;
            }
            sleep(FULL_LOG_POLL).await;
        }
        true
    }

    fn store(&self, call: &Call, batch: Batch<'_>, has_room: bool) -> Result<(Answer, Vec<Ack>)> {
        let refuse = |why: String| {
            self.report(&why);
            Ok((Answer::Refused(why), Vec::new()))
        };
        self.shared.outlet.borrow_mut().waits_for_letters = false;
        let sent = match (&call.refusal, &call.stamp) {
            (Some(why), _) => return refuse(why.clone()),
            _ if !has_room => Err(Error::Full),
            _ if batch.is_empty() => Ok(Vec::new()),
            (_, stamp) => {
                let outlet = &mut *self.shared.outlet.borrow_mut();
                outlet.mark_origins(&batch, None).and_then(|()| match stamp {
                    Some(stamp) => outlet.send_once(&batch, stamp),
                    None => outlet.send(&batch),
                })
            }
        };
        match sent {
            Ok(acks) => Ok((Answer::Stored, acks)),
            Err(Error::Full) => Ok((Answer::Full, Vec::new())),
            Err(error @ Error::TooLarge(_)) => refuse(error.to_string()),
            Err(error) => Err(error.into()),
        }
    }

    /// Its events stay with the sender, so none is counted as lost.
    fn report(&self, why: impl Display) {
        let outlet = self.shared.outlet.borrow();
        if let Some(total) = outlet.meter().read_failures.add_until_doubled(1) {
            let (name, peer) = (outlet.source_name(), self.peer);
            tracing::warn!(
                "{}",
                Printable(format_args!("source {name} has refused {peer}: {why} ({total} refusals so far)"))
            );
        }
    }
}
