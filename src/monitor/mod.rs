//! The monitor: a read-only HTTP server, turned on as Flume's is.

mod board;
mod flume;
mod prometheus;

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flumen_component::{Counter, Entry, Environment, Place, Printable, Section, Severity, Stop};
use flumen_ingest::{Link, Listener};
use flumen_wire::tls::{Acceptor, ServerKeys};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};

use crate::plan::{Invalid, Process};
pub(crate) use board::{Board, Shown, ShownLog, View};

const DEFAULT_PORT: u16 = 41414;
const PAGE: &str = include_str!("page.html");

/// More are closed at once, so that they cannot take the descriptors that the flow needs.
const MAX_CONNECTIONS: u64 = 64;

/// A connection has this long for each request's head, and this long in all.
const HEAD_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(60);

const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) struct Address {
    host: String,
    port: u16,
    tls: Option<Acceptor>,
}

impl Address {
    /// Where the system properties ask for a monitor, if they do.
    pub(crate) fn of(process: &Process, is_check: bool) -> Result<Option<Self>, Invalid> {
        let Some(kind) = process.property::<String>("flume.monitoring.type")? else { return Ok(None) };
        if !kind.eq_ignore_ascii_case("http") && !kind.ends_with(".HTTPMetricsServer") {
            tracing::warn!(
                "-Dflume.monitoring.type: {kind:?} is not available, so there is no monitoring; http is"
            );
            return Ok(None);
        }
        Ok(Some(Self {
            host: process.property("flume.monitoring.bind")?.unwrap_or("127.0.0.1".into()),
            port: process.property("flume.monitoring.port")?.unwrap_or(DEFAULT_PORT),
            tls: acceptor(&Environment { is_check, ..process.environment(1)? })?,
        }))
    }
}

/// A source's TLS keys, given as system properties.
fn acceptor(environment: &Environment) -> Result<Option<Acceptor>, Invalid> {
    let place = Place { file: Path::new("").into(), line: 0 };
    let entry = |value: &str| Entry { value: value.trim().to_owned(), place: place.clone() };
    let set = environment.properties.iter().filter(|(_, value)| !value.trim().is_empty());
    let (entries, mut problems) =
        (set.map(|(name, value)| (name.clone(), entry(value))).collect(), Vec::new());
    let mut section = Section::new("flume.monitoring.".into(), &entries, place, &mut problems);
    let tls = ServerKeys::read(&mut section).and_then(|keys| keys.acceptor(&mut section, environment));
    ["type", "bind", "port"].into_iter().for_each(|key| section.ignore(key));
    section.finish();
    for problem in problems {
        let text = format!("-D{}: {}", problem.key, problem.message);
        match problem.severity {
            Severity::Error => return Err(Invalid(text)),
            _ => tracing::warn!("{}", Printable(text)),
        }
    }
    Ok(tls.expect("no error was reported"))
}

/// Serves `board` for as long as the process lives.
pub(crate) fn start(Address { host, port, tls }: Address, board: Arc<Board>) -> Result<()> {
    let listener = Listener::bind(&host, &[port]).context("monitoring")?;
    let is_local = listener.addresses[0].ip().is_loopback();
    let reach = if is_local {
        ", for this machine only; -Dflume.monitoring.bind=0.0.0.0 opens it to all"
    } else {
        ""
    };
    let scheme = if tls.is_some() { "https" } else { "http" };
    tracing::info!("monitoring on {scheme}://{}/{reach}", listener.addresses[0]);
    std::thread::Builder::new().name("monitor".into()).spawn(move || {
        let open = Counter::default();
        listener.serve(&Stop::default(), &open, |stream, mut closing| {
            let (board, tls, is_admitted) = (Arc::clone(&board), tls.clone(), open.get() < MAX_CONNECTIONS);
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(respond(&request, &board, is_local)))
            });
            async move {
                if !is_admitted {
                    return Ok(());
                }
                let opened = tokio::time::timeout(HEAD_TIME, Link::open(stream, tls, &mut closing)).await;
                let Ok(Some(link)) = opened else { return Ok(()) };
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(HEAD_TIME)
                    .max_buf_size(64 << 10)
                    .half_close(true)
                    .serve_connection(TokioIo::new(link), service);
                let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
                Ok(())
            }
        })
    })?;
    Ok(())
}

fn respond<B>(request: &Request<B>, board: &Board, is_local: bool) -> Response<String> {
    let (status, content_type, body) = match *request.method() {
        _ if is_local && !names_this_machine(request) => {
            (StatusCode::FORBIDDEN, TEXT, "ask for localhost, or for its address\n".into())
        }
        Method::GET | Method::HEAD => answer(request.uri().path(), board)
            .unwrap_or_else(|error| (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{error:#}\n"))),
        _ => (StatusCode::FORBIDDEN, TEXT, "this is read-only\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().extend([
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"),
    ].map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A web page can point a name of its own at loopback, and would then be allowed to read the answers.
fn names_this_machine<B>(request: &Request<B>) -> bool {
    let Some(host) = request.headers().get(header::HOST) else { return true };
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    })
}

fn answer(path: &str, board: &Board) -> Result<(StatusCode, &'static str, String)> {
    let view = board.view();
    Ok(match path.to_ascii_lowercase().trim_end_matches('/') {
        "" => (StatusCode::OK, "text/html; charset=utf-8", PAGE.into()),
        "/metrics" => (StatusCode::OK, "application/json;charset=utf-8", flume::metrics(&view)),
        "/prometheus" => (
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            prometheus::metrics(&view, &view.status()?),
        ),
        "/status" => {
            let mut status = serde_json::to_value(view.status()?)?;
            status["agent"] = view.agent.clone().into();
            (StatusCode::OK, "application/json", status.to_string())
        }
        "/health" => match &view.status()?.problems[..] {
            [] => (StatusCode::OK, TEXT, "ok\n".into()),
            problems => (
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                problems.iter().map(|problem| format!("{}\n", Printable(problem))).collect(),
            ),
        },
        _ => {
            (StatusCode::NOT_FOUND, TEXT, "there are /, /metrics, /prometheus, /status and /health\n".into())
        }
    })
}
