//! How a sink gets a connection to another agent.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flumen_component::Value;
use flumen_wire::deflate::Deflated;
use flumen_wire::rpc::{Dialect, Stream, greet};
use flumen_wire::tls::Connector;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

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
    /// Which host is asked first, if they take turns.
    turn: Option<AtomicUsize>,
    /// Flume 1.9 has deflate inside TLS, and later versions outside. They are tried in turn.
    deflates_inside: AtomicBool,
}

impl Order {
    pub(super) fn new(balances: bool) -> Self {
        Self { turn: balances.then(|| usize::from(fastrand::u16(..)).into()), deflates_inside: false.into() }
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
}

/// A connection whose greeting has been answered.
pub(super) struct Opened {
    pub host: Host,
    pub dialect: Dialect,
    pub stream: Box<dyn Stream>,
}

impl Route {
    /// Returns the first connection that works. Fails once every host has, or at the time-out.
    pub(super) async fn connect(self: &Arc<Self>) -> Result<Opened> {
        let first = self.order.turn.as_ref().map_or(0, |turn| turn.fetch_add(1, Ordering::Relaxed));
        let mut indexes = (first..).map(|turn| turn % self.hosts.len());
        let (mut attempts, mut causes) = (JoinSet::new(), Vec::from_iter(self.hosts.iter().map(|_| None)));
        let deadline = Instant::now() + self.connect_timeout;
        while Instant::now() < deadline {
            let Some(index) = indexes.by_ref().take(self.hosts.len()).find(|index| causes[*index].is_none())
            else {
                break;
            };
            let route = Arc::clone(self);
            attempts.spawn(async move { (index, route.attempt(&route.hosts[index]).await) });
            let overlap = Instant::now() + Duration::from_millis(fastrand::u64(OVERLAP_MS));
            tokio::select! {
                Some(ended) = attempts.join_next() => match ended? {
                    (_, Ok(opened)) => return Ok(opened),
                    (index, Err(error)) => causes[index] = Some(format!("{error:#}")),
                },
                () = sleep_until(overlap.min(deadline)) => {}
            }
        }
        let silence = format!("no answer in {:?}", self.connect_timeout);
        let causes = self.hosts.iter().zip(causes);
        let causes = causes.map(|(host, cause)| format!("{host}: {}", cause.as_ref().unwrap_or(&silence)));
        Err(anyhow!("cannot connect to {}", Vec::from_iter(causes).join("; ")))
    }

    async fn attempt(&self, host: &Host) -> Result<Opened> {
        let socket = TcpStream::connect((&*host.name, host.port)).await?;
        socket.set_nodelay(true)?;
        let deflates_inside = self.order.deflates_inside.load(Ordering::Relaxed);
        match self.open(socket, host, deflates_inside).await {
            Ok((stream, dialect)) => Ok(Opened { host: host.clone(), dialect, stream }),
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
