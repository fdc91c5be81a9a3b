//! One connection's requests and their answers. 200 means that the events are synced.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flumen_wire::tls::Acceptor;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::handler::{Handler, Head};
use crate::socket::Shared;
use crate::socket::held::Held;
use crate::socket::link::Link;
use crate::socket::listener::Closing;

/// A sender has this long for a request's head, and between two pieces of its body.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// Many clients read no answer before they have sent all. What is refused is discarded for this long.
const DISCARDING_TIME: Duration = Duration::from_secs(5);

/// Each connection has a buffer of this size, which is also the limit on a head, as in Flume.
const BUFFER_BYTES: usize = 8 << 10;

pub(super) struct Rules {
    pub handler: Handler,
    pub max_bytes: usize,
    pub mandatory_parameters: Vec<String>,
}

/// An answer other than 200, with its cause.
pub(super) struct Refusal(pub StatusCode, pub String);

fn unavailable(cause: impl ToString) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}

pub(super) async fn serve(
    stream: TcpStream,
    tls: Option<Acceptor>,
    shared: Rc<Shared>,
    mut closing: Closing,
    rules: Arc<Rules>,
) -> Result<()> {
    let Some(mut link) = Link::open(stream, tls, &mut closing).await else { return Ok(()) };
    // One that says nothing gets no buffers.
    tokio::select! {
        biased;
        has_spoken = link.has_spoken() => if !has_spoken { return Ok(()) },
        () = closing.begun() => return Ok(()),
        () = tokio::time::sleep(IDLE_TIME) => return Ok(()),
    }
    let service = hyper::service::service_fn(|request| {
        Box::pin(async { Ok::<_, Infallible>(response(store(request, &shared, &rules).await)) })
    });
    let mut connection = Box::pin(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIME)
            .max_buf_size(BUFFER_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(link), service),
    );
    tokio::select! {
        _ = &mut connection => return Ok(()),
        () = closing.begun() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
    Ok(())
}

fn response(stored: Result<(), Refusal>) -> Response<String> {
    let Err(Refusal(status, cause)) = stored else { return Response::default() };
    let mut response = Response::new(format!("{cause:.1000}\n"));
    *response.status_mut() = status;
    let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    set(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    match status {
        StatusCode::SERVICE_UNAVAILABLE => set(header::RETRY_AFTER, "1"),
        StatusCode::METHOD_NOT_ALLOWED => set(header::ALLOW, "GET, POST"),
        _ => None,
    };
    response
}

async fn store(request: Request<Incoming>, shared: &Shared, rules: &Rules) -> Result<(), Refusal> {
    let (head, mut body) = Head::take(request);
    let mut held = Held::new(&shared.allowance);
    let received = match head.method {
        Method::GET | Method::POST => receive(&mut body, &mut held, rules.max_bytes).await,
        Method::TRACE | Method::OPTIONS => {
            Err(Refusal(StatusCode::FORBIDDEN, "send events with POST".into()))
        }
        _ => Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "send events with POST".into())),
    };
    if let Err(refusal) = received {
        // Asking for a body that has been held back would have it sent.
        if held.len() > 0 || !head.holds_body_back {
            held.clear();
            let _ =
                timeout(DISCARDING_TIME, async { while let Ok(Some(_)) = next_piece(&mut body).await {} })
                    .await;
        }
        return Err(refusal);
    }
    if !shared.outlet.borrow().has_room() {
        return Err(unavailable("the channel is full"));
    }
    let acks = {
        let batch =
            rules.handler.events(&head, held.take(&[]).map_err(unavailable)?, &rules.mandatory_parameters)?;
        let outlet = &mut *shared.outlet.borrow_mut();
        outlet.waits_for_letters = false;
        outlet.send(&batch).map_err(not_stored)?
    };
    for ack in acks {
        ack.await.map_err(not_stored)?;
    }
    Ok(())
}

/// The cause names our files, and the agent reports it.
fn not_stored(error: flumen_wal::Error) -> Refusal {
    match error {
        flumen_wal::Error::TooLarge(_) => Refusal(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()),
        _ => unavailable("the channel takes no events now"),
    }
}

async fn receive(body: &mut Incoming, held: &mut Held, max_bytes: usize) -> Result<(), Refusal> {
    let mut coming = body.size_hint().lower();
    while held.len() as u64 + coming <= max_bytes as u64 {
        let Some(piece) = next_piece(body).await? else { return Ok(()) };
        held.push(&piece)
            .map_err(|error| unavailable(format!("the request cannot be held now: {}", error.kind())))?;
        coming = 0;
    }
    Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("the request has over {max_bytes} bytes")))
}

async fn next_piece(body: &mut Incoming) -> Result<Option<Bytes>, Refusal> {
    let frame = poll_fn(|context| Pin::new(&mut *body).poll_frame(context));
    match timeout(IDLE_TIME, frame).await {
        Ok(None) => Ok(None),
        Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
        Ok(Some(Err(error))) => Err(Refusal(StatusCode::BAD_REQUEST, error.to_string())),
        Err(_) => Err(Refusal(StatusCode::REQUEST_TIMEOUT, "the request has stalled".into())),
    }
}
