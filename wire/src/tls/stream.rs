//! A connection after its handshake, and the words for what goes wrong.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::rustls::{AlertDescription, CertificateError, Error, InvalidMessage};

/// TLS over `S`. What is written may wait for a flush. An end without `close_notify` is the error
/// `UnexpectedEof`. Under TLS 1.3 a client learns at its first read that its certificate was refused.
pub struct TlsStream<S>(Box<tokio_rustls::TlsStream<S>>);

impl<S> TlsStream<S> {
    pub(super) fn new(stream: impl Into<tokio_rustls::TlsStream<S>>) -> Self {
        Self(Box::new(stream.into()))
    }

    /// The stream below.
    pub fn get_ref(&self) -> &S {
        self.0.get_ref().0
    }

    fn inner(self: Pin<&mut Self>) -> Pin<&mut tokio_rustls::TlsStream<S>>
    where
        S: Unpin,
    {
        Pin::new(&mut *self.get_mut().0)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.inner().poll_read(context, buffer).map_err(explain)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncBufRead for TlsStream<S> {
    fn poll_fill_buf(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        self.inner().poll_fill_buf(context).map_err(explain)
    }

    fn consume(self: Pin<&mut Self>, amount: usize) {
        self.inner().consume(amount);
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.inner().poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_shutdown(context)
    }
}

/// Replaces an error of rustls with what an operator can do about it.
pub(super) fn explain(error: io::Error) -> io::Error {
    use AlertDescription::*;
    const LISTS: &str = "compare both sides' protocols and cipher suites; only TLS 1.2 and 1.3 with ECDHE and GCM or ChaCha20 are spoken here";
    let Some(cause) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else { return error };
    let advice = match cause {
        Error::InvalidCertificate(CertificateError::Other(why)) => why.to_string(),
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "the peer does not speak TLS; turn it on or off on both sides".to_owned(),
        Error::NoCertificatesPresented => {
            "the client has no certificate, and `client-auth` requires one".to_owned()
        }
        Error::AlertReceived(CertificateRequired) => {
            "the server requires a client certificate; set `keystore`".to_owned()
        }
        Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateUnknown
            | CertificateExpired
            | UnknownCA
            | UnsupportedCertificate),
        ) => format!(
            "the peer refuses our certificate ({alert:?}); check `keystore` against its trust store and log"
        ),
        Error::AlertReceived(alert @ (HandshakeFailure | ProtocolVersion | InsufficientSecurity)) => {
            format!(
                "the peer refuses the handshake ({alert:?}); it may want a client certificate, or else {LISTS}"
            )
        }
        Error::PeerIncompatible(why) => format!("the peer is incompatible ({why:?}); {LISTS}"),
        other => other.to_string(),
    };
    io::Error::new(error.kind(), format!("TLS: {advice}"))
}
