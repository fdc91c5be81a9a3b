//! A sender's connection, plain or under TLS.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use flumen_wire::tls::{Acceptor, TlsStream};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, Interest, ReadBuf, Ready};
use tokio::net::TcpStream;

use super::listener::Closing;

/// How long a handshake may go on after a stop. The sender's half may be over, and its messages on their way.
const LAST_HANDSHAKE: Duration = Duration::from_millis(500);

/// A stream, which can also be waited for first and read later, so that waiting takes no buffer.
pub struct Link(Layer);

enum Layer {
    Plain(TcpStream),
    Tls(Secured),
}

struct Secured {
    stream: TlsStream<TcpStream>,
    /// Whether a read may yield something that the socket no longer announces.
    has_unread: bool,
    /// Whether something that was written waits for room in the socket.
    has_unsent: bool,
    has_failed: bool,
}

impl Link {
    /// Answers the handshake, if there is `tls`. `None` if that fails, which is reported.
    pub async fn open(stream: TcpStream, tls: Option<Acceptor>, closing: &mut Closing) -> Option<Self> {
        let Some(tls) = tls else { return Some(Self(Layer::Plain(stream))) };
        let peer = stream.peer_addr().ok()?;
        let handshake = async {
            tokio::select! {
                accepted = tls.accept(stream) => accepted.inspect_err(|error| tls.report(peer, error)).ok(),
                () = async { closing.begun().await; tokio::time::sleep(LAST_HANDSHAKE).await } => None,
            }
        };
        let stream = Box::pin(handshake).await?;
        Some(Self(Layer::Tls(Secured { stream, has_unread: true, has_unsent: false, has_failed: false })))
    }

    /// As [`TcpStream::ready`].
    pub(super) async fn ready(&self, interest: Interest) -> io::Result<Ready> {
        match &self.0 {
            Layer::Plain(stream) => stream.ready(interest).await,
            Layer::Tls(secured) if secured.has_unread && interest.is_readable() => Ok(Ready::READABLE),
            Layer::Tls(secured) => secured.stream.get_ref().ready(interest).await,
        }
    }

    /// Waits for the first byte, or the end.
    pub(crate) async fn has_spoken(&mut self) -> bool {
        match &mut self.0 {
            Layer::Plain(stream) => stream.peek(&mut [0]).await.is_ok(),
            Layer::Tls(Secured { stream, .. }) => {
                poll_fn(|context| Pin::new(&mut *stream).poll_fill_buf(context).map(|read| read.is_ok()))
                    .await
            }
        }
    }

    /// As [`TcpStream::try_read`]. An end without `close_notify` is an error.
    pub(super) fn try_read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Layer::Plain(stream) => stream.try_read(buffer),
            Layer::Tls(secured) => secured.try_read(buffer),
        }
    }

    /// As [`TcpStream::try_write`]. [`Self::flush`] must follow.
    pub(super) fn try_write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush();
        match &mut self.0 {
            Layer::Plain(stream) => stream.try_write(bytes),
            Layer::Tls(secured) if secured.has_unsent => Err(ErrorKind::WouldBlock.into()),
            Layer::Tls(secured) => match Pin::new(&mut secured.stream).poll_write(&mut no_waiting(), bytes) {
                Poll::Ready(written) => written,
                Poll::Pending => Err(ErrorKind::WouldBlock.into()),
            },
        }
    }

    /// Hands the socket as much as it takes now of what was written.
    pub(super) fn flush(&mut self) {
        if let Layer::Tls(Secured { stream, has_unsent, .. }) = &mut self.0 {
            *has_unsent = Pin::new(stream).poll_flush(&mut no_waiting()).is_pending();
        }
    }

    /// Whether the last flush left something.
    pub(super) fn has_unsent(&self) -> bool {
        matches!(self.0, Layer::Tls(Secured { has_unsent: true, .. }))
    }

    /// Tells the sender that nothing more will come, if that needs no waiting.
    pub(super) fn close_output(&mut self) {
        let _ = Pin::new(self).poll_shutdown(&mut no_waiting());
    }
}

fn no_waiting() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl Secured {
    /// Joins records, so that batches are as large as on a plain connection.
    fn try_read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (mut buffer, mut has_ended) = (ReadBuf::new(buffer), false);
        while buffer.remaining() > 0 && !has_ended {
            let before = buffer.remaining();
            match Pin::new(&mut self.stream).poll_read(&mut no_waiting(), &mut buffer) {
                Poll::Ready(Ok(())) => has_ended = buffer.remaining() == before,
                // The records before a bad one can still be read.
                Poll::Ready(Err(_)) if !self.has_failed => self.has_failed = true,
                Poll::Ready(Err(_)) | Poll::Pending => break,
            }
        }
        self.has_unread = buffer.remaining() == 0 || has_ended || self.has_failed;
        match buffer.filled().len() {
            0 if self.has_failed => Err(ErrorKind::ConnectionAborted.into()),
            0 if !has_ended => Err(ErrorKind::WouldBlock.into()),
            read => Ok(read),
        }
    }
}

macro_rules! on_either {
    ($link:ident.$method:ident($($argument:ident),*)) => {
        match &mut $link.get_mut().0 {
            Layer::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Layer::Tls(secured) => Pin::new(&mut secured.stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Link {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        on_either!(self.poll_read(context, buffer))
    }
}

impl AsyncWrite for Link {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        on_either!(self.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_shutdown(context))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        on_either!(self.poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        matches!(self.0, Layer::Plain(_))
    }
}
