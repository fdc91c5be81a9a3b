//! The types of source.

mod exec;
mod generators;
mod http;
mod kafka;
mod netcat;
mod rpc;
mod spooldir;
mod syslog;
mod taildir;

use flumen_component::Registry;

use crate::Source;
pub use kafka::kafka_channel_source;

/// Every type of source.
pub static SOURCES: Registry<Box<dyn Source>> = Registry::new(
    &[
        taildir::KIND,
        spooldir::KIND,
        exec::KIND,
        syslog::TCP,
        syslog::MULTIPORT,
        syslog::UDP,
        netcat::TCP,
        netcat::UDP,
        http::KIND,
        rpc::AVRO,
        rpc::THRIFT,
        kafka::KIND,
        generators::SEQUENCE,
        generators::STRESS,
    ],
    &["jms"],
    "taildir or spooldir does the job of most, as docs/migrating.md shows, or implement the Rust trait Source",
);
