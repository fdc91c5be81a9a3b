//! How an agent is doing. It all comes from its logs, so it is the same whether that is running or not.
//!
//! These types are the JSON of `flumen status --json` and of the monitor's `/status`.

mod gather;
mod roster;
mod text;

use jiff::Timestamp;
use serde::Serialize;

pub(crate) use gather::Subject;
pub(crate) use roster::Roster;

#[derive(Debug, Serialize)]
pub(crate) struct Status {
    pub time: Timestamp,
    /// What keeps events from flowing now.
    pub problems: Vec<String>,
    /// Where the flow is not what its file says, or a sink has failed and others do its work.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub is_reload_refused: bool,
    pub sources: Vec<Source>,
    pub channels: Vec<Channel>,
    pub sinks: Vec<Sink>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Source {
    pub name: String,
    origin: String,
    channels: Vec<String>,
    pub unread_bytes: u64,
    files: Vec<File>,
}

#[derive(Debug, Serialize)]
struct File {
    path: String,
    position: u64,
    unread_bytes: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Channel {
    pub name: String,
    log: String,
    running: bool,
    first_offset: u64,
    /// How far back a replay reaches.
    pub first_time: Option<Timestamp>,
    cursor_offset: u64,
    next_offset: u64,
    pub backlog_events: u64,
    /// On the disk.
    pub backlog_bytes: u64,
    pub backlog_seconds: u64,
    pub disk_bytes: u64,
    /// What the backlog can still grow by, with the space of delivered events.
    pub room_bytes: u64,
    /// If nothing more is delivered.
    pub seconds_until_full: Option<u64>,
    /// Every event that was appended before this is delivered, skipped, lost or a dead letter.
    pub complete_through: Timestamp,
    pub dead_letters: u64,
    pub lost_events: u64,
    /// The first and the last of each run.
    lost_offsets: Vec<[u64; 2]>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Sink {
    pub name: String,
    channel: String,
    destination: String,
    pub last_success: Option<Timestamp>,
    last_error: Option<Failure>,
    pub stalled_since: Option<Timestamp>,
    /// It takes no events, since a sink of a higher priority works.
    pub standby: bool,
    complete_through: Timestamp,
}

#[derive(Debug, Serialize)]
struct Failure {
    time: Timestamp,
    cause: String,
}
