//! `flumen append`: the lines of standard input, into a log.

use std::io;

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_export::json;
use flumen_ingest::Lines;
use flumen_wal::{Ack, Batch, Error, Log};

use super::{Format, Target};
use crate::progress::Progress;
use crate::words::{count, print};

/// Retention waits for the latest time in a segment, so a mistyped year would keep it for good.
const MAX_AHEAD_MS: i64 = 24 * 3_600_000;

pub(crate) fn append(target: &Target, format: Format) -> Result<()> {
    let (log, dir) = (target.open()?, Printable(target.dir.display()));
    let start = log.offsets().end;
    let copied = copy(&log, format).and_then(|last| Ok(last.map(Ack::wait).transpose()?));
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

enum Input {
    Text(Lines<io::Stdin>),
    Json(json::Reader<io::Stdin>),
}

impl Input {
    fn next_batch(&mut self) -> Result<Option<Batch<'_>>> {
        match self {
            Self::Text(lines) => Ok(lines.next_batch()?),
            Self::Json(lines) => lines.next_batch(),
        }
    }
}

/// Returns the last acknowledgement, which stands for all.
fn copy(log: &Log, format: Format) -> Result<Option<Ack>> {
    let mut input = match format {
        Format::Text => Input::Text(Lines::new(io::stdin())),
        Format::Json => Input::Json(json::Reader::new(io::stdin(), flumen_host::now_ms() + MAX_AHEAD_MS)),
    };
    let (mut last, mut events) = (None, 0);
    let mut progress = Progress::new(!io::IsTerminal::is_terminal(&io::stdin()));
    while let Some(batch) = input.next_batch().context("cannot read standard input")? {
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
