//! Recognizes a plain `tail -F`, and serves it with our own tailer, which has positions.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use flumen_component::{Environment, Value};

use crate::file::layout::Layout;
use crate::lines::MaxLine;
use crate::tail::{Begin, Group, Options, Reading, Start, Tailer};
use crate::{Outlet, Source, Until};

const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// What a `tail` that follows files has been asked for.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct TailCommand {
    files: Vec<PathBuf>,
    begin: Begin,
}

impl TailCommand {
    /// `None` for any command whose output would be more, or less, than the lines of files.
    pub(super) fn parse(words: &[&str]) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        (Path::new(program).file_name()? == "tail").then_some(())?;
        let (mut files, mut begin, mut follows, mut is_quiet) =
            (Vec::new(), Begin::LastLines(10), false, false);
        let mut arguments = arguments.iter().copied();
        while let Some(word) = arguments.next() {
            match word.split_once('=').unwrap_or((word, "")) {
                ("--follow", "" | "name" | "descriptor") => follows = true,
                ("--retry", "") => {}
                ("--quiet" | "--silent", "") => is_quiet = true,
                ("--sleep-interval" | "--max-unchanged-stats", value) if !value.is_empty() => {}
                (name @ ("--lines" | "--bytes"), value) => {
                    begin = count(
                        Some(value).filter(|value| !value.is_empty()).or_else(|| arguments.next())?,
                        name == "--bytes",
                    )?;
                }
                _ if word.starts_with('+') || word == "-" => return None,
                _ if let Some(mut letters) = word.strip_prefix('-') => {
                    // The old spelling, as in `-100f`.
                    let digits = letters.len()
                        - letters.trim_start_matches(|letter: char| letter.is_ascii_digit()).len();
                    if digits > 0 {
                        (begin, letters) = (count(&letters[..digits], false)?, &letters[digits..]);
                    }
                    while let Some((letter, rest)) = letters.split_at_checked(1) {
                        letters = rest;
                        let mut value = || {
                            Some(std::mem::take(&mut letters))
                                .filter(|rest| !rest.is_empty())
                                .or_else(|| arguments.next())
                        };
                        match letter {
                            "f" | "F" => follows = true,
                            "q" => is_quiet = true,
                            "n" | "c" if digits == 0 => begin = count(value()?, letter == "c")?,
                            "s" => drop(value()?),
                            _ => return None,
                        }
                    }
                    letters.is_empty().then_some(())?;
                }
                _ => files.push(PathBuf::parse(word).ok()?),
            }
        }
        // With several files, tail puts their names between the lines. Pipes and devices have no positions.
        let is_plain = files.len() == 1 || is_quiet && !files.is_empty();
        let is_special = |path: &PathBuf| {
            path.starts_with("/dev") && !path.starts_with("/dev/shm")
                || path.starts_with("/proc")
                || path.metadata().is_ok_and(|found| !found.is_file())
        };
        (follows && is_plain && !files.iter().any(is_special)).then_some(Self { files, begin })
    }

    pub(super) fn source(self, max_line: MaxLine, environment: &Environment) -> Option<Box<dyn Source>> {
        let layout = Layout { max_line, ..Layout::PLAIN };
        let options = Options {
            disk: environment.disk.clone(),
            groups: self.files.iter().map(|path| Group::of_file(path)).collect::<Option<_>>()?,
            own_files: Vec::new(),
            reading: Reading {
                layout,
                file_header: None,
                event_timeout: Duration::ZERO,
                idle_timeout: IDLE_TIMEOUT,
            },
            max_open_files: environment.max_open_files,
        };
        Some(Box::new(Tail { command: self, options, tailer: None }))
    }
}

/// `10`, `-10`, or `+10` to count from the start, where 1 is the first.
fn count(text: &str, is_bytes: bool) -> Option<Begin> {
    let number: u64 = text.strip_prefix('-').unwrap_or(text).parse().ok()?;
    Some(match (text.starts_with('+'), is_bytes) {
        (true, _) if number <= 1 => Begin::START,
        (true, true) => Begin::Byte(number - 1),
        (true, false) => Begin::AfterLines(number - 1),
        (false, true) => Begin::LastBytes(number),
        (false, false) => Begin::LastLines(number),
    })
}

struct Tail {
    command: TailCommand,
    options: Options,
    tailer: Option<Tailer>,
}

impl Source for Tail {
    fn origin(&self) -> String {
        self.command.files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
    }

    fn would_read(&self, path: &Path) -> bool {
        self.command.files.iter().any(|file| file == path)
    }

    fn start(&mut self, outlet: &mut Outlet) -> Result<()> {
        let start = Start {
            imports: Vec::new(),
            foreign_digest: None,
            begin: self.command.begin,
            is_for_newest: false,
        };
        self.tailer = Some(Tailer::start(self.options.clone(), &start, outlet)?);
        Ok(())
    }

    fn run(&mut self, mut outlet: Outlet, until: Until) -> Result<()> {
        self.tailer.take().expect("it was started").run(&mut outlet, until, IDLE_TIMEOUT, |_| {})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin_of(command: &str) -> Option<Begin> {
        TailCommand::parse(&command.split(' ').collect::<Vec<_>>()).map(|tail| tail.begin)
    }

    #[test]
    fn only_a_tail_that_prints_just_the_lines_of_files_is_taken_over() {
        for (command, expected) in [
            ("tail -F /a", Begin::LastLines(10)),
            ("/usr/bin/tail /a -f", Begin::LastLines(10)),
            ("tail -100f /a", Begin::LastLines(100)),
            ("tail -Fn0 /a", Begin::LastLines(0)),
            ("tail -n +0 -F /a", Begin::START),
            ("tail -F -c +0 /a=b", Begin::START),
            ("tail --follow=name --retry --lines +5 /a", Begin::AfterLines(4)),
            ("tail -qF -s 2 --bytes=7 /a /b", Begin::LastBytes(7)),
        ] {
            assert_eq!(begin_of(command), Some(expected), "{command}");
        }
        for command in [
            "tail /a",
            "tail -F",
            "tail -F /a /b",
            "tail -Fv /a",
            "tail -F -n 1k /a",
            "tail -F --pid=1 /a",
            "tail -F -",
            "tail -F /dev/null",
            "tail -F /a -n",
            "tail -Fé /a",
            "mytail -F /a",
            "tail -F /",
        ] {
            assert_eq!(begin_of(command), None, "{command}");
        }
    }
}
