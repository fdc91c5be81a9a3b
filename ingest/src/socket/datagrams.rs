//! The one loop over a UDP socket. Its senders cannot be pushed back, so what the kernel drops is counted.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::sockopt;
use tokio::time::sleep;

use super::address::{Address, resolve};
use super::listener::{CLOSING_TIME, runtime};
use crate::gather::Gatherer;
use crate::lines::CHUNK_BYTES;
use crate::outlet::FULL_LOG_POLL;
use crate::{Outlet, Source, Until};

/// Holds a burst while a sync is made. Without privilege, the kernel lowers it to `net.core.rmem_max`.
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;

/// With that buffer, the source rests after running dry, so that a flood comes in batches and wakes nothing.
const REST: Duration = Duration::from_millis(1);

const MAX_DATAGRAM_BYTES: usize = 1 << 16;

/// How often the kernel is asked for its drops, while there is traffic.
const DROPS_PERIOD: Duration = Duration::from_secs(1);

/// A source of datagrams, each of which `unpack` turns into events.
pub(crate) struct Datagrams<F> {
    address: Address,
    socket: Option<UdpSocket>,
    unpack: F,
    known_drops: u32,
}

impl<F: FnMut(&[u8], SocketAddr, &mut Gatherer) + Send + 'static> Datagrams<F> {
    pub(crate) fn source(address: Address, unpack: F) -> Box<dyn Source> {
        Box::new(Self { address, socket: None, unpack, known_drops: 0 })
    }

    async fn serve(&mut self, socket: UdpSocket, outlet: &mut Outlet) -> Result<()> {
        let (watched, stop) = (tokio::net::UdpSocket::from_std(socket.try_clone()?)?, outlet.stop().clone());
        let can_rest = sockopt::socket_recv_buffer_size(&socket)? >= RECEIVE_BUFFER_BYTES;
        let (mut buffer, mut count_at) = (vec![0; MAX_DATAGRAM_BYTES], None);
        loop {
            let until_count = count_at.map(|at: Instant| at.saturating_duration_since(Instant::now()));
            tokio::select! {
                biased;
                () = stop.raised() => break,
                () = sleep(until_count.unwrap_or_default()), if count_at.is_some() => {
                    self.count_drops(&socket, outlet);
                    count_at = None;
                }
                ready = watched.readable() => {
                    ready?;
                    count_at.get_or_insert(Instant::now() + DROPS_PERIOD);
                    if !outlet.has_room() {
                        sleep(FULL_LOG_POLL).await;
                    } else if !self.receive(|buffer| watched.try_recv_from(buffer), &mut buffer, outlet)? && can_rest {
                        std::thread::sleep(REST);
                    }
                    // Lets the timer run under a flood.
                    tokio::task::yield_now().await;
                }
            }
        }
        let (deadline, receive) =
            (Instant::now() + CLOSING_TIME, |buffer: &mut [u8]| socket.recv_from(buffer));
        while Instant::now() < deadline && self.receive(receive, &mut buffer, outlet)? {}
        self.count_drops(&socket, outlet);
        Ok(outlet.flush()?)
    }

    /// Sends one batch of what is waiting. Returns whether there may be more.
    fn receive(
        &mut self,
        receive: impl Fn(&mut [u8]) -> io::Result<(usize, SocketAddr)>,
        buffer: &mut [u8],
        outlet: &mut Outlet,
    ) -> Result<bool> {
        let (mut events, mut bytes) = (Gatherer::default(), 0);
        while bytes < CHUNK_BYTES {
            match receive(buffer) {
                Ok((len, sender)) => {
                    (self.unpack)(&buffer[..len], sender, &mut events);
                    bytes += len.max(64);
                }
                Err(error) => {
                    outlet.meter().read_failures.add((error.kind() != ErrorKind::WouldBlock).into());
                    break;
                }
            }
        }
        if bytes > 0 {
            outlet.send_unanswered(&events.finish())?;
        }
        Ok(bytes >= CHUNK_BYTES)
    }

    fn count_drops(&mut self, socket: &UdpSocket, outlet: &Outlet) {
        let Some(drops) = kernel_drops(socket) else { return };
        let new = drops.wrapping_sub(std::mem::replace(&mut self.known_drops, drops));
        let cure =
            if outlet.has_room() { "raise net.core.rmem_max, or use TCP" } else { "the channel is full" };
        outlet.report_lost(new.into(), format_args!("the kernel has dropped {new} datagrams; {cure}"));
    }
}

/// The last column of the socket's row in the kernel's table.
fn kernel_drops(socket: &UdpSocket) -> Option<u32> {
    const INODE_COLUMN: usize = 9;
    let table =
        if socket.local_addr().ok()?.is_ipv4() { "/proc/self/net/udp" } else { "/proc/self/net/udp6" };
    let (rows, inode) =
        (std::fs::read_to_string(table).ok()?, rustix::fs::fstat(socket).ok()?.st_ino.to_string());
    let row = rows.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}

impl<F: FnMut(&[u8], SocketAddr, &mut Gatherer) + Send + 'static> Source for Datagrams<F> {
    fn origin(&self) -> String {
        self.address.origin()
    }

    fn is_endless(&self) -> bool {
        true
    }

    fn start(&mut self, _: &mut Outlet) -> Result<()> {
        let (host, port) = (&self.address.host, self.address.ports[0]);
        let socket = resolve(host, port).and_then(UdpSocket::bind);
        let socket = socket.with_context(|| format!("cannot listen on {host}:{port}"))?;
        sockopt::set_socket_recv_buffer_size_force(&socket, RECEIVE_BUFFER_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER_BYTES))?;
        socket.set_nonblocking(true)?;
        (self.address.bound, self.socket) = (vec![socket.local_addr()?], Some(socket));
        Ok(())
    }

    fn run(&mut self, mut outlet: Outlet, _: Until) -> Result<()> {
        let socket = self.socket.take().expect("it was started");
        runtime()?.block_on(self.serve(socket, &mut outlet))
    }
}
