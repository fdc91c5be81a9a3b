//! The `http` source.

mod exchange;
mod handler;
mod json;
mod unicode;

use std::sync::Arc;

use flumen_component::{Environment, Ignored, Kind, Section, join_keys, settings};
use flumen_wire::tls::ServerKeys;

use crate::Source;
use crate::lines::MaxBytes;
use crate::socket::Connections;
use crate::socket::address::{Host, Transport};
use exchange::Rules;
use handler::Handler;

settings! {
    struct Settings {
        /// The port to listen on.
        port: u16 = "port",
        /// `json` takes an array of events. `blob` takes the request as one, with its query and type as headers. Flume's class names work.
        handler: Handler = "handler" or "json",
        /// A larger request gets 413. Not in Flume.
        max_request: MaxBytes = "maxRequestBytes" or "16777216",
        /// The same, and it wins.
        max_blob: Option<MaxBytes> = "handler.maxBlobLength",
        /// Parameters that a blob's query must have, separated by commas.
        mandatory: Option<String> = "handler.mandatoryParameters",
    }
}

pub(crate) const KIND: Kind<Box<dyn Source>> = Kind {
    names: &["http", "org.apache.flume.source.http.HTTPSource"],
    about: "Takes events from POST and GET requests to any path, each whole or not at all. 200 means that they are synced.",
    keys: join_keys![Host::KEYS, Settings::KEYS, ServerKeys::KEYS],
    ignored: &[Ignored {
        keys: &["QueuedThreadPool.*", "HttpConfiguration.*", "ServerConnector.*"],
        reason: "they tune Jetty",
    }],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let (host, settings) = Host::read(section).zip(Settings::read(section))?;
    let mut address = host.with(Transport::Tcp, "port", vec![settings.port], section)?;
    let tls = address.secure(section, environment)?;
    section.ignore("SslContextFactory.*");
    for key in section.keys_under("SslContextFactory.") {
        let advice = "there is no Jetty, and a security key is never ignored; use client-auth, truststore and the other keys of docs/tls.md";
        section.refuse::<()>(&key, advice);
    }
    let names = settings.mandatory.iter().flat_map(|names| names.split(',')).map(str::trim);
    let rules = Arc::new(Rules {
        handler: settings.handler,
        max_bytes: settings.max_blob.unwrap_or(settings.max_request).0,
        mandatory_parameters: names.filter(|name| !name.is_empty()).map(str::to_owned).collect(),
    });
    Some(Connections::source(address, move |stream, shared, closing| {
        exchange::serve(stream, tls.clone(), shared, closing, Arc::clone(&rules))
    }))
}
