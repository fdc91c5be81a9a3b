//! Works a status out from the logs.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result};
use flumen_export::{DeadLetters, Health, Role};
use flumen_host::disk::Disk;
use flumen_ingest::{Behind, FileLag, file_lags, source_stall};
use flumen_wal::{Reader, Summary};

use super::{Channel, Failure, File, Roster, Sink, Source, Status};
use crate::control::Presence;
use crate::time::timestamp;
use crate::words::count;

/// A batch gets its time before it is synced, and so before it can be seen.
const IN_FLIGHT_MS: i64 = 5000;

/// Intake is measured over this long, or over the log's life if that is at least the shorter span.
const RATE_SPAN_MS: i64 = 3_600_000;
const SHORTEST_RATE_SPAN_MS: i64 = 10_000;

/// A source that works reads a line much sooner.
const NEGLECT_MS: i64 = 30_000;

/// A channel's log, to be looked at.
pub(crate) struct Subject<'a> {
    pub name: &'a str,
    pub dir: &'a Path,
    pub disk: &'a dyn Disk,
    pub summary: Summary,
    pub reader: Reader,
    pub presence: Presence,
}

impl Status {
    /// Make it before the summaries, so that they have all that came before its time.
    pub(crate) fn new() -> Self {
        let (problems, warnings, sources, channels, sinks) = Default::default();
        let time = timestamp(flumen_host::now_ms());
        Self { time, problems, warnings, is_reload_refused: false, sources, channels, sinks }
    }

    /// Adds a channel, with its sources and sinks.
    pub(crate) fn add(&mut self, mut subject: Subject<'_>) -> Result<()> {
        let (roster, now_ms) = (Roster::of(&subject.summary.state)?, self.time.as_millisecond());
        let mut sources = Vec::new();
        for (name, origin) in &roster.sources {
            sources.push((name, origin, file_lags(name, &subject.summary.state, subject.disk)?));
        }
        let read_until_ms =
            subject.read_until_ms(&roster, sources.iter().flat_map(|(.., files)| files), now_ms);
        let channel = subject.measure(&roster, now_ms, read_until_ms)?;
        let (name, waiting) = (subject.name, count(channel.backlog_events, "event"));
        let trouble = match subject.presence {
            Presence::Absent => Some(format!("no agent is running on channel {name}")),
            Presence::Silent => Some(format!("the agent of channel {name} does not answer")),
            Presence::Running if channel.room_bytes == 0 => {
                Some(format!("channel {name} is full, so intake waits"))
            }
            Presence::Running => None,
        };
        let should_read = trouble.is_none();
        let is_idle = subject.summary.latest_ms() < now_ms - NEGLECT_MS;
        self.problems.extend(trouble);
        if roster.sinks.is_empty() && channel.backlog_events > 0 && subject.presence == Presence::Running {
            self.problems.push(format!("channel {name} has {waiting}, and no sink"));
        }
        let refusal = roster.refused_reload.as_ref().filter(|_| subject.presence != Presence::Absent);
        let refusal =
            refusal.map(|why| format!("the last reload was refused, and the old flow goes on: {why}"));
        self.is_reload_refused |= refusal.is_some();
        self.warnings.extend(refusal.filter(|refusal| !self.warnings.contains(refusal)));

        for (source, origin, files) in sources {
            // An old file may well be waiting its turn, as long as others are being read.
            let is_neglected =
                |behind: Behind| behind.is_unreadable || is_idle && behind.written_ms < now_ms - NEGLECT_MS;
            if let Some(file) = files.iter().find(|file| should_read && file.behind.is_some_and(is_neglected))
            {
                self.problems.push(format!(
                    "source {source} is not reading {}; the agent's log says why",
                    file.path.display()
                ));
            }
            let stall = source_stall(source, &subject.summary.state)?.filter(|_| should_read);
            let stall = stall.map(|cause| format!("source {source} is stalled: {cause}"));
            self.problems.extend(stall.filter(|stall| !self.problems.contains(stall)));
            self.add_source(source, origin, name, files);
        }
        self.add_sinks(roster.sinks, &subject.summary, &channel)?;
        self.channels.push(channel);
        Ok(())
    }

    /// Of a source's channels, the one that is furthest behind counts.
    fn add_source(&mut self, name: &str, origin: &str, channel: &str, mut files: Vec<FileLag>) {
        files.sort_by_key(|file| Reverse(file.unread_bytes));
        let file = |FileLag { path, position, unread_bytes, .. }| File {
            path: path.display().to_string(),
            position,
            unread_bytes,
        };
        let unread_bytes = files.iter().map(|file| file.unread_bytes).sum();
        let (files, channels) = (files.into_iter().map(file).collect(), vec![channel.to_owned()]);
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
    }

