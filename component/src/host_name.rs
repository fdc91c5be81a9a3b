//! This host's names, each looked up once, when it is first needed.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

/// A way to name this host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostName {
    /// As the kernel has it.
    Short,
    /// The address of that name.
    Address,
    /// The name of that address.
    Qualified,
}

static SHORT: LazyLock<String> =
    LazyLock::new(|| dns_lookup::get_hostname().unwrap_or_else(|_| "localhost".into()));

static ADDRESS: LazyLock<IpAddr> = LazyLock::new(|| {
    // Java prefers IPv4.
    let found =
        dns_lookup::lookup_host(&SHORT).ok().and_then(|addresses| addresses.min_by_key(IpAddr::is_ipv6));
    found.unwrap_or_else(|| {
        tracing::warn!(
            "the host name {:?} does not resolve, so its address is taken to be 127.0.0.1",
            *SHORT
        );
        Ipv4Addr::LOCALHOST.into()
    })
});

static ADDRESS_TEXT: LazyLock<String> = LazyLock::new(|| ADDRESS.to_string());

static QUALIFIED: LazyLock<String> =
    LazyLock::new(|| dns_lookup::lookup_addr(&ADDRESS).unwrap_or_else(|_| SHORT.clone()));

impl HostName {
    /// The first call may wait for a name server.
    pub fn resolve(self) -> &'static str {
        match self {
            Self::Short => &SHORT,
            Self::Address => &ADDRESS_TEXT,
            Self::Qualified => &QUALIFIED,
        }
    }
}
