//! The `avro` and `thrift` sources, which take events from other agents.

mod exchange;
mod filter;
mod inbox;

use std::sync::Arc;

use flumen_component::{Environment, Ignored, Kind, Section, join_keys, settings};
use flumen_wire::rpc::{Dialect, Protocol, refuse_kerberos};
use flumen_wire::tls::ServerKeys;

use crate::Source;
use crate::lines::MaxBytes;
use crate::socket::Connections;
use crate::socket::address::{Host, Transport};
use exchange::Rules;
use filter::FilterKeys;

settings! {
    struct Settings {
        /// The port to listen on.
        port: u16 = "port",
        /// A larger request is refused, by its size when unpacked. Not in Flume.
        max_request: MaxBytes = "maxRequestBytes" or "67108864",
    }
}

const THREADS: Ignored = Ignored { keys: &["threads"], reason: "one thread serves all senders" };

pub(crate) const AVRO: Kind<Box<dyn Source>> = Kind {
    names: &["avro", "org.apache.flume.source.AvroSource"],
    about: "Takes events from `avro` sinks and clients. `OK` means that they are synced. See [tiers.md](tiers.md).",
    keys: join_keys![Host::KEYS, Settings::KEYS, FilterKeys::KEYS, ServerKeys::KEYS],
    ignored: &[THREADS, Ignored { keys: &["compression-type"], reason: "each sender may deflate or not" }],
    build: |section, environment| build(section, environment, Dialect::Avro),
};

pub(crate) const THRIFT: Kind<Box<dyn Source>> = Kind {
    names: &["thrift", "org.apache.flume.source.ThriftSource"],
    about: "The same for `thrift` sinks and clients. `kerberos = true` is refused.",
    keys: AVRO.keys,
    ignored: &[
        THREADS,
        Ignored { keys: &["protocol"], reason: "each sender may use the compact or the binary one" },
    ],
    build: |section, environment| build(section, environment, Dialect::Thrift(Protocol::Compact)),
};

fn build(section: &mut Section<'_>, environment: &Environment, dialect: Dialect) -> Option<Box<dyn Source>> {
    refuse_kerberos(section, &["agent-principal", "agent-keytab"]);
    let filter = FilterKeys::read(section).and_then(|keys| keys.filter(section));
    let (host, settings) = Host::read(section).zip(Settings::read(section))?;
    let mut address = host.with(Transport::Tcp, "port", vec![settings.port], section)?;
    let tls = address.secure(section, environment);
    let rules = Arc::new(Rules { dialect, max_bytes: settings.max_request.0, filter: filter?, tls: tls? });
    Some(Connections::source(address, move |stream, shared, closing| {
        exchange::serve(stream, shared, closing, Arc::clone(&rules))
    }))
}
