//! `flumen append`: the lines of standard input, into a log.

use std::io;

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_ingest::Lines;
use flumen_wal::{Ack, Error, Log};

use super::Target;
use crate::agent;
use crate::plan::Invalid;
use crate::progress::Progress;
use crate::words::{count, print};

pub(crate) fn append(targets: Vec<Target>) -> Result<()> {
    let Ok([target]) = <[_; 1]>::try_from(targets) else {
        return Err(Invalid("the agent has several channels; choose one with --channel".into()).into());
    };
    target.require_owner()?;
    let log = Log::open(&target.dir, target.options.clone()).map_err(|error| target.explain(error))?;
    let dir = Printable(target.dir.display());
    agent::report_recovery(&dir.to_string(), &log);
    let start = log.offsets().end;
    let copied = copy(&log).and_then(|last| Ok(last.map(Ack::wait).transpose()?));
    // What was submitted before a failure is made durable too, so that the count says where to go on.
    let _ = log.flush();
    let end = log.offsets().end;
    let events = count(end - start, "event");
    copied.with_context(|| format!("stopped after appending {events}"))?;
    let offsets = if end > start { format!(", offsets {start} to {}", end - 1) } else { String::new() };
    // The events are stored, and a failure here would only make a script append them again.
    let _ = print(format_args!("appended {events} to {dir}{offsets}\n"));
    Ok(())
}

/// Returns the last acknowledgement, which stands for all.
fn copy(log: &Log) -> Result<Option<Ack>> {
    let (mut lines, mut last, mut events) = (Lines::new(io::stdin().lock()), None, 0);
    let mut progress = Progress::new(!io::IsTerminal::is_terminal(&io::stdin()));
    while let Some(batch) = lines.next_batch().context("cannot read standard input")? {
        let mut submitted = log.submit(&batch, &[]);
        // Nothing delivers from this log, so only compression can make room in it.
        if matches!(submitted, Err(Error::Full)) {
            submitted = log.flush().and_then(|()| log.maintain()).and_then(|()| log.submit(&batch, &[]));
        }
        last = Some(match submitted {
            Err(Error::Full) => anyhow::bail!("the log is at maxBytes, or its disk at minimumRequiredSpace"),
            submitted => submitted?,
        });
        events += batch.len() as u64;
        progress.show(format_args!("appending: {}", count(events, "event")));
    }
    Ok(last)
}
