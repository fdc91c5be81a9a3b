//! Which of a log's events a command is about: by offset, by time and by header.

use std::ops::Range;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use flumen_component::Printable;
use flumen_export::stated_time_ms;
use flumen_wal::{Error, Event, Events, Reader, Summary};
use jiff::Timestamp;

use super::Target;
use crate::plan::Invalid;
use crate::time::parse_time;
use crate::words::{self, count};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum By {
    /// When the event entered the log
    #[default]
    Append,
    /// Its timestamp header, or the append time if it has no usable one
    Timestamp,
}

#[derive(Debug, Args)]
pub(super) struct SelectionOptions {
    /// From this time on: 2027-01-02, "2027-01-02 15:04", RFC 3339, yesterday, or a span back such as 2h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Up to just before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// Which of an event's times those two mean
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    by: By,
    /// From this offset on; also a time, start or end
    #[arg(long, value_name = "OFFSET", allow_hyphen_values = true)]
    from: Option<String>,
    /// Only events with this header, of any value or of this one; all that are given must match
    #[arg(long, value_name = "NAME[=VALUE]")]
    header: Vec<String>,
    /// Takes what is left of a range that retention has partly removed
    #[arg(long)]
    partial: bool,
}

/// A place in a log, as it was typed.
#[derive(Debug, Clone, Copy)]
pub(super) enum Point {
    Start,
    End,
    Offset(u64),
    Time(i64),
}

impl Point {
    pub(super) fn parse(flag: &str, text: &str, target: &Target) -> Result<Self> {
        Ok(match text.trim().to_lowercase().as_str() {
            "start" => Self::Start,
            "end" => Self::End,
            digits if let Ok(offset) = digits.parse() => Self::Offset(offset),
            _ => Self::Time(time(flag, text, target)?),
        })
    }

    /// Fails if retention has removed events from here on, and names the oldest that is left.
    pub(super) fn require_retained(self, reader: &mut Reader, target: &Target, advice: &str) -> Result<()> {
        let (oldest, removed_until_ms) = reader.retained()?;
        let is_removed = match self {
            Self::Start | Self::End => false,
            Self::Offset(offset) => offset < oldest,
            Self::Time(time_ms) => {
                removed_until_ms.is_some_and(|removed_until_ms| time_ms <= removed_until_ms)
            }
        };
        if !is_removed {
            return Ok(());
        }
        let left = match reader.time_from(oldest)? {
            Some(time_ms) => {
                format!("the oldest that is left is offset {oldest}, from {}", target.show_time(time_ms))
            }
            None => format!("none is left, and the next will be offset {oldest}"),
        };
        bail!("retention has removed some of these events; {left}{advice}")
    }

    /// Its offset, or the oldest if that has been removed.
    pub(super) fn find(self, reader: &mut Reader, target: &Target) -> Result<u64> {
        Ok(match self {
            Self::Start => reader.retained()?.0,
            Self::End => reader.end()?,
            Self::Offset(offset) if offset > reader.end()? => {
                bail!(
                    "offset {offset} is past the end of the log, which has {}",
                    words::offsets(&target.summary()?.offsets)
                )
            }
            Self::Offset(offset) => offset.max(reader.retained()?.0),
            Self::Time(time_ms) => reader.seek_time(time_ms).map(|()| reader.offset())?,
        })
    }
}

pub(super) fn time(flag: &str, text: &str, target: &Target) -> Result<i64> {
    let parsed = parse_time(text, &target.environment.zone, Timestamp::now());
    Ok(parsed.map_err(|message| Invalid(format!("{flag}: {message}")))?)
}

/// Reads the events that were selected.
pub(super) struct Selection {
    pub reader: Reader,
    times: Range<i64>,
    by: By,
    headers: Vec<(String, Option<String>)>,
    /// Whether a start that retention overtakes before the first read is simply moved.
    takes_what_is_left: bool,
    lost: u64,
}

/// A selection that has been read from the command line, and not yet looked for.
pub(super) struct Criteria {
    since: Option<i64>,
    until: Option<i64>,
    from: Option<Point>,
    options: SelectionOptions,
}

