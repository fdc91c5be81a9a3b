//! The sources `syslogtcp`, `multiport_syslogtcp` and `syslogudp`.

mod clock;
mod event;
mod format;
mod framing;
mod message;
mod sender;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use flumen_component::{Environment, Ignored, Kind, Names, Section, Value, Zone, join_keys, settings};
use flumen_wire::tls::ServerKeys;
use jiff::tz::TimeZone;

use crate::gather::Gatherer;
use crate::lines::{self, MaxBytes};
use crate::socket::Connections;
use crate::socket::address::{Address, Host, Transport};
use crate::socket::connection::{Connection, Protocol};
use crate::socket::datagrams::Datagrams;
use crate::socket::link::Link;
use crate::socket::messages::Next;
use crate::socket::replies::Replies;
use crate::{Outlet, Source};
use clock::Clock;
use event::{Dialect, Kept, Maker};
use format::{Format, FormatKeys};
use sender::SenderHeaders;

/// The headers of so many UDP senders are remembered.
const MAX_SENDERS: usize = 16_384;

settings! {
    struct Port {
        /// The port to listen on.
        port: u16 = "port",
    }
}

settings! {
    struct Ports {
        /// The ports to listen on.
        ports: Names = "ports",
        /// The name of a header for the port that a message came to.
        header: Option<String> = "portHeader",
    }
}

settings! {
    struct Parsing {
        /// What stays in the body: `all`, or any of `priority`, `version`, `timestamp` and `hostname`.
        kept: Kept = "keepFields" or "none",
        /// The zone of times that name none. Unset: the agent's, and UTC for `multiport_syslogtcp`. Not in Flume.
        zone: Option<Zone> = "timeZone",
    }
}

settings! {
    struct Limit {
        /// A longer message is dropped and counted. The messages after it are taken.
        max_bytes: MaxBytes = "eventSize" or "16777216",
    }
}

pub(crate) const TCP: Kind<Box<dyn Source>> = Kind {
    names: &["syslogtcp", "org.apache.flume.source.SyslogTcpSource"],
    about: "Takes RFC 3164 and RFC 5424 messages, ended by line feeds or counted in octets. A full channel slows the sender.",
    keys: join_keys![
        Host::KEYS,
        Port::KEYS,
        Limit::KEYS,
        Parsing::KEYS,
        SenderHeaders::KEYS,
        FormatKeys::KEYS,
        ServerKeys::KEYS
    ],
    ignored: &[],
    build: |section, environment| {
        let address = one_port(section, Transport::Tcp);
        over_tcp(section, address, None, Dialect::OnePort, environment)
    },
};

pub(crate) const MULTIPORT: Kind<Box<dyn Source>> = Kind {
    names: &["multiport_syslogtcp", "org.apache.flume.source.MultiportSyslogTCPSource"],
    about: "The same on several ports, with the headers `Priority` and `Version` for `priority` and `version`.",
    keys: join_keys![
        Host::KEYS,
        Ports::KEYS,
        Limit::KEYS,
        Parsing::KEYS,
        SenderHeaders::KEYS,
        FormatKeys::KEYS,
        ServerKeys::KEYS
    ],
    ignored: &[
        Ignored::batch_sizes(&["batchSize", "readBufferBytes", "readBufferSize"]),
        Ignored { keys: &["numProcessors"], reason: "one thread serves every port" },
        Ignored { keys: &["charset.*"], reason: "a body stays in the charset that it came in" },
    ],
    build: |section, environment| {
        let (host, Ports { ports, header }) = Host::read(section).zip(Ports::read(section))?;
        let ports = section.check("ports", ports.0.iter().map(|port| u16::parse(port)).collect())?;
        let address = host.with(Transport::Tcp, "ports", ports, section);
        over_tcp(section, address, header, Dialect::Multiport, environment)
    },
};

pub(crate) const UDP: Kind<Box<dyn Source>> = Kind {
    names: &["syslogudp", "org.apache.flume.source.SyslogUDPSource"],
    about: "Takes one such message from each datagram. What the kernel drops is counted.",
    keys: join_keys![Host::KEYS, Port::KEYS, Parsing::KEYS, SenderHeaders::KEYS, FormatKeys::KEYS],
    ignored: &[Ignored { keys: &["eventSize"], reason: "every datagram is taken whole" }],
    build: over_udp,
};

