//! The `netcat` source: lines over TCP, each answered with `OK` once it is synced.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::Result;
use flumen_component::{Environment, Kind, Section, settings};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::charset::{Charset, Decoder};
use crate::lines::{self, Front, MaxLine};
use crate::listener::Listener;
use crate::outlet::FULL_LOG_POLL;
use crate::{Outlet, Source, Until};

/// A connection's reads grow and shrink between these sizes with its traffic.
const MIN_READ_BYTES: usize = 2 << 10;
const MAX_READ_BYTES: usize = 1 << 20;

/// A sender that reads no replies is not read from either, once this many runs of them are owed.
const MAX_OWED_RUNS: usize = 1024;

settings! {
    struct Settings {
        /// The address to listen on. Unset: `host`, or else loopback.
        bind: Option<String> = "bind",
        /// The same as `bind`.
        host: Option<String> = "host",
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

pub(crate) const KIND: Kind<Box<dyn Source>> = Kind {
    names: &["netcat", "org.apache.flume.source.NetcatSource"],
    about: "Takes lines over TCP. A last line without a line feed counts when the sender closes.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, _: &Environment) -> Option<Box<dyn Source>> {
    let settings = Settings::read(section)?;
    let host = match (&settings.bind, &settings.host) {
        (Some(bind), Some(host)) if bind != host => {
            return section.refuse("host", "differs from bind; remove one");
        }
        (Some(host), _) | (_, Some(host)) => host.clone(),
        (None, None) => {
            section.warn("bind", "is not set, so only this machine can connect, on 127.0.0.1");
            "127.0.0.1".to_owned()
        }
    };
    if settings.port != 0 {
        section.claim("port", format_args!("TCP port {} of {host}", settings.port));
    }
    if !section.is_set("max-line-length") {
        section.note("max-line-length", "is not set, which means 16 MiB here and 512 bytes in Flume");
    }
    Some(Box::new(Netcat { host, settings: Arc::new(settings), listener: None }))
}

struct Netcat {
    host: String,
    settings: Arc<Settings>,
    listener: Option<Listener>,
}

impl Source for Netcat {
    fn origin(&self) -> String {
        match &self.listener {
            Some(listener) => format!("tcp {}", listener.address),
            None => format!("tcp {}:{}", self.host, self.settings.port),
        }
    }

    fn listens(&self) -> bool {
        true
    }

    fn start(&mut self, _: &mut Outlet) -> Result<()> {
        self.listener = Some(Listener::bind(&self.host, self.settings.port)?);
        Ok(())
    }

    fn run(&mut self, outlet: Outlet, _: Until) -> Result<()> {
        let (listener, outlet) = (self.listener.take().expect("it was started"), Arc::new(outlet));
        listener.serve(outlet.stop(), &outlet.meter().connections, |stream| {
            let (settings, outlet) = (Arc::clone(&self.settings), Arc::clone(&outlet));
            let (input, replies) = Default::default();
            Connection {
                stream,
                decoder: Decoder::new(settings.charset),
                settings,
                outlet,
                input,
                is_skipping: false,
                replies,
            }
            .serve()
        })
    }
}

struct Connection {
    stream: TcpStream,
    settings: Arc<Settings>,
    outlet: Arc<Outlet>,
    decoder: Decoder,
    /// The line that has not ended yet.
    input: Vec<u8>,
    /// Whether the input is in the middle of a line that was refused.
    is_skipping: bool,
    replies: Replies,
}

impl Connection {
    async fn serve(mut self) -> Result<()> {
        let (mut read_bytes, mut is_open) = (MIN_READ_BYTES, true);
        loop {
            self.replies.write_to(&self.stream, self.settings.max_line);
            let reads = is_open && self.replies.owed.len() < MAX_OWED_RUNS;
            let interest = match (reads, self.replies.is_empty()) {
                (true, true) => Interest::READABLE,
                (true, false) => Interest::READABLE | Interest::WRITABLE,
                (false, false) => Interest::WRITABLE,
                (false, true) => return Ok(()),
            };
            let Ok(ready) = self.stream.ready(interest).await else { return Ok(()) };
            if !reads || !ready.is_readable() {
                continue;
            }
            while !self.outlet.has_room() {
                tokio::time::sleep(FULL_LOG_POLL).await;
            }

            let start = self.input.len();
            self.input.resize(start + read_bytes, 0);
            let read = self.stream.try_read(&mut self.input[start..]);
            self.input.truncate(start + *read.as_ref().unwrap_or(&0));
            match read {
                Ok(0) => {
                    is_open = false;
                    if !self.input.is_empty() {
                        self.input.push(b'\n');
                    }
                }
                Ok(read) => {
                    read_bytes = (2 * read).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
                    self.decoder.decode(&mut self.input, start);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.input.shrink_to(2 * start);
                    continue;
                }
                // The sender did not finish, so neither did its line.
                Err(_) => return Ok(()),
            }
            if self.is_skipping
                || self.input.len() > self.settings.max_line.0
                || memchr::memchr(b'\n', &self.input[start..]).is_some()
            {
                self.take_lines().await?;
            }
        }
    }

    async fn take_lines(&mut self) -> Result<()> {
        let mut rest = &self.input[..];
        loop {
            if self.is_skipping {
                let line_feed = memchr::memchr(b'\n', rest);
                self.is_skipping = line_feed.is_none();
                rest = &rest[line_feed.map_or(rest.len(), |line_feed| line_feed + 1)..];
            }
            match self.settings.max_line.front(rest) {
                Front::Unfinished => break,
                Front::TooLong => {
                    self.is_skipping = true;
                    self.replies.owe(Reply::TooLong, 1);
                }
                Front::Lines(len) => {
                    let batch = lines::batch(&rest[..len]);
                    for ack in self.outlet.send(&batch)? {
                        ack.await?;
                    }
                    self.replies.owe(Reply::Stored, if self.settings.acknowledges { batch.len() } else { 0 });
                    rest = &rest[len..];
                }
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reply {
    Stored,
    TooLong,
}

/// Replies that the sender has not taken yet. They are only counted, so one that sends a whole
/// file before it reads costs no memory, and does not deadlock.
#[derive(Default)]
struct Replies {
    owed: VecDeque<(Reply, usize)>,
    unsent: Vec<u8>,
}

impl Replies {
    fn is_empty(&self) -> bool {
        self.owed.is_empty() && self.unsent.is_empty()
    }

    fn owe(&mut self, reply: Reply, count: usize) {
        match self.owed.back_mut() {
            Some((last, run)) if *last == reply => *run += count,
            _ if count > 0 => self.owed.push_back((reply, count)),
            _ => {}
        }
    }

    /// Writes as many as the socket takes now.
    fn write_to(&mut self, stream: &TcpStream, max_line: MaxLine) {
        while !self.is_empty() {
            if let Some((reply, count)) = self.owed.front_mut().filter(|_| self.unsent.is_empty()) {
                let now = (*count).min(4096);
                self.unsent = match reply {
                    Reply::Stored => "OK\n".repeat(now),
                    Reply::TooLong => {
                        format!("FAILED: Event exceeds the maximum length ({} bytes)\n", max_line.0)
                            .repeat(now)
                    }
                }
                .into_bytes();
                *count -= now;
                self.owed.pop_front_if(|(_, count)| *count == 0);
            }
            match stream.try_write(&self.unsent) {
                Ok(written) => drop(self.unsent.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // The sender is gone. What it sent before is still there to be read.
                Err(_) => *self = Self::default(),
            }
        }
    }
}
