//! `flumen replay`: a log's events, to standard output.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

use anyhow::Result;
use clap::Args;
use flumen_component::Printable;
use flumen_export::json;
use flumen_wal::Events;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::selection::{Selection, SelectionOptions};
use super::{Format, LogOptions, Target, only};
use crate::plan::Process;

/// How often a follower looks for more.
const FOLLOW_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// What a pipe can hold, unless the administrator has lowered the limit. It is 64 KiB at first.
const PIPE_BYTES: usize = 1 << 20;

#[derive(Debug, Args)]
pub(crate) struct ReplayOptions {
    #[command(flatten)]
    log: LogOptions,
    #[command(flatten)]
    selection: SelectionOptions,
    /// Stops after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Waits for more events at the end
    #[arg(long, conflicts_with = "until")]
    follow: bool,
    /// How each event is printed
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

pub(crate) fn replay(
    ReplayOptions { log, selection, count, follow, format }: ReplayOptions,
    process: &Process,
) -> Result<()> {
    let target = only(log.targets_despite_errors(process)?)?;
    let mut selection = selection.parse(&target)?.open(&target)?;
    let mut printer = Printer::new(format, count.unwrap_or(u64::MAX))?;
    match printer.print(&mut selection, &target, follow) {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        printed => printed.and(selection.check_whole()),
    }
}

struct Printer {
    out: BufWriter<File>,
    format: Format,
    is_terminal: bool,
    left: u64,
}

impl Printer {
    fn new(format: Format, count: u64) -> Result<Self> {
        // The standard library's own would search each write for its last line feed.
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let _ = rustix::pipe::fcntl_setpipe_size(&out, PIPE_BYTES);
        Ok(Self {
            is_terminal: out.is_terminal(),
            out: BufWriter::with_capacity(64 << 10, out),
            format,
            left: count,
        })
    }

    fn print(&mut self, selection: &mut Selection, target: &Target, follows: bool) -> Result<()> {
        // Finding the end of a span of time takes longer than finding the first events, so those go out first.
        self.step(selection, u64::MAX)?;
        self.out.flush()?;
        if self.left == 0 {
            return Ok(());
        }
        let end = if follows { u64::MAX } else { selection.end(target, None)? };
        loop {
            while self.left > 0 && self.step(selection, end)? {}
            self.out.flush()?;
            if self.left == 0 || !follows {
                return Ok(());
            }
            selection.reader.shrink();
            self.rest()?;
        }
    }

    fn step(&mut self, selection: &mut Selection, end: u64) -> Result<bool> {
        selection.step(end, |events| {
            let events = events.within(0..events.offsets().start.saturating_add(self.left));
            self.left -= events.len();
            if !self.is_terminal {
                return Ok(write(events, self.format, &mut self.out)?);
            }
            let mut text = Vec::new();
            write(events, self.format, &mut text)?;
            for part in String::from_utf8_lossy(&text).split_inclusive(['\n', '\t']) {
                let plain = part.trim_end_matches(['\n', '\t']);
                write!(self.out, "{}{}", Printable(plain), &part[plain.len()..])?;
            }
            Ok(())
        })
    }

    /// Waits a moment, and fails if the reader of the pipe has gone.
    fn rest(&self) -> io::Result<()> {
        match rustix::event::poll(
            &mut [PollFd::new(self.out.get_ref(), PollFlags::empty())],
            Some(&FOLLOW_PERIOD),
        ) {
            Ok(1..) => Err(ErrorKind::BrokenPipe.into()),
            _ => Ok(()),
        }
    }
}

fn write(events: Events<'_>, format: Format, out: &mut impl Write) -> io::Result<()> {
    match format {
        Format::Text => out.write_all(events.text()),
        Format::Json => json::write(events, out),
    }
}
