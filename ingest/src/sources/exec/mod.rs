//! The `exec` source: the lines that a command prints.

mod process;
mod tail_command;

use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_component::{Environment, Ignored, Kind, Printable, Section, settings};

use crate::lines::MaxLine;
use crate::{Lines, Misconfigured, Outlet, Source, Until};
use process::Process;
use tail_command::TailCommand;

/// A shell does something with these that splitting at blanks does not.
const SHELL_SYNTAX: &str = "|&;<>()$`\\\"'*?[]{}~#\n";

settings! {
    struct Settings {
        /// Without `shell`, it is split at blanks, with no quoting. A plain `tail -F FILE` is served by our own tailer, with positions.
        command: String = "command",
        /// Runs the command as its last argument, as `/bin/sh -c` does.
        shell: Option<String> = "shell",
        /// Runs the command again after it has ended.
        restarts: bool = "restart" or "false",
        /// After this many milliseconds.
        restart_pause_ms: u64 = "restartThrottle" or "10000",
        /// Puts the command's standard error into the agent's log.
        logs_stderr: bool = "logStdErr" or "false",
        /// A longer line is split. Each part but the last has the header `flumen.continued`. Not in Flume.
        max_line: MaxLine = "maxLineLength" or "16777216",
    }
}

pub(crate) const KIND: Kind<Box<dyn Source>> = Kind {
    names: &["exec", "org.apache.flume.source.ExecSource"],
    about: "Takes the lines that a command prints. A full channel makes it wait. It ends with the agent, and so does all that it has started.",
    keys: Settings::KEYS,
    ignored: &[
        Ignored::batch_sizes(&["batchSize", "batchTimeout"]),
        Ignored { keys: &["charset"], reason: "a body stays in the charset that it came in" },
    ],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let settings = Settings::read(section)?;
    let words: Vec<_> = settings.command.split_whitespace().collect();
    let has_shell_syntax = settings.command.contains(|character| SHELL_SYNTAX.contains(character));
    let is_local = |shell: &String| matches!(shell.split_whitespace().collect::<Vec<_>>()[..], [program, "-c"] if program.ends_with("sh"));
    if settings.shell.is_none() && has_shell_syntax {
        section.warn(
            "command",
            "has no shell, so quotes, pipes and wildcards are plain arguments; set shell = /bin/sh -c",
        );
    }
    let is_plain = settings.shell.as_ref().is_none_or(|shell| is_local(shell) && !has_shell_syntax);
    if let Some(tail) = TailCommand::parse(&words).filter(|_| is_plain)
        && let Some(source) = tail.source(settings.max_line, environment)
    {
        section
            .note("command", "is served by our own tailer, which follows rotations and resumes where it was");
        return Some(source);
    }
    let is_follow_flag = |word: &str| {
        word.starts_with("--follow")
            || word.starts_with('-') && !word.starts_with("--") && word.contains(['f', 'F'])
    };
    let follows = settings.command.split(['|', ';', '&']).any(|part| {
        let mut words = part.split_whitespace().skip_while(|word| word.rsplit('/').next() != Some("tail"));
        words.any(is_follow_flag)
    });
    if follows {
        section.warn("command", "is more than a plain tail -F, so it has no positions, and a restart skips or repeats lines; taildir has them");
    }

    let words: Vec<_> = match &settings.shell {
        Some(shell) => {
            shell.split_whitespace().chain([settings.command.as_str()]).map(str::to_owned).collect()
        }
        None => words.into_iter().map(str::to_owned).collect(),
    };
    if words.is_empty() {
        return section.refuse("command", "must be set");
    }
    let exec = Exec { words, settings, follows };
    if let Err(Misconfigured(message)) = exec.find_program() {
        section.warn(if exec.settings.shell.is_some() { "shell" } else { "command" }, message);
    }
    Some(Box::new(exec))
}

struct Exec {
    /// The program, and its arguments.
    words: Vec<String>,
    settings: Settings,
    /// Whether it has a `tail` that never ends.
    follows: bool,
}

impl Exec {
    fn find_program(&self) -> Result<(), Misconfigured> {
        let program = &self.words[0];
        which::which(program)
            .map(drop)
            .map_err(|_| Misconfigured(format!("{program} is not a program that this user can run")))
    }

    /// Runs the command to its end, or to a stop.
    fn run_once(&self, outlet: &mut Outlet) -> Result<Option<ExitStatus>> {
        let (log_as, stop) =
            (self.settings.logs_stderr.then(|| outlet.source_name().to_owned()), outlet.stop().clone());
        let mut process =
            Process::start(&self.words, log_as).with_context(|| format!("cannot run {}", self.words[0]))?;
        let mut lines = Lines::with_limit(process.output(&stop), self.settings.max_line);
        while let Some(batch) = lines.next_batch().context("cannot read the command's output")? {
            outlet.send_unanswered(&batch)?;
        }
        drop(lines);
        Ok(process.wait(&stop)?)
    }
}

impl Source for Exec {
    /// Its arguments may hold a password.
    fn origin(&self) -> String {
        format!("the output of {}", self.words[0])
    }

    fn is_endless(&self) -> bool {
        self.follows
    }

    fn start(&mut self, _: &mut Outlet) -> Result<()> {
        // With restarts it is waited for.
        if self.settings.restarts { Ok(()) } else { Ok(self.find_program()?) }
    }

    fn run(&mut self, mut outlet: Outlet, until: Until) -> Result<()> {
        let (name, mut last_said) = (outlet.source_name().to_owned(), String::new());
        if until == Until::PresentEnd {
            tracing::info!("source {}: the drain waits for its command to end", Printable(&name));
        }
        while outlet.wait_for_room() {
            let (has_failed, outcome) = match self.run_once(&mut outlet) {
                Err(error) if error.is::<flumen_wal::Error>() => return Err(error),
                _ if outlet.stop().is_raised() => break,
                Ok(status) => (
                    status.is_some_and(|status| !status.success()),
                    format!("the command has ended with {}", status.unwrap_or_default()),
                ),
                Err(error) => (true, format!("{error:#}")),
            };
            outlet.meter().read_failures.add(has_failed.into());
            match until {
                Until::PresentEnd if has_failed => bail!(outcome),
                Until::PresentEnd => break,
                Until::Stopped => {}
            }
            // One that ends in the same way again and again is mentioned once.
            if outcome != last_said {
                let next = if self.settings.restarts {
                    "will be run again"
                } else {
                    "is not run again, since restart is false"
                };
                let message = Printable(format!("source {name}: {outcome}; it {next}"));
                if has_failed {
                    tracing::warn!("{message}")
                } else {
                    tracing::info!("{message}")
                }
                last_said = outcome;
            }
            if !self.settings.restarts {
                break;
            }
            outlet.rest(Duration::from_millis(self.settings.restart_pause_ms));
        }
        Ok(())
    }
}