impl SelectionOptions {
    pub(super) fn parse(self, target: &Target) -> Result<Criteria> {
        let since = self.since.as_ref().map(|text| time("--since", text, target)).transpose()?;
        let until = self.until.as_ref().map(|text| time("--until", text, target)).transpose()?;
        let from = self.from.as_ref().map(|text| Point::parse("--from", text, target)).transpose()?;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since >= until) {
            let (since, until) = (target.show_time(since), target.show_time(until));
            bail!(Invalid(format!(
                "--since, {since}, is not before --until, {until}; a range ends just before its --until"
            )));
        }
        Ok(Criteria { since, until, from, options: self })
    }
}

impl Criteria {
    pub(super) fn open(self, target: &Target) -> Result<Selection> {
        let Self { since, until, from, options: SelectionOptions { by, header, partial, .. } } = self;
        let mut reader = target.reader()?;
        // A header can name any time, but what was appended before `since` is unlikely to name a later one.
        let bounds = [
            from,
            since.map(Point::Time).filter(|_| matches!(from, None | Some(Point::Start))),
            until.map(Point::Time),
        ];
        for bound in bounds.into_iter().flatten().filter(|_| !partial) {
            bound.require_retained(&mut reader, target, ". With --partial, what is left is taken")?;
        }
        let start = from.or(since.filter(|_| by == By::Append).map(Point::Time)).unwrap_or(Point::Start);
        let start = start.find(&mut reader, target)?;
        reader.seek(start);
        let split = |text: String| match text.split_once('=') {
            Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
            None => (text, None),
        };
        Ok(Selection {
            reader,
            times: since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX),
            by,
            headers: header.into_iter().map(split).collect(),
            takes_what_is_left: partial || matches!((from, since), (None | Some(Point::Start), None)),
            lost: 0,
        })
    }
}

impl Selection {
    /// An offset from which on the log has nothing for it now. Without a `summary`, it takes one if it needs to.
    pub(super) fn end(&mut self, target: &Target, summary: Option<&Summary>) -> Result<u64> {
        match summary {
            _ if self.times.end == i64::MAX || self.by == By::Timestamp => Ok(self.reader.end()?),
            Some(summary) => Ok(summary.end_of_events_before(self.times.end, &mut target.reader()?)?),
            None => self.end(target, Some(&target.summary()?)),
        }
    }

    /// Reads one frame, and gives `take` each run of it that is selected. `false` at `end`, or at the end of the log.
    pub(super) fn step(&mut self, end: u64, mut take: impl FnMut(Events<'_>) -> Result<()>) -> Result<bool> {
        let Self { reader, times, by, headers, .. } = self;
        let events = match reader.read_before(end) {
            Ok(Some(events)) => events,
            Ok(None) => return Ok(false),
            Err(Error::Damaged(damage)) => {
                tracing::error!("{}", Printable(&damage));
                self.lost += damage.offsets.end - damage.offsets.start;
                return Ok(true);
            }
            Err(Error::Expired { oldest, .. }) if self.takes_what_is_left => {
                self.reader.seek(oldest);
                return Ok(true);
            }
            Err(error) => return Err(error.into()),
        };
        self.takes_what_is_left = false;
        let has = |event: Event<'_>, (name, wanted): &(String, Option<String>)| {
            event.header(name).is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        };
        let is_selected = |event: &Event<'_>| {
            times.contains(&if *by == By::Append { event.time_ms() } else { stated_time_ms(*event) })
                && headers.iter().all(|header| has(*event, header))
        };
        if events.share_all_headers() || *by == By::Append && headers.is_empty() {
            return events.iter().take(1).filter(is_selected).try_for_each(|_| take(events)).map(|()| true);
        }
        let mut rest = events.iter();
        while let Some(first) = rest.find(is_selected) {
            let end = rest.find(|event| !is_selected(event)).map_or(u64::MAX, |event| event.offset());
            take(events.within(first.offset()..end))?;
        }
        Ok(true)
    }

    /// A reading that had to leave events out must not pass for a whole one.
    pub(super) fn check_whole(&self) -> Result<()> {
        match self.lost {
            0 => Ok(()),
            lost => bail!("{} could not be read, because the log is damaged", count(lost, "event")),
        }
    }
}
