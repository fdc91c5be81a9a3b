//! Changes to a log that an operator orders: carried out by the log's agent if that is running, and
//! else by the command itself.
//!
//! An agent takes them on a socket in the log's folder, from its own user and from root. It greets
//! with a line feed, and then there is one JSON line each way. So an order is sent only to an agent
//! that is ready for it, and none is left in the socket by a command that was given up.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use flumen_component::Printable;
use flumen_export::{DeadLetters, Graveyard};
use flumen_host::disk;
use flumen_wal::Log;
use rustix::net::Shutdown;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::words::count;

const SOCKET_NAME: &str = "control";

/// Room for the number of every dead letter.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// A command that connects and then says nothing must not hold up the next, or a stop.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// To this offset.
    Rewind(u64),
    Skip(u64),
    /// The dead letters of these numbers.
    Resend(Vec<u64>),
    Drop(Vec<u64>),
}

impl Order {
    /// Returns the number of events that it has concerned, once it is durable.
    pub(crate) fn carry_out(&self, log: &Log) -> Result<u64> {
        let ids = match self {
            Self::Rewind(start) => return DeadLetters::rewind(log, *start),
            Self::Skip(end) => return Ok(log.skip(*end)?),
            Self::Resend(ids) | Self::Drop(ids) => ids,
        };
        let mut letters = log.inspect(DeadLetters::all)?;
        letters.retain(|entry| ids.contains(&entry.id));
        let events = letters.iter().map(|entry| entry.events).sum();
        match self {
            Self::Resend(_) => DeadLetters::resend(letters, log)?,
            _ => DeadLetters::discard(&letters, log)?,
        }
        Ok(events)
    }

    /// Has the agent of the log in `dir` carry it out. `None` if there is none.
    pub(crate) fn send(&self, dir: &Path) -> Option<Result<u64>> {
        if Presence::of(dir) == Presence::Silent {
            tracing::info!("waiting for the agent, which is frozen or busy with another command");
        }
        let stream = greeted(dir, None).ok()?;
        let answer = write_line(&stream, self).and_then(|()| read_line::<Result<u64, String>>(&stream));
        let answer = answer.context("the agent did not answer, and may have done it or not");
        Some(answer.and_then(|answer| answer.map_err(|message| anyhow!(message))))
    }

    pub(crate) fn outcome(&self, events: u64) -> String {
        let events = count(events, "event");
        match self {
            Self::Rewind(start) => format!("rewound to offset {start}: {events} will be sent again"),
            Self::Skip(end) => format!("skipped {events}, up to offset {end}"),
            Self::Resend(_) => format!("put {events} from the dead letters back into the log"),
            Self::Drop(_) => format!("dropped {events} from the dead letters"),
        }
    }
}

/// Whether an agent has a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Running,
    /// It is there, and does not answer.
    Silent,
    Absent,
}

impl Presence {
    pub(crate) fn of(dir: &Path) -> Self {
        match greeted(dir, Some(2 * PATIENCE)) {
            Ok(_) => Self::Running,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Self::Silent,
            Err(_) => Self::Absent,
        }
    }
}

/// A socket's path may have only 107 bytes, so the folder is named by a descriptor.
fn at_socket<T>(dir: &Path, call: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(dir)?;
    call(format!("/proc/self/fd/{}/{SOCKET_NAME}", folder.as_raw_fd()))
}

fn greeted(dir: &Path, patience: Option<Duration>) -> io::Result<UnixStream> {
    let mut stream = at_socket(dir, UnixStream::connect)?;
    stream.set_read_timeout(patience)?;
    stream.read_exact(&mut [0]).map(|()| stream)
}

fn write_line(mut stream: &UnixStream, value: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(value)? + "\n").as_bytes())?)
}

fn read_line<T: DeserializeOwned>(stream: &UnixStream) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Takes orders for a log until it is dropped.
pub(crate) struct Desk {
    socket: PathBuf,
    listener: Arc<UnixListener>,
    thread: Option<JoinHandle<()>>,
}

impl Desk {
    pub(crate) fn open(channel: String, log: Arc<Log>, graveyard: Arc<Graveyard>) -> io::Result<Self> {
        let socket = log.dir().join(SOCKET_NAME);
        // We have the log's lock, so one that is there was left by a kill.
        disk::ignore_missing(fs::remove_file(&socket))?;
        let listener = Arc::new(at_socket(log.dir(), UnixListener::bind)?);
        fs::set_permissions(&socket, fs::Permissions::from_mode(0o600))?;
        let theirs = Arc::clone(&listener);
        let thread = thread::Builder::new().name("control".into()).spawn(move || {
            loop {
                match theirs.accept() {
                    Ok((stream, _)) => drop(answer(&stream, &channel, &log, &graveyard)),
                    // It has been shut down.
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    Err(_) => thread::sleep(Duration::from_millis(100)),
                }
            }
        })?;
        Ok(Self { socket, listener, thread: Some(thread) })
    }
}

fn answer(mut stream: &UnixStream, channel: &str, log: &Log, graveyard: &Graveyard) -> Result<()> {
    stream.write_all(b"\n")?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let (order, sender) = (read_line::<Order>(stream)?, rustix::net::sockopt::socket_peercred(stream)?.uid);
    let obey = || {
        ensure!(
            sender.is_root() || sender == rustix::process::geteuid(),
            "only the agent's user and root may do this"
        );
        let _closed = graveyard.close();
        let events = order.carry_out(log)?;
        tracing::info!("channel {}: an operator has {}", Printable(channel), order.outcome(events));
        Ok(events)
    };
    write_line(stream, &obey().map_err(|error| format!("{error:#}")))
}

impl Drop for Desk {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
        if rustix::net::shutdown(&*self.listener, Shutdown::Read).is_ok() {
            self.thread.take().into_iter().for_each(|thread| drop(thread.join()));
        }
    }
}
