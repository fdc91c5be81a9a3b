//! `flumen cursor`: how far a channel has delivered, and moving that.

use std::ops::Range;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use flumen_export::DeadLetters;
use flumen_wal::Reader;

use super::selection::Point;
use super::{LogOptions, Target, for_each, only};
use crate::control::{Order, Presence};
use crate::plan::{Invalid, Process};
use crate::words::{self, confirm, count, say};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Action {
    /// Says what is delivered and what waits
    #[default]
    Show,
    /// Has delivered events sent again
    Rewind,
    /// Gives up on waiting events; they can still be replayed and exported while retention lasts
    Skip,
}

#[derive(Debug, Args)]
pub(crate) struct CursorOptions {
    /// What to do
    #[arg(value_enum, default_value_t, ignore_case = true)]
    action: Action,
    #[command(flatten)]
    log: LogOptions,
    /// The next event to deliver: an offset, a time, start or end
    #[arg(long, value_name = "OFFSET_OR_TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Skips without asking
    #[arg(short, long)]
    yes: bool,
}

pub(crate) fn cursor(
    CursorOptions { action, log, to, yes }: CursorOptions,
    process: &Process,
    is_dry_run: bool,
) -> Result<()> {
    let targets = log.targets(process)?;
    let to = match (action, to) {
        (Action::Show, None) => return for_each(targets, show),
        (Action::Show, Some(_)) => {
            bail!(Invalid("--to needs a direction: flumen cursor rewind, or flumen cursor skip".into()))
        }
        (_, None) => bail!(Invalid("say where with --to: an offset, a time, start or end".into())),
        (_, Some(to)) => to,
    };
    let target = only(targets)?;
    let point = Point::parse("--to", &to, &target)?;
    let mut preview = Preview {
        reader: target.reader()?,
        target: &target,
        tense: if is_dry_run { "would" } else { "will" },
    };
    let order = if action == Action::Rewind { preview.rewind(point) } else { preview.skip(point) }?;
    let Some(order) = order.filter(|_| !is_dry_run) else { return Ok(()) };
    if action == Action::Skip && !yes {
        confirm("Skip them?")?;
    }
    target.order(order)
}

/// Says what a move comes to, and gives its order unless that is nothing.
struct Preview<'a> {
    target: &'a Target,
    reader: Reader,
    tense: &'static str,
}

impl Preview<'_> {
    fn rewind(&mut self, point: Point) -> Result<Option<Order>> {
        point.require_retained(&mut self.reader, self.target, "")?;
        let (start, summary) = (point.find(&mut self.reader, self.target)?, self.target.summary()?);
        let delivered = summary.state.delivered(start..summary.offsets.end);
        let Some((first, last)) = delivered.first().zip(delivered.last()) else {
            return say(format_args!("nothing from offset {start} on has been delivered")).map(|()| None);
        };
        let letters = DeadLetters::from_offset(start, &summary.state)?.iter().map(|entry| entry.events).sum();
        self.announce(delivered.len(), "be sent again", first..last + 1)?;
        if letters > 0 {
            say(format_args!(
                "among them {}, to be tried again from the log",
                count(letters, "dead letter")
            ))?;
        }
        Ok(Some(Order::Rewind(start)))
    }

    fn skip(&mut self, point: Point) -> Result<Option<Order>> {
        let (end, state) = (point.find(&mut self.reader, self.target)?, self.target.summary()?.state);
        let events = state.undelivered_before(end);
        if events == 0 {
            return say(format_args!("nothing before offset {end} is waiting")).map(|()| None);
        }
        self.announce(events, "never be delivered", state.oldest_undelivered()..end)?;
        if Presence::of(&self.target.dir) != Presence::Absent {
            say("those in files that are open now are delivered all the same")?;
        }
        Ok(Some(Order::Skip(end)))
    }

    fn announce(&mut self, events: u64, fate: &str, offsets: Range<u64>) -> Result<()> {
        let [first, last] = [offsets.start, offsets.end - 1].map(|offset| self.reader.time_from(offset));
        let [first, last] = [first?, last?]
            .map(|time_ms| time_ms.map_or("?".into(), |time_ms| self.target.show_time(time_ms)));
        let (events, offsets) = (count(events, "event"), words::offsets(&offsets));
        say(format_args!("{events} {} {fate}: among {offsets}, from {first} to {last}", self.tense))
    }
}

fn show(target: &Target) -> Result<()> {
    let summary = target.summary()?;
    let (name, next, kept) =
        (&target.name, summary.state.oldest_undelivered(), words::offsets(&summary.offsets));
    let waiting = match target.reader()?.time_from(next)?.filter(|_| summary.backlog > 0) {
        Some(time_ms) => format!(
            "{} to deliver, the first from {}",
            count(summary.backlog, "event"),
            target.show_time(time_ms)
        ),
        None => "all is delivered".into(),
    };
    say(format_args!("channel {name} is at offset {next}: {waiting}; its log has {kept}"))
}
