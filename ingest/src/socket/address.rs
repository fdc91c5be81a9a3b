//! Where a source listens.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use flumen_component::{Environment, Section, settings};
use flumen_wire::tls::{Acceptor, ServerKeys};

settings! {
    pub(crate) struct Host {
        /// The address to listen on. Unset: `host`, or else loopback for TCP. UDP must have one of the two.
        bind: Option<String> = "bind",
        /// The same as `bind`.
        host: Option<String> = "host",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp,
    Udp,
}

/// A host and its ports, and what they have become once they are bound.
pub(crate) struct Address {
    transport: Transport,
    has_tls: bool,
    pub host: String,
    pub ports: Vec<u16>,
    pub bound: Vec<SocketAddr>,
}

impl Host {
    /// Claims `ports`, which are the value of `key`. A TCP source must read the TLS keys too, as [`Address::secure`] does.
    pub(crate) fn with(
        &self,
        transport: Transport,
        key: &str,
        ports: Vec<u16>,
        section: &mut Section<'_>,
    ) -> Option<Address> {
        if transport == Transport::Udp {
            refuse_tls(section);
        }
        let host = match (&self.bind, &self.host) {
            (Some(bind), Some(host)) if bind != host => {
                return section.refuse("host", "differs from bind; remove one");
            }
            (Some(host), _) | (_, Some(host)) => host.clone(),
            (None, None) if transport == Transport::Udp => {
                let choice =
                    "set it to 0.0.0.0 for all, as Flume would take, or to 127.0.0.1 for this machine";
                return section.refuse(
                    "bind",
                    format_args!("UDP's senders would not notice a wrong guess, so {choice}"),
                );
            }
            (None, None) => {
                section.warn("bind", "is not set, so only this machine can connect, on 127.0.0.1");
                "127.0.0.1".to_owned()
            }
        };
        let address = Address { transport, has_tls: false, host, ports, bound: Vec::new() };
        for port in address.ports.iter().filter(|port| **port != 0) {
            section.claim(
                key,
                format_args!("{} port {port} of {}", address.scheme().to_uppercase(), address.host),
            );
        }
        Some(address)
    }
}

fn refuse_tls(section: &mut Section<'_>) {
    for key in ["ssl", "enableSSL"] {
        if section.get(key).flatten() == Some(true) {
            section.refuse::<()>(key, "TLS is not available over UDP, and a security key is never ignored");
        }
    }
}

impl Address {
    /// Reads [`ServerKeys`]. `None` once a problem has been reported, and `Some(None)` if TLS is off.
    pub(crate) fn secure(
        &mut self,
        section: &mut Section<'_>,
        environment: &Environment,
    ) -> Option<Option<Acceptor>> {
        let tls = ServerKeys::read(section)?.acceptor(section, environment)?;
        self.has_tls = tls.is_some();
        Some(tls)
    }

    fn scheme(&self) -> &str {
        match self.transport {
            Transport::Tcp if self.has_tls => "tls",
            Transport::Tcp => "tcp",
            Transport::Udp => "udp",
        }
    }

    pub(crate) fn origin(&self) -> String {
        let places: Vec<_> = match &self.bound[..] {
            [] => self.ports.iter().map(|port| format!("{}:{port}", self.host)).collect(),
            bound => bound.iter().map(SocketAddr::to_string).collect(),
        };
        format!("{} {}", self.scheme(), places.join(" "))
    }
}

/// Java prefers IPv4, so that is where the senders to `localhost` are.
pub(super) fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    let found = (host.trim_matches(['[', ']']), port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| io::Error::other("the name has no address"))
}
