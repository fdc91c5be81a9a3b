//! `flumen dead-letters`: the events that a source or sink has given up on.

use std::io::{self, BufRead, IsTerminal};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use flumen_export::{DeadLetters, Health, Origin};

use super::{LogOptions, Target, for_each, only};
use crate::control::Order;
use crate::plan::Process;
use crate::time::timestamp;
use crate::words::{confirm, count, print, say, size};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Action {
    /// Their numbers, sizes and reasons
    #[default]
    List,
    /// Their events, as replay --format json prints them
    Show,
    /// Appends them to the log again, with their headers and times
    Resend,
    /// Forgets them for good
    Drop,
}

#[derive(Debug, Args)]
pub(crate) struct LettersOptions {
    /// What to do
    #[arg(value_enum, default_value_t, ignore_case = true)]
    action: Action,
    /// Only those of these numbers
    #[arg(value_name = "NUMBER")]
    ids: Vec<u64>,
    #[command(flatten)]
    log: LogOptions,
    /// Lists them as JSON, an object on each line
    #[arg(long)]
    json: bool,
    /// Drops without asking
    #[arg(short, long)]
    yes: bool,
}

pub(crate) fn dead_letters(options: LettersOptions, process: &Process, is_dry_run: bool) -> Result<()> {
    let LettersOptions { action, ids, log, json, yes } = options;
    let targets = log.targets(process)?;
    let target = match action {
        Action::List if ids.is_empty() => {
            return for_each(targets, |target| list(target, &chosen(target, &[])?, json));
        }
        _ => only(targets)?,
    };
    let letters = chosen(&target, &ids)?;
    let (ids, events) =
        (letters.iter().map(|entry| entry.id).collect(), letters.iter().map(|entry| entry.events).sum());
    match action {
        Action::Show => letters.iter().try_for_each(|entry| show(entry, &target)),
        _ if action == Action::List || letters.is_empty() => list(&target, &letters, json),
        _ if is_dry_run => say(format_args!(
            "would {} {}",
            if action == Action::Drop { "drop" } else { "resend" },
            count(events, "event")
        )),
        Action::Drop => {
            if !yes {
                confirm(&format!("Drop {} for good?", count(events, "event")))?;
            }
            target.order(Order::Drop(ids))
        }
        _ => target.order(Order::Resend(ids)),
    }
}

fn chosen(target: &Target, ids: &[u64]) -> Result<Vec<DeadLetters>> {
    let mut letters = DeadLetters::all(&target.summary()?.state)?;
    if let Some(unknown) = ids.iter().find(|id| letters.iter().all(|entry| entry.id != **id)) {
        bail!("channel {} has no dead letters of number {unknown}", target.name);
    }
    letters.retain(|entry| ids.is_empty() || ids.contains(&entry.id));
    Ok(letters)
}

fn list(target: &Target, letters: &[DeadLetters], is_json: bool) -> Result<()> {
    let channel = &target.name;
    if !is_json {
        say(format_args!(
            "channel {channel} has {}",
            count(letters.iter().map(|entry| entry.events).sum(), "dead letter")
        ))?;
    }
    for entry @ DeadLetters { id, time_ms, origin, reason, events, bytes, .. } in letters {
        let first_offset = entry.offsets().map(|offsets| *offsets.start());
        let (sink, source, step) = match origin {
            Origin::Sink { name, .. } => (Some(name).filter(|name| *name != Health::RECOVERY), None, None),
            Origin::Source { name, step } => (None, Some(name), Some(step)),
        };
        if is_json {
            let object = serde_json::json!({
                "channel": channel, "number": id, "time": timestamp(*time_ms), "reason": reason,
                "sink": sink, "source": source, "step": step,
                "first_offset": first_offset, "events": events, "bytes": bytes, "file": entry.path(&target.dir).to_string_lossy(),
            });
            print(format_args!("{object}\n"))?;
        } else {
            let (time, events, size) = (target.show_time(*time_ms), count(*events, "event"), size(*bytes));
            let from = first_offset.map(|offset| format!(" from offset {offset}")).unwrap_or_default();
            let source = source.zip(step).map(|(source, step)| format!(", {step} of source {source}"));
            let who = source.or(sink.map(|sink| format!(", sink {sink}"))).unwrap_or_default();
            say(format_args!("{id:>5}  {time}  {events}{from}, {size}{who}: {reason}"))?;
        }
    }
    Ok(())
}

fn show(entry: &DeadLetters, target: &Target) -> Result<()> {
    let mut lines = entry.open(&target.dir, &*target.options.disk)?;
    if io::stdout().is_terminal() {
        return lines.lines().try_for_each(|line| say(line?));
    }
    match io::copy(&mut lines, &mut io::stdout()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
