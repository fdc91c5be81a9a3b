//! HTTP/1.1 for `object_store`, over the same TLS as every other client here.
//!
//! A call fails once nothing has moved for the time-out, so a slow link takes as long as it needs.
//! No request is ever sent twice from here.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use flumen_wire::tls::Connector;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
    HttpService,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// A page of a listing has up to 1,000 keys of 1 KiB, and some servers give ten times as many.
const MAX_REPLY_BYTES: u64 = 16 << 20;

/// Servers and firewalls drop idle connections, and not all of them say so.
const LONGEST_IDLE: Duration = Duration::from_secs(5);

/// Among a request's extensions, another bound for its reply.
#[derive(Clone, Copy)]
pub(super) struct MaxReplyBytes(pub u64);

#[derive(Clone)]
pub(super) struct Transport {
    tls: Option<Connector>,
    timeout: Duration,
    idle: Arc<Mutex<Vec<Connection>>>,
}

struct Connection {
    /// The scheme, the host and the port.
    origin: String,
    sender: SendRequest<Watched>,
    used_at: Instant,
    /// Dropping it closes the socket, and frees a body that is being sent.
    _task: JoinSet<hyper::Result<()>>,
}

/// When a call last moved.
#[derive(Clone)]
struct Progress(Arc<Mutex<Instant>>);

/// A request's body, which notes its progress.
struct Watched {
    body: HttpRequestBody,
    progress: Progress,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

impl Transport {
    pub(super) fn new(tls: Option<Connector>, timeout: Duration) -> Self {
        Self { tls, timeout, idle: Arc::default() }
    }

    async fn exchange(&self, request: HttpRequest, progress: &Progress) -> Result<HttpResponse, HttpError> {
        let (mut head, body) = request.into_parts();
        let uri = std::mem::take(&mut head.uri);
        let host = uri.authority().map_or("", |authority| authority.as_str());
        let failure = |kind, cause: &dyn fmt::Display| {
            HttpError::new(kind, io::Error::other(format!("{host}: {cause}")))
        };
        let broken = |error: hyper::Error| {
            failure(HttpErrorKind::Interrupted, &format!("{:#}", anyhow::Error::from(error)))
        };
        let connection = self.connection(&uri).await;
        let mut connection = connection.map_err(|error| failure(HttpErrorKind::Connect, &error))?;

        head.uri = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        head.headers.insert(HOST, HeaderValue::from_str(host).expect("an authority is a valid value"));
        head.headers
            .insert(USER_AGENT, HeaderValue::from_static(concat!("flumen/", env!("CARGO_PKG_VERSION"))));
        let max_bytes = head.extensions.get().map_or(MAX_REPLY_BYTES, |MaxReplyBytes(bytes)| *bytes);
        let request = Request::from_parts(head, Watched { body, progress: progress.clone() });
        let (head, mut body) = connection.sender.send_request(request).await.map_err(broken)?.into_parts();
        let (max_bytes, mut bytes) =
            (if head.status.is_success() { max_bytes } else { MAX_REPLY_BYTES }, Vec::new());
        while let Some(frame) = body.frame().await {
            progress.note();
            bytes.extend_from_slice(&frame.map_err(broken)?.into_data().unwrap_or_default());
            if bytes.len() as u64 > max_bytes {
                return Err(failure(
                    HttpErrorKind::Decode,
                    &format_args!("the reply has over {max_bytes} bytes"),
                ));
            }
        }

        // A refusal can come before the whole request has gone.
        if head.status.is_success() {
            connection.used_at = Instant::now();
            lock(&self.idle).push(connection);
        }
        // The library would drop both the header and the body.
        if head.status.is_redirection() {
            let region = head.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
            let advice = region
                .map_or("set fs.s3a.endpoint and fs.s3a.endpoint.region".to_owned(), |region| {
                    format!("set fs.s3a.endpoint.region to {region}")
                });
            return Err(failure(HttpErrorKind::Unknown, &format_args!("the bucket is elsewhere; {advice}")));
        }
        Ok(Response::from_parts(head, bytes.into()))
    }

    async fn connection(&self, uri: &Uri) -> io::Result<Connection> {
        let (host, is_secure) = (uri.host().unwrap_or_default(), uri.scheme_str() == Some("https"));
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let origin = format!("{is_secure} {host} {port}");
        while let Some(mut connection) = self.take_idle(&origin) {
            if connection.sender.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        let stream = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
        stream.set_nodelay(true)?;
        match (is_secure, &self.tls) {
            (false, _) => Connection::over(stream, origin).await,
            (true, Some(tls)) => Connection::over(tls.connect(host, stream).await?, origin).await,
            (true, None) => Err(io::Error::other("this address must be one of http://")),
        }
    }

    fn take_idle(&self, origin: &str) -> Option<Connection> {
        let mut idle = lock(&self.idle);
        idle.retain(|connection| connection.used_at.elapsed() < LONGEST_IDLE);
        let index = idle.iter().rposition(|connection| connection.origin == origin)?;
        Some(idle.remove(index))
    }
}

impl Connection {
    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: String,
    ) -> io::Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        Ok(Self { origin, sender, used_at: Instant::now(), _task: JoinSet::from_iter([connection]) })
    }
}

impl Progress {
    fn note(&self) {
        *lock(&self.0) = Instant::now();
    }

    /// Ends once nothing has moved for so long.
    async fn stall(&self, timeout: Duration) {
        let deadline = || *lock(&self.0) + timeout;
        while deadline() > Instant::now() {
            sleep_until(deadline()).await;
        }
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let progress = Progress(Arc::new(Mutex::new(Instant::now())));
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        tokio::select! {
            biased;
            response = self.exchange(request, &progress) => response,
            () = progress.stall(self.timeout) => {
                let cause = io::Error::other(format!("{host}: no answer within {:?}", self.timeout));
                Err(HttpError::new(HttpErrorKind::Timeout, cause))
            }
        }
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

impl Body for Watched {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        self.progress.note();
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