fn one_port(section: &mut Section<'_>, transport: Transport) -> Option<Address> {
    let (host, Port { port }) = Host::read(section).zip(Port::read(section))?;
    host.with(transport, "port", vec![port], section)
}

fn maker(section: &mut Section<'_>, dialect: Dialect, environment: &Environment) -> Option<Maker> {
    let (Parsing { kept, zone }, format) = Parsing::read(section).zip(Format::read(section))?;
    if kept.has_unknown {
        section.warn(
            "keepFields",
            "a word that is not all, none, priority, version, timestamp or hostname is ignored",
        );
    }
    let usual_zone = if dialect == Dialect::Multiport { TimeZone::UTC } else { environment.zone.0.clone() };
    let clock = Clock::new(zone.map_or(usual_zone, |zone| zone.0));
    Some(Maker { dialect, kept, format: format.map(Arc::new), clock })
}

fn over_udp(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let (address, maker) = (one_port(section, Transport::Udp), maker(section, Dialect::OnePort, environment));
    let (sender_headers, mut maker, mut senders) = (SenderHeaders::read(section)?, maker?, HashMap::new());
    Some(Datagrams::source(address?, move |datagram, sender, events| {
        if senders.len() >= MAX_SENDERS {
            senders.clear();
        }
        let headers = senders.entry(sender.ip()).or_insert_with(|| sender_headers.of(sender.ip()));
        maker.add(lines::without_ending(datagram), false, headers, events);
    }))
}

fn over_tcp(
    section: &mut Section<'_>,
    address: Option<Address>,
    port_header: Option<String>,
    dialect: Dialect,
    environment: &Environment,
) -> Option<Box<dyn Source>> {
    let (Limit { max_bytes }, maker) = Limit::read(section).zip(maker(section, dialect, environment))?;
    match section.is_set("eventSize") {
        true => {
            section.note("eventSize", "drops a longer message, which Flume would split; remove it for 16 MiB")
        }
        false => section.note("eventSize", "is not set, which means 16 MiB here and 2,500 bytes in Flume"),
    }
    let sender_headers = Arc::new(SenderHeaders::read(section)?);
    let mut address = address?;
    let tls = address.secure(section, environment)?;
    Some(Connections::source(address, move |stream, shared, mut closing| {
        let (sender_headers, port_header, maker, tls) =
            (Arc::clone(&sender_headers), port_header.clone(), maker.clone(), tls.clone());
        async move {
            // A sender that has reset its connection has no address, and may have left messages.
            let mut sender = match stream.peer_addr().map(|address| address.ip()) {
                Ok(ip) if sender_headers.look_up() => {
                    tokio::task::spawn_blocking(move || sender_headers.of(ip)).await?
                }
                Ok(ip) => sender_headers.of(ip),
                Err(_) => Vec::new(),
            };
            if let Some((header, local)) = port_header.zip(stream.local_addr().ok()) {
                sender.retain(|(name, _)| *name != header);
                sender.push((header, local.port().to_string()));
            }
            let Some(link) = Link::open(stream, tls, &mut closing).await else { return Ok(()) };
            let protocol = Syslog { max_bytes, maker, sender };
            Connection { link, shared, protocol, max_bytes, decoder: None }.serve(closing).await
        }
    }))
}

struct Syslog {
    max_bytes: MaxBytes,
    maker: Maker,
    sender: Vec<(String, String)>,
}

impl Protocol for Syslog {
    const REPLIES: bool = false;

    fn take(&mut self, input: &[u8], outlet: &mut Outlet, _: &mut Replies) -> Result<(usize, Next)> {
        let mut events = Gatherer::with_room_for(input.len());
        let (taken, next) = framing::take_all(input, self.max_bytes.0, |message| {
            self.maker.add(message, false, &self.sender, &mut events)
        });
        if taken > 0 {
            outlet.send_unanswered(&events.finish())?;
        }
        Ok((taken, next))
    }

    fn take_cut(&mut self, front: &[u8], outlet: &mut Outlet) -> Result<()> {
        let mut events = Gatherer::default();
        self.maker.add(framing::without_count(front), true, &self.sender, &mut events);
        Ok(outlet.send_unanswered(&events.finish())?)
    }
}
