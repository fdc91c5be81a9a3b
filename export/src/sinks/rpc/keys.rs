//! The keys of the `avro` and `thrift` sinks.

use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Environment, Ignored, Kind, Names, Seconds, Section, choice, join_keys, settings};
use flumen_wire::rpc::{Dialect, Protocol, refuse_kerberos};
use flumen_wire::tls::ClientKeys;

use super::Rpc;
use super::route::{Host, Order, Route};
use crate::Sink;

/// How long a sink that balances over `hosts` stays with one.
const BALANCING_PERIOD: Duration = Duration::from_secs(5);

choice! {
    enum ClientType {
        Default = "default",
        Thrift = "thrift",
        Failover = "default_failover",
        Balance = "default_loadbalance",
    }
}

choice! {
    enum Compression { None = "none", Deflate = "deflate" }
}

choice! {
    enum ThriftProtocol { Compact = "compact", Binary = "binary" }
}

settings! {
    struct Settings {
        /// The other agent's name or address. It is looked up for each connection.
        hostname: Option<String> = "hostname",
        /// Its port.
        port: Option<u16> = "port",
        /// In place of those two: names, each of which has a key `hosts.<name>` with `host:port`.
        hosts: Option<Names> = "hosts",
        /// With `default_failover`, a connection goes to the first of `hosts` that works. With `default_loadbalance`, to the next, for 5 s.
        client_type: ClientType = "client.type" or "default",
        /// The most events in one call to Flume. It is lowered while Flume refuses that many. Between Flumens it sets nothing.
        batch_size: i64 = "batch-size" or "100",
        /// Milliseconds for connecting and the first reply.
        connect_timeout: i64 = "connect-timeout" or "20000",
        /// Milliseconds without a reply, after which the connection counts as lost.
        request_timeout: i64 = "request-timeout" or "20000",
        /// Connects anew this often, as a load balancer needs.
        reset_interval: Seconds = "reset-connection-interval" or "0",
    }
}

settings! {
    struct AvroKeys {
        /// Must be the same as a Flume source's. Two Flumens use zstd, whatever this says.
        compression: Compression = "compression-type" or "none",
        /// From 0 to 9.
        level: u16 = "compression-level" or "6",
    }
}

settings! {
    struct ThriftKeys {
        /// Must be the same as a Flume source's.
        protocol: ThriftProtocol = "protocol" or "compact",
    }
}

const IGNORED: &[Ignored] = &[
    Ignored { keys: &["maxIoWorkers", "maxConnections"], reason: "a sink has one connection" },
    Ignored {
        keys: &["max-attempts", "host-selector", "backoff", "maxBackoff"],
        reason: "all hosts are tried, in turn, for as long as it takes",
    },
];

pub(crate) const AVRO: Kind<Box<dyn Sink>> = Kind {
    names: &["avro", "org.apache.flume.sink.AvroSink"],
    about: "Sends events to the `avro` source of a Flumen or a Flume. See [tiers.md](tiers.md).",
    keys: join_keys![Settings::KEYS, AvroKeys::KEYS, ClientKeys::KEYS],
    ignored: IGNORED,
    build: |section, environment| build(section, environment, false),
};

pub(crate) const THRIFT: Kind<Box<dyn Sink>> = Kind {
    names: &["thrift", "org.apache.flume.sink.ThriftSink"],
    about: "The same for a `thrift` source. `kerberos = true` is refused.",
    keys: join_keys![Settings::KEYS, ThriftKeys::KEYS, ClientKeys::KEYS],
    ignored: IGNORED,
    build: |section, environment| build(section, environment, true),
};

fn build(section: &mut Section<'_>, environment: &Environment, is_thrift: bool) -> Option<Box<dyn Sink>> {
    refuse_kerberos(section, &["client-principal", "client-keytab", "server-principal"]);
    let tls = ClientKeys::read(section).and_then(|keys| keys.connector(section, environment));
    let settings = Settings::read(section)?;
    let (dialect, deflate_level) = match is_thrift || settings.client_type == ClientType::Thrift {
        true => (Dialect::Thrift(protocol(section)?), None),
        false => (Dialect::Avro, deflate_level(section)?),
    };
    let mut at_least = |key, value: i64, least, default| match u64::try_from(value) {
        Ok(value) if value >= least => value,
        _ => {
            section.warn(key, format_args!("is below {least}, so {default} is used, as in Flume"));
            default
        }
    };
    let batch_size = at_least("batch-size", settings.batch_size, 1, 100);
    let [connect_timeout, request_timeout] =
        [("connect-timeout", settings.connect_timeout), ("request-timeout", settings.request_timeout)].map(
            |(key, value)| Duration::from_millis(at_least(key, value, 1000, 20_000).min(u32::MAX.into())),
        );

    let hosts = hosts(&settings, section)?;
    if hosts.len() > 1 && matches!(settings.client_type, ClientType::Default | ClientType::Thrift) {
        section.note(
            "hosts",
            "the others stand in when the first fails; Flume's client of this type uses only the first",
        );
    }
    let balances = settings.client_type == ClientType::Balance && hosts.len() > 1;
    let route = Route {
        hosts,
        order: Order::new(balances),
        dialect,
        deflate_level,
        tls: tls?,
        connect_timeout,
        request_timeout,
        lifetime: settings.reset_interval.0.or(balances.then_some(BALANCING_PERIOD)),
    };
    Some(Box::new(Rpc::new(Arc::new(route), batch_size)))
}

fn hosts(settings: &Settings, section: &mut Section<'_>) -> Option<Vec<Host>> {
    let Some(Names(names)) = &settings.hosts else {
        return match (&settings.hostname, settings.port) {
            (Some(name), Some(port)) => {
                section.check("hostname", Host::new(name, port)).map(|host| vec![host])
            }
            (None, _) => section.refuse("hostname", "must be set"),
            (_, None) => section.refuse("port", "must be set"),
        };
    };
    let read = |name| {
        let key = format!("hosts.{name}");
        section.get(&key)?.or_else(|| section.refuse(&key, "must be set, since hosts lists it"))
    };
    Vec::from_iter(names.iter().map(read)).into_iter().collect()
}

fn deflate_level(section: &mut Section<'_>) -> Option<Option<u32>> {
    match AvroKeys::read(section)? {
        AvroKeys { compression: Compression::None, .. } => Some(None),
        AvroKeys { level: level @ 0..=9, .. } => Some(Some(level.into())),
        _ => section.refuse("compression-level", "must be from 0 to 9"),
    }
}

fn protocol(section: &mut Section<'_>) -> Option<Protocol> {
    if ThriftKeys::read(section)?.protocol == ThriftProtocol::Compact {
        return Some(Protocol::Compact);
    }
    if section.get::<String>("protocol")?.as_deref() == Some("binary") {
        return Some(Protocol::Binary);
    }
    section
        .warn("protocol", "means compact unless it is all in lower case, as it does at both ends in Flume");
    Some(Protocol::Compact)
}
