//! The `netcat` source, which answers each line with `OK` once it is synced, and `netcatudp`.

use anyhow::Result;
use flumen_component::{Environment, Kind, Section, join_keys, settings};
use flumen_wire::tls::ServerKeys;

use crate::charset::{Charset, Decoder};
use crate::lines::{self, Front, MaxBytes, MaxLine};
use crate::socket::Connections;
use crate::socket::address::{Host, Transport};
use crate::socket::connection::{Connection, Protocol};
use crate::socket::datagrams::Datagrams;
use crate::socket::link::Link;
use crate::socket::messages::{Dropped, Ending, Next};
use crate::socket::replies::Replies;
use crate::{Outlet, Source};

settings! {
    struct Tcp {
        /// The port to listen on.
        port: u16 = "port",
        /// A longer line is answered with `FAILED` and dropped. The lines after it are taken.
        max_line: MaxLine = "max-line-length" or "16777216",
        /// Answers each line with `OK` once it is synced.
        acknowledges: bool = "ack-every-event" or "true",
        /// The charset of the input, which is stored as UTF-8. With `utf-8`, any bytes pass unchanged.
        charset: Charset = "encoding" or "utf-8",
    }
}

settings! {
    struct Udp {
        /// The port to listen on.
        port: u16 = "port",
        /// The name of a header for the sender, whose value is like `/127.0.0.1:50000`.
        sender_header: Option<String> = "remoteAddress",
    }
}

pub(crate) const TCP: Kind<Box<dyn Source>> = Kind {
    names: &["netcat", "org.apache.flume.source.NetcatSource"],
    about: "Takes lines over TCP. A last line without a line feed counts when the sender closes.",
    keys: join_keys![Host::KEYS, Tcp::KEYS, ServerKeys::KEYS],
    ignored: &[],
    build: build_tcp,
};

pub(crate) const UDP: Kind<Box<dyn Source>> = Kind {
    names: &["netcatudp", "org.apache.flume.source.NetcatUdpSource"],
    about: "Takes each line of each datagram. What the kernel drops is counted.",
    keys: join_keys![Host::KEYS, Udp::KEYS],
    ignored: &[],
    build: build_udp,
};

fn build_tcp(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let (host, Tcp { port, max_line, acknowledges, charset }) =
        Host::read(section).zip(Tcp::read(section))?;
    if !section.is_set("max-line-length") {
        section.note("max-line-length", "is not set, which means 16 MiB here and 512 characters in Flume");
    }
    let mut address = host.with(Transport::Tcp, "port", vec![port], section)?;
    let tls = address.secure(section, environment)?;
    Some(Connections::source(address, move |stream, shared, mut closing| {
        let tls = tls.clone();
        async move {
            let Some(link) = Link::open(stream, tls, &mut closing).await else { return Ok(()) };
            let (protocol, max_bytes) = (Netcat { max_line, acknowledges }, MaxBytes(max_line.bytes()));
            Connection { link, shared, protocol, max_bytes, decoder: Decoder::new(charset) }
                .serve(closing)
                .await
        }
    }))
}

fn build_udp(section: &mut Section<'_>, _: &Environment) -> Option<Box<dyn Source>> {
    let (host, Udp { port, sender_header }) = Host::read(section).zip(Udp::read(section))?;
    let address = host.with(Transport::Udp, "port", vec![port], section)?;
    Some(Datagrams::source(address, move |datagram, sender, events| {
        let header = sender_header.as_deref().map(|name| (name, format!("/{sender}")));
        for (_, line) in lines::split(datagram) {
            events.push(line, header.iter().map(|(name, value)| (*name, value.as_str())));
        }
    }))
}

struct Netcat {
    max_line: MaxLine,
    acknowledges: bool,
}

impl Protocol for Netcat {
    const REPLIES: bool = true;

    fn take(&mut self, input: &[u8], outlet: &mut Outlet, replies: &mut Replies) -> Result<(usize, Next)> {
        let mut taken = 0;
        loop {
            match self.max_line.front(&input[taken..]) {
                Front::Unfinished => return Ok((taken, Next::Unfinished(Ending::LineFeed))),
                Front::TooLong => return Ok((taken, Next::TooLong(Ending::LineFeed))),
                Front::Lines(len) => {
                    let batch = lines::batch(&input[taken..taken + len]);
                    let acks = outlet.send(&batch)?;
                    if self.acknowledges {
                        replies.awaited.extend(acks);
                        replies.owe("OK\n".into(), batch.len());
                    }
                    taken += len;
                }
            }
        }
    }

    fn refuse(&mut self, why: &Dropped, replies: &mut Replies) {
        let reply = match why {
            Dropped::TooLong => {
                format!("FAILED: Event exceeds the maximum length ({} characters)\n", self.max_line.0).into()
            }
            Dropped::NotHeld(_) => "FAILED: There is no room for so long a line now\n".into(),
        };
        replies.owe(reply, 1);
    }
}
