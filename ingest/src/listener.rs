//! The one listener loop: binds, accepts, and runs a task for each connection.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use flumen_component::{Counter, Retry, Stop};
use flumen_host::Instant;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

/// Senders come back in crowds. The kernel lowers this to its own limit.
const BACKLOG: u32 = 4096;

/// A socket that is bound, and not served yet.
pub struct Listener {
    socket: TcpListener,
    runtime: Runtime,
    /// With the port that it got.
    pub address: SocketAddr,
}

impl Listener {
    /// Port 0 takes any that is free.
    pub fn bind(host: &str, port: u16) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listen = || {
            // Java prefers IPv4, so that is where the senders to `localhost` are.
            let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
            let address = address.ok_or_else(|| std::io::Error::other("the name has no address"))?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = runtime
            .block_on(async { listen() })
            .with_context(|| format!("cannot listen on {host}:{port}"))?;
        Ok(Self { address: socket.local_addr()?, socket, runtime })
    }

    /// Serves until `stop`, or until a task fails. A broken connection is no failure. `open` is kept
    /// at the number of connections.
    pub fn serve<F>(self, stop: &Stop, open: &Counter, mut serve: impl FnMut(TcpStream) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let subject = format!("listening on {}", self.address);
        self.runtime.block_on(async {
            let (mut connections, mut retry) = (JoinSet::new(), Retry::default());
            loop {
                open.set(connections.len() as u64);
                let accept = async {
                    if let Some(until) = retry.resting_until() {
                        tokio::time::sleep(until - Instant::now()).await;
                    }
                    self.socket.accept().await
                };
                tokio::select! {
                    () = stop.raised() => return Ok(()),
                    Some(ended) = connections.join_next() => ended??,
                    accepted = accept => match accepted {
                        Ok((stream, _)) => {
                            retry.succeeded(&subject);
                            // Replies are small, and a sender may be waiting for each.
                            let _ = stream.set_nodelay(true);
                            connections.spawn(serve(stream));
                        }
                        // Out of descriptors, most likely, which passes.
                        Err(error) => retry.failed(&subject, error),
                    },
                }
            }
        })
    }
}
