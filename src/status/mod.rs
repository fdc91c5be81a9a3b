//! How an agent is doing. It all comes from its logs, so it is the same whether that is running or not.
//!
//! These types are the JSON of `flumen status --json` and of the monitor's `/status`.

mod roster;
mod text;

use std::path::Path;

use anyhow::{Context, Result};
use flumen_export::{DeadLetters, Health};
use flumen_host::disk::Disk;
use flumen_ingest::{FileLag, file_lags};
use flumen_wal::{Reader, Summary};
use jiff::Timestamp;
use serde::Serialize;

use crate::time::timestamp;
use crate::words::count;
pub(crate) use roster::Roster;

/// A batch gets its time before it is synced, and so before it can be seen.
const IN_FLIGHT_MS: i64 = 5000;

/// Intake is measured over this long, or over the log's life if that is at least the shorter span.
const RATE_SPAN_MS: i64 = 3_600_000;
const SHORTEST_RATE_SPAN_MS: i64 = 10_000;

#[derive(Debug, Serialize)]
pub(crate) struct Status {
    pub time: Timestamp,
    /// What keeps events from flowing now.
    pub problems: Vec<String>,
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
    complete_through: Timestamp,
}

#[derive(Debug, Serialize)]
struct Failure {
    time: Timestamp,
    cause: String,
}

/// A channel's log, to be looked at.
pub(crate) struct Subject<'a> {
    pub name: &'a str,
    pub dir: &'a Path,
    pub disk: &'a dyn Disk,
    pub summary: Summary,
    pub reader: Reader,
    pub is_running: bool,
}

impl Status {
    /// Make it before the summaries, so that they have all that came before its time.
    pub(crate) fn new() -> Self {
        let (problems, sources, channels, sinks) = Default::default();
        Self { time: timestamp(flumen_host::now_ms()), problems, sources, channels, sinks }
    }

    /// Adds a channel, with its sources and sinks.
    pub(crate) fn add(&mut self, mut subject: Subject<'_>) -> Result<()> {
        let roster = Roster::of(&subject.summary.state)?;
        let mut unread_bytes = 0;
        for (name, origin) in &roster.sources {
            unread_bytes += self.add_source(name, origin, &subject)?;
        }
        let channel = subject.measure(&roster, self.time.as_millisecond(), unread_bytes > 0)?;
        let (name, state) = (subject.name, &subject.summary.state);
        if !subject.is_running {
            self.problems.push(format!("no agent is running on channel {name}"));
        } else if channel.room_bytes == 0 {
            self.problems.push(format!("channel {name} is full, so intake waits"));
        }

        let recovery = (Health::RECOVERY.to_owned(), String::new());
        for (sink, destination) in roster.sinks.into_iter().chain([recovery]) {
            let Health { success_ms, error, stalled_since_ms } = Health::of(&sink, state)?;
            if let Some((_, cause)) = error.as_ref().filter(|_| stalled_since_ms.is_some()) {
                let who = if sink == Health::RECOVERY {
                    format!("the recovery of channel {name}")
                } else {
                    format!("sink {sink}")
                };
                self.problems.push(format!(
                    "{who} is stalled with {} waiting: {cause}",
                    count(channel.backlog_events, "event")
                ));
            }
            self.sinks.extend((sink != Health::RECOVERY).then(|| Sink {
                name: sink,
                channel: name.to_owned(),
                destination,
                last_success: success_ms.map(timestamp),
                last_error: error.map(|(time_ms, cause)| Failure { time: timestamp(time_ms), cause }),
                stalled_since: stalled_since_ms.map(timestamp),
                complete_through: channel.complete_through,
            }));
        }
        self.channels.push(channel);
        Ok(())
    }

    /// Returns what it has yet to read for this channel. Of several, the one that is furthest behind counts.
    fn add_source(&mut self, name: &str, origin: &str, subject: &Subject<'_>) -> Result<u64> {
        let file = |FileLag { path, position, unread_bytes }| File {
            path: path.display().to_string(),
            position,
            unread_bytes,
        };
        let mut files: Vec<_> =
            file_lags(name, &subject.summary.state, subject.disk)?.into_iter().map(file).collect();
        files.sort_by_key(|file| std::cmp::Reverse(file.unread_bytes));
        let (unread_bytes, channels) =
            (files.iter().map(|file| file.unread_bytes).sum(), vec![subject.name.to_owned()]);
        match self.sources.iter_mut().find(|known| known.name == name) {
            Some(known) => {
                known.channels.extend(channels);
                if unread_bytes > known.unread_bytes {
                    (known.unread_bytes, known.files) = (unread_bytes, files);
                }
            }
            None => self.sources.push(Source {
                name: name.into(),
                origin: origin.into(),
                channels,
                unread_bytes,
                files,
            }),
        }
        Ok(unread_bytes)
    }
}

impl Subject<'_> {
    fn measure(&mut self, roster: &Roster, now_ms: i64, has_unread_input: bool) -> Result<Channel> {
        let Self { summary, reader, dir, .. } = self;
        let (cursor_offset, disk_bytes) = (summary.state.oldest_undelivered(), summary.bytes());
        let space = self.disk.space(dir).with_context(|| format!("cannot measure {}", dir.display()))?;
        let backlog_bytes = summary.bytes_from(cursor_offset);
        let room_bytes = roster.limits().room(space, disk_bytes) + summary.delivered_bytes();

        let first_ms = reader.time_from(summary.offsets.start)?;
        let since_ms = first_ms.unwrap_or(now_ms).clamp(now_ms - RATE_SPAN_MS, now_ms);
        reader.seek_time(since_ms)?;
        let (recent_bytes, span_ms) = (summary.bytes_from(reader.offset()), now_ms - since_ms);
        let seconds_until_full = (self.is_running && recent_bytes > 0 && span_ms >= SHORTEST_RATE_SPAN_MS)
            .then(|| (room_bytes as f64 / recent_bytes as f64 * span_ms as f64 / 1000.0) as u64);

        let waiting_ms = summary.oldest_undelivered_ms(reader)?;
        // What a stopped agent has yet to read was written before now, and is not delivered.
        let seen_until_ms = if has_unread_input && !self.is_running { summary.latest_ms() } else { now_ms };
        let complete_ms =
            seen_until_ms.min(waiting_ms.unwrap_or(now_ms)).min(now_ms).saturating_sub(IN_FLIGHT_MS);
        Ok(Channel {
            name: self.name.to_owned(),
            log: dir.display().to_string(),
            running: self.is_running,
            first_offset: summary.offsets.start,
            first_time: first_ms.map(timestamp),
            cursor_offset,
            next_offset: summary.offsets.end,
            backlog_events: summary.backlog,
            backlog_bytes,
            backlog_seconds: waiting_ms
                .map_or(0, |waiting_ms| now_ms.saturating_sub(waiting_ms).max(0) as u64 / 1000),
            disk_bytes,
            room_bytes,
            seconds_until_full,
            complete_through: timestamp(complete_ms),
            dead_letters: DeadLetters::all(&summary.state)?.iter().map(|entry| entry.events).sum(),
            lost_events: summary.lost.iter().map(|lost| lost.end - lost.start).sum(),
            lost_offsets: summary.lost.iter().map(|lost| [lost.start, lost.end - 1]).collect(),
        })
    }
}
