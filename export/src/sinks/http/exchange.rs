//! One request and its answer, on a connection that is kept.

use std::io;
use std::pin::Pin;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use flumen_component::Printable;
use flumen_wire::tls::Connector;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::endpoint::Endpoint;

/// The slowest link on which a large event still arrives.
const MIN_BYTES_PER_SECOND: f64 = 16_384.0;

/// An answer's body is read only to keep the connection, which is not worth more than this.
const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIME: Duration = Duration::from_secs(1);

/// So much of a refusal's body is kept, and so much of that shown once its secrets are hidden.
const KEPT_BYTES: usize = 8 << 10;
const SHOWN_CHARS: usize = 200;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

pub(super) struct Client {
    pub endpoint: Endpoint,
    pub tls: Option<Connector>,
    pub connect_time: Duration,
    pub request_time: Duration,
}

/// Closed when it is dropped.
pub(super) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub(super) struct Answer {
    /// With the start of its body, unless it is a success.
    response: Response<Vec<u8>>,
    /// If it can take another request.
    pub connection: Option<Connection>,
}

impl Client {
    /// A `kept` connection may have been closed by the server meanwhile, so if it breaks a new one is tried.
    pub(super) async fn post(&self, body: Bytes, kept: Option<Connection>) -> Result<Answer> {
        if let Some(connection) = kept
            && let Ok(answer) = self.exchange(connection, body.clone()).await?
        {
            return Ok(answer);
        }
        let connection = timeout(self.connect_time, Box::pin(self.connect())).await;
        let connection = connection.unwrap_or_else(|_| Err(anyhow!("connectTimeout has passed")));
        let answer = self.exchange(connection.context("cannot connect")?, body).await?;
        answer.map_err(|error| match error.is_parse() {
            true => anyhow!("the answer is not HTTP ({error}); check the URL's scheme and port"),
            false => anyhow::Error::new(error).context("no answer"),
        })
    }

    async fn connect(&self) -> Result<Connection> {
        let Endpoint { host, port, .. } = &self.endpoint;
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        let (input, output) = stream.into_split();
        let stream = tokio::io::join(input, Muffled(output));
        match &self.tls {
            Some(tls) => Connection::over(tls.connect(host, stream).await?).await,
            None => Connection::over(stream).await,
        }
    }

    /// The inner error is a broken connection, and the outer one a silent server.
    async fn exchange(&self, mut connection: Connection, body: Bytes) -> Result<hyper::Result<Answer>> {
        let limit = self.request_time + Duration::from_secs_f64(body.len() as f64 / MIN_BYTES_PER_SECOND);
        let head = async {
            connection.sender.ready().await?;
            connection.sender.send_request(self.endpoint.request(body)).await
        };
        let (head, body) = match timeout(limit, head).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(error)) => return Ok(Err(error)),
            Err(_) => return Err(anyhow!("no answer within requestTimeout")),
        };
        let (mut start, kept_bytes) = (Vec::new(), if head.status.is_success() { 0 } else { KEPT_BYTES });
        let has_ended = timeout(BODY_TIME, read_to_end(body, &mut start, kept_bytes)).await == Ok(true);
        Ok(Ok(Answer {
            response: Response::from_parts(head, start),
            connection: has_ended.then_some(connection),
        }))
    }
}

impl Connection {
    async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        let mut builder = http1::Builder::new();
        builder.title_case_headers(true).max_buf_size(MAX_BODY_BYTES);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, driver: tokio::spawn(driver).abort_handle() })
    }
}

/// Never fails a write. A server may refuse a large body and close without reading it, and its answer is
/// lost if the write's error comes first. The reading side sees the same end, after the answer.
struct Muffled(OwnedWriteHalf);

impl AsyncWrite for Muffled {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut TaskContext<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map(|written| Ok(written.unwrap_or(bytes.len())))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut TaskContext<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

/// Returns whether the end came.
async fn read_to_end(mut body: Incoming, start: &mut Vec<u8>, kept_bytes: usize) -> bool {
    let mut read = 0;
    while read <= MAX_BODY_BYTES {
        let piece = match body.frame().await {
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            end => return end.is_none(),
        };
        start.extend(piece.iter().take(kept_bytes - start.len()));
        read += piece.len();
    }
    false
}

impl Answer {
    pub(super) fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// How long the server asks to be left alone.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        let text = self.response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
        let pause = text.parse().ok().map(Duration::from_secs).or_else(|| {
            let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            time.duration_since(jiff::Timestamp::now()).try_into().ok()
        });
        Some(pause?.min(LONGEST_RETRY_AFTER))
    }

    /// Its status and its explanation, for people to read.
    pub(super) fn describe(&self) -> String {
        let (status, headers) = (self.status(), self.response.headers());
        let location = headers.get(header::LOCATION).filter(|_| status.is_redirection());
        let text = match location.map(HeaderValue::to_str) {
            Some(Ok(to)) => {
                let to = to.split('?').next().unwrap_or(to);
                format!("redirects are not followed; if {to} is right, set endpoint to it")
            }
            _ => String::from_utf8_lossy(self.response.body()).into_owned(),
        };
        let text = Printable(Vec::from_iter(text.split_whitespace()).join(" ")).to_string();
        format!("{status}{}{text:.SHOWN_CHARS$}", if text.is_empty() { "" } else { ": " })
    }
}