    fn add_sinks(
        &mut self,
        sinks: Vec<(String, String)>,
        summary: &Summary,
        channel: &Channel,
    ) -> Result<()> {
        for (name, destination) in sinks.into_iter().chain([(Health::RECOVERY.to_owned(), String::new())]) {
            let Health { success_ms, error, stalled_since_ms } = Health::of(&name, &summary.state)?;
            let (is_sink, role) = (name != Health::RECOVERY, Role::of(&name, &summary.state)?);
            if let Some((_, cause)) = error.as_ref().filter(|_| stalled_since_ms.is_some()) {
                let who = if is_sink {
                    format!("sink {name}")
                } else {
                    format!("the recovery of channel {}", channel.name)
                };
                if role == Role::Active {
                    let waiting = count(channel.backlog_events, "event");
                    self.problems.push(format!("{who} is stalled with {waiting} waiting: {cause}"));
                } else {
                    self.warnings
                        .push(format!("{who} is stalled, and the channel goes on without it: {cause}"));
                }
            }
            self.sinks.extend(is_sink.then(|| Sink {
                name,
                channel: channel.name.clone(),
                destination,
                last_success: success_ms.map(timestamp),
                last_error: error.map(|(time_ms, cause)| Failure { time: timestamp(time_ms), cause }),
                stalled_since: stalled_since_ms.map(timestamp),
                standby: role == Role::Standby,
                complete_through: channel.complete_through,
            }));
        }
        Ok(())
    }
}

impl Subject<'_> {
    /// What the sources were given before this time is in the log.
    fn read_until_ms<'a>(
        &self,
        roster: &Roster,
        files: impl Iterator<Item = &'a FileLag>,
        now_ms: i64,
    ) -> i64 {
        let listened_until_ms = match self.presence {
            Presence::Running => now_ms,
            _ => roster.ran_until_ms.unwrap_or(self.summary.latest_ms()),
        };
        files
            .filter_map(|file| file.behind)
            .map(|behind| behind.since_ms)
            .fold(listened_until_ms.min(now_ms), i64::min)
    }

    fn measure(&mut self, roster: &Roster, now_ms: i64, read_until_ms: i64) -> Result<Channel> {
        let Self { summary, reader, dir, .. } = self;
        let (cursor_offset, disk_bytes) = (summary.state.oldest_undelivered(), summary.bytes());
        let space = self.disk.space(dir).with_context(|| format!("cannot measure {}", dir.display()))?;
        let room_bytes = roster.limits().room(space, disk_bytes) + summary.delivered_bytes();

        let (running, first_ms) =
            (self.presence != Presence::Absent, reader.time_from(summary.offsets.start)?);
        let since_ms = first_ms.unwrap_or(now_ms).clamp(now_ms - RATE_SPAN_MS, now_ms);
        reader.seek_time(since_ms)?;
        let (recent_bytes, span_ms) = (summary.bytes_from(reader.offset()), now_ms - since_ms);
        let seconds_until_full = (running && recent_bytes > 0 && span_ms >= SHORTEST_RATE_SPAN_MS)
            .then(|| (room_bytes as f64 / recent_bytes as f64 * span_ms as f64 / 1000.0) as u64);

        let waiting_ms = summary.oldest_undelivered_ms(reader)?.unwrap_or(now_ms);
        Ok(Channel {
            name: self.name.to_owned(),
            log: dir.display().to_string(),
            running,
            first_offset: summary.offsets.start,
            first_time: first_ms.map(timestamp),
            cursor_offset,
            next_offset: summary.offsets.end,
            backlog_events: summary.backlog,
            backlog_bytes: summary.bytes_from(cursor_offset),
            backlog_seconds: now_ms.saturating_sub(waiting_ms).max(0) as u64 / 1000,
            disk_bytes,
            room_bytes,
            seconds_until_full,
            complete_through: timestamp(read_until_ms.min(waiting_ms).saturating_sub(IN_FLIGHT_MS)),
            dead_letters: DeadLetters::all(&summary.state)?.iter().map(|entry| entry.events).sum(),
            lost_events: summary.lost.iter().map(|lost| lost.end - lost.start).sum(),
            lost_offsets: summary.lost.iter().map(|lost| [lost.start, lost.end - 1]).collect(),
        })
    }
}
