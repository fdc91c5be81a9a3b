//! `flumen cursor`: how far a channel has delivered, and moving that.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use flumen_export::DeadLetters;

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
    let (target, to) = match (action, to) {
        (Action::Show, None) => return for_each(targets, show),
        (Action::Show, Some(_)) => {
            bail!(Invalid("--to needs a direction: flumen cursor rewind, or flumen cursor skip".into()))
        }
        (_, None) => bail!(Invalid("say where with --to: an offset, a time, start or end".into())),
        (_, Some(to)) => (only(targets)?, to),
    };
    let mut reader = target.reader()?;
    let point = Point::parse("--to", &to, &target)?;
    if action == Action::Rewind {
        point.require_retained(&mut reader, &target, "")?;
    }
    let (offset, summary) = (point.find(&mut reader, &target)?, target.summary()?);
    let (state, end) = (&summary.state, summary.offsets.end);

    let (order, verb, events, offsets) = if action == Action::Rewind {
        let delivered = state.delivered(offset..end);
        let offsets = delivered.first().zip(delivered.last()).map_or(0..0, |(first, last)| first..last + 1);
        (Order::Rewind(offset), "be sent again", delivered.len(), offsets)
    } else {
        (
            Order::Skip(offset),
            "never be delivered",
            state.undelivered_before(offset),
            state.oldest_undelivered()..offset,
        )
    };
    if events == 0 {
        return say(match action {
            Action::Rewind => format!("nothing from offset {offset} on has been delivered"),
            _ => format!("nothing before offset {offset} is waiting"),
        });
    }
    let letters =
        if action == Action::Rewind { DeadLetters::from_offset(offset, state)? } else { Vec::new() };
    let letters: u64 = letters.iter().map(|entry| entry.events).sum();
    let [first, last] = [offsets.start, offsets.end - 1].map(|offset| reader.time_from(offset));
    let [first, last] =
        [first?, last?].map(|time_ms| time_ms.map_or("?".into(), |time_ms| target.show_time(time_ms)));
    let (events, offsets) = (count(events, "event"), words::offsets(&offsets));
    say(format_args!(
        "{events} {} {verb}: among {offsets}, from {first} to {last}",
        if is_dry_run { "would" } else { "will" }
    ))?;
    match action {
        Action::Rewind if letters > 0 => {
            say(format_args!("among them {}, to be tried again from the log", count(letters, "dead letter")))?
        }
        Action::Skip if Presence::of(&target.dir) != Presence::Absent => {
            say("those in files that are open now are delivered all the same")?
        }
        _ => {}
    }
    if is_dry_run {
        return Ok(());
    }
    if action == Action::Skip && !yes {
        confirm("Skip them?")?;
    }
    target.order(order)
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
