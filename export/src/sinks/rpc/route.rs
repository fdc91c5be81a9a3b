//! How a sink gets a connection to another agent.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_component::Value;
use flumen_wire::deflate::Deflated;
use flumen_wire::rpc::{Dialect, Stream, greet};
use flumen_wire::tls::Connector;
use itertools::Itertools;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// An attempt that gets no answer may be stuck on a link that has come back since. Another is begun beside it
/// after this many milliseconds. Their spread keeps a fleet out of step.
const OVERLAP_MS: std::ops::Range<u64> = 2000..4000;

#[derive(Debug, Clone)]
pub(super) struct Host {
    name: String,
    port: u16,
}

impl Host {
    pub(super) fn new(name: &str, port: u16) -> Result<Self, String> {
        let name = name.trim_matches(['[', ']']);
        let address = name.split('%').next().unwrap_or(name);
        if name.is_empty()
            || name.contains([':', '/', ' ', '#', '"', ',']) && address.parse::<Ipv6Addr>().is_err()
        {
            return Err(format!("{name:?} is not a host's name or address alone"));
        }
        if port == 0 { Err("its port cannot be 0".into()) } else { Ok(Self { name: name.to_owned(), port }) }
    }
}

impl Value for Host {
    const TYPE: &'static str = "host:port";

    fn parse(text: &str) -> Result<Self, String> {
        let (name, port) = text.rsplit_once(':').ok_or_else(|| format!("{text:?} is not host:port"))?;
        Self::new(name, u16::parse(port)?)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

/// What one connection leaves for the next to go by.
pub(super) struct Order {
    balances: bool,
    /// Which host is asked first.
    turn: AtomicUsize,
    /// Flume 1.9 has deflate inside TLS, and later versions outside. They are tried in turn.
    deflates_inside: AtomicBool,
}

impl Order {
    pub(super) fn new(balances: bool) -> Self {
        let first = if balances { fastrand::u16(..).into() } else { 0 };
        Self { balances, turn: AtomicUsize::new(first), deflates_inside: false.into() }
    }
}

pub(super) struct Route {
    pub hosts: Vec<Host>,
    pub order: Order,
    pub dialect: Dialect,
    pub deflate_level: Option<u32>,
    pub tls: Option<Connector>,
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
    /// How long a connection is used.
    pub lifetime: Option<Duration>,
}

/// A connection whose greeting has been answered.
pub(super) struct Opened {
    /// Among the route's.
    pub host: usize,
    pub dialect: Dialect,
    pub stream: Box<dyn Stream>,
}

impl Route {
    /// Has the next connection begin with another host than this, which answers greetings and fails calls.
    pub(super) fn pass_over(&self, host: usize) {
        self.order.turn.store(host + 1, Ordering::Relaxed);
    }

    /// Returns the first connection that works. Fails once every host has.
    pub(super) async fn connect(self: &Arc<Self>) -> Result<Opened> {
        let first = match self.order.balances {
            true => self.order.turn.fetch_add(1, Ordering::Relaxed),
            false => self.order.turn.swap(0, Ordering::Relaxed),
        };
        let (mut turns, mut attempts) = ((first..).map(|turn| turn % self.hosts.len()), JoinSet::new());
        let mut causes = BTreeMap::new();
        while let Some(host) = turns.by_ref().take(self.hosts.len()).find(|host| !causes.contains_key(host)) {
            let route = Arc::clone(self);
            attempts.spawn(async move { (host, timeout(route.connect_timeout, route.attempt(host)).await) });
            let overlap = Duration::from_millis(fastrand::u64(OVERLAP_MS));
            let Ok(Some(ended)) = timeout(overlap, attempts.join_next()).await else { continue };
            let (host, cause) = match ended? {
                (_, Ok(Ok(opened))) => return Ok(opened),
                (host, Ok(Err(error))) => (host, format!("{error:#}")),
                (host, Err(_)) => (host, format!("no answer in {:?}", self.connect_timeout)),
            };
            causes.insert(host, format!("{}: {cause}", self.hosts[host]));
        }
        bail!("cannot connect to {}", causes.values().join("; "))
    }

    async fn attempt(&self, index: usize) -> Result<Opened> {
        let host = &self.hosts[index];
        let socket = TcpStream::connect((&*host.name, host.port)).await?;
        socket.set_nodelay(true)?;
        let deflates_inside = self.order.deflates_inside.load(Ordering::Relaxed);
        match self.open(socket, host, deflates_inside).await {
            Ok((stream, dialect)) => Ok(Opened { host: index, dialect, stream }),
            Err(error) if error.kind() == ErrorKind::StorageFull => Err(error.into()),
            Err(error) => {
                self.order.deflates_inside.store(!deflates_inside, Ordering::Relaxed);
                let keys = if self.dialect == Dialect::Avro { "compression-type" } else { "protocol" };
                Err(error).with_context(|| {
                    format!(
                        "it did not take our greeting (type, ssl and {keys} must be the same at both ends)"
                    )
                })
            }
        }
    }

    async fn open(
        &self,
        socket: TcpStream,
        host: &Host,
        deflates_inside: bool,
    ) -> io::Result<(Box<dyn Stream>, Dialect)> {
        let (mut stream, level): (Box<dyn Stream>, _) = match (&self.tls, self.deflate_level) {
            (None, level) => (Box::new(socket), level),
            (Some(tls), Some(_)) if !deflates_inside => {
                (Box::new(tls.connect(&host.name, Deflated::new(socket, 0)).await?), None)
            }
            (Some(tls), level) => (Box::new(tls.connect(&host.name, socket).await?), level),
        };
        let Some(level) = level else {
            return greet(&mut stream, self.dialect).await.map(|dialect| (stream, dialect));
        };
        let mut stream = Deflated::new(stream, level);
        let dialect = greet(&mut stream, self.dialect).await?;
        if dialect == Dialect::Native {
            stream.stop_compressing();
        }
        Ok((Box::new(stream), dialect))
    }
}
