//! The one listener loop: binds, accepts, and runs a task for each connection.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use flumen_component::{Counter, Retry, Stop};
use flumen_host::Instant;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, timeout};

use super::address::resolve;

/// Senders come back in crowds. The kernel lowers this to its own limit.
const BACKLOG: u32 = 4096;

/// How long the connections have after a stop, to take and answer what is on its way.
pub(super) const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Sockets that are bound, and not served yet.
pub struct Listener {
    sockets: Vec<TcpListener>,
    runtime: Runtime,
    /// With the ports that they got.
    pub addresses: Vec<SocketAddr>,
}

/// Tells a connection to finish.
#[derive(Clone)]
pub struct Closing(watch::Receiver<()>);

impl Closing {
    /// Completes once the listener is stopping.
    pub async fn begun(&mut self) {
        let _sender_is_gone = self.0.changed().await;
    }
}

pub(super) fn runtime() -> io::Result<Runtime> {
    // The others only look names up.
    tokio::runtime::Builder::new_current_thread().max_blocking_threads(8).enable_all().build()
}

impl Listener {
    /// Port 0 takes any that is free.
    pub fn bind(host: &str, ports: &[u16]) -> Result<Self> {
        let runtime = runtime()?;
        let listen = |port| {
            let (address, _context) = (resolve(host, port)?, runtime.enter());
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit these. A sender may vanish without a word, or wait for each small reply.
            socket.set_keepalive(true)?;
            socket.set_nodelay(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let sockets =
            ports.iter().map(|port| listen(*port).with_context(|| format!("cannot listen on {host}:{port}")));
        let sockets = sockets.collect::<Result<Vec<_>>>()?;
        let addresses = sockets.iter().map(TcpListener::local_addr).collect::<io::Result<_>>()?;
        Ok(Self { sockets, runtime, addresses })
    }

    /// Serves until `stop`, or until a task fails. A broken connection is no failure. `open` is kept
    /// at the number of connections.
    pub fn serve<F>(
        self,
        stop: &Stop,
        open: &Counter,
        mut serve: impl FnMut(TcpStream, Closing) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>> + 'static,
    {
        let Self { mut sockets, runtime, addresses } = self;
        let subject = format!("listening on {}", addresses[0]);
        let served = LocalSet::new().block_on(&runtime, async {
            let (mut connections, mut retry) = (JoinSet::new(), Retry::default());
            let (is_open, closing) = watch::channel(());
            loop {
                open.set(connections.len() as u64);
                let accept = async {
                    if let Some(until) = retry.resting_until() {
                        sleep(until - Instant::now()).await;
                    }
                    poll_fn(|context| poll_accept(&mut sockets, context)).await
                };
                tokio::select! {
                    () = stop.raised() => break,
                    Some(ended) = connections.join_next() => ended??,
                    accepted = accept => match accepted {
                        Ok(stream) => {
                            retry.succeeded(&subject);
                            connections.spawn_local(serve(stream, Closing(closing.clone())));
                        }
                        // Out of descriptors, most likely, which passes.
                        Err(error) => retry.failed(&subject, error),
                    },
                }
            }
            drop(is_open);
            // The kernel has taken what these have sent.
            for socket in sockets {
                let socket = socket.into_std()?;
                for stream in socket.incoming().take(BACKLOG as usize).map_while(Result::ok) {
                    stream.set_nonblocking(true)?;
                    connections.spawn_local(serve(TcpStream::from_std(stream)?, Closing(closing.clone())));
                }
            }
            let finish = async {
                while let Some(ended) = connections.join_next().await {
                    ended??;
                }
                Ok(())
            };
            timeout(CLOSING_TIME, finish).await.unwrap_or(Ok(()))
        });
        runtime.shutdown_background();
        served
    }
}

/// The sockets take turns at being asked first.
fn poll_accept(sockets: &mut [TcpListener], context: &mut Context<'_>) -> Poll<io::Result<TcpStream>> {
    sockets.rotate_left(1);
    let ready = sockets.iter().map(|socket| socket.poll_accept(context)).find(Poll::is_ready);
    ready.unwrap_or(Poll::Pending).map_ok(|(stream, _)| stream)
}
