//! The commands that work on a log, beside its agent or without it.

mod append;
mod cursor;
mod export;
mod integrity;
mod letters;
mod replay;
mod selection;
mod status;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{ArgGroup, Args, ValueEnum};
use flumen_component::{Environment, Severity, nearest};
use flumen_wal::{Error, Log, Options, Reader, Summary};

use crate::agent;
use crate::cli::AgentOptions;
use crate::control::Order;
use crate::plan::{Invalid, Plan, PlannedChannel, PlannedSink, Process, Setup};
use crate::time::{show_time, timestamp};
use crate::words::say;
pub(crate) use append::append;
pub(crate) use cursor::{CursorOptions, cursor};
pub(crate) use export::{ExportOptions, export};
pub(crate) use integrity::{repair, verify};
pub(crate) use letters::{LettersOptions, dead_letters};
pub(crate) use replay::{ReplayOptions, replay};
pub(crate) use status::{StatusOptions, status};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// Each body, and a line feed
    #[default]
    Text,
    /// An object on each line, with offset, time, headers and body
    Json,
}

/// Names a log, by its folder or by the configuration that has it.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("which").required(true).args(["log", "conf_file"]))]
pub(crate) struct LogOptions {
    /// The log's folder
    #[arg(long, value_name = "DIR")]
    log: Option<PathBuf>,
    /// Instead, the logs of the agent in this Flume properties file
    #[arg(short = 'f', long, value_name = "FILE")]
    conf_file: Vec<PathBuf>,
    /// The agent; may be left out if the file has only one
    #[arg(short, long, value_name = "AGENT", conflicts_with = "log")]
    name: Option<String>,
    /// Only this channel of the agent
    #[arg(long, value_name = "NAME", conflicts_with = "log")]
    channel: Option<String>,
    /// As the agent is given it
    #[arg(long, value_name = "DIR", conflicts_with = "log")]
    data_dir: Option<PathBuf>,
}

pub(crate) struct Target {
    /// The channel's, which is also its folder's.
    pub name: String,
    pub dir: PathBuf,
    pub options: Options,
    pub sinks: Vec<PlannedSink>,
    pub environment: Environment,
}

impl Target {
    fn summary(&self) -> Result<Summary> {
        Summary::of(&self.dir, self.options.disk.clone()).map_err(|error| self.explain(error))
    }

    fn reader(&self) -> Result<Reader> {
        Reader::open(&self.dir, self.options.disk.clone()).map_err(|error| self.explain(error))
    }

    /// For writing, which needs its agent stopped.
    fn open(&self) -> Result<Log> {
        self.require_owner()?;
        let log = Log::open(&self.dir, self.options.clone()).map_err(|error| self.explain(error))?;
        agent::report_recovery(&self.dir.display().to_string(), &log);
        Ok(log)
    }

    fn order(&self, order: Order) -> Result<()> {
        let events = order.send(&self.dir).unwrap_or_else(|| order.carry_out(&self.open()?))?;
        say(order.outcome(events))
    }

    fn show_time(&self, time_ms: i64) -> String {
        show_time(timestamp(time_ms), &self.environment.zone)
    }

    /// Points out the likeliest slip: the data folder was given, and not a channel's.
    fn explain(&self, error: Error) -> anyhow::Error {
        let inner = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.path());
        match (&error, inner.filter(|dir| any_segment(dir).is_some()).min()) {
            (Error::NotALog(_) | Error::InTheWay(_), Some(log)) => {
                anyhow!("{error}; did you mean --log {}?", log.display())
            }
            (Error::Io { cause, .. }, _) if cause.kind() == ErrorKind::NotFound && !self.dir.exists() => {
                anyhow!(
                    "{error}; no agent has kept a log there. If it runs with --data-dir or as another user, do the same"
                )
            }
            (Error::Locked(_), _) => anyhow!("{error}; stop its agent first"),
            _ => error.into(),
        }
    }

    /// What root adds to another user's log, that user's agent could not read.
    fn require_owner(&self) -> Result<()> {
        let owner = any_segment(&self.dir);
        match owner.map(|segment| segment.uid()).filter(|uid| *uid != rustix::process::geteuid().as_raw()) {
            Some(uid) => bail!(
                "{} is another user's log; run this as its owner, with sudo -u '#{uid}'",
                self.dir.display()
            ),
            None => Ok(()),
        }
    }
}

fn any_segment(dir: &Path) -> Option<fs::Metadata> {
    let mut entries = fs::read_dir(dir).ok()?.flatten();
    entries.find(|entry| entry.file_name().as_encoded_bytes().ends_with(b"seg"))?.metadata().ok()
}

/// Each log gets its turn, whichever others fail.
fn for_each(targets: Vec<Target>, work: impl Fn(&Target) -> Result<()>) -> Result<()> {
    let failures: Vec<_> =
        targets.iter().filter_map(|target| work(target).err()).map(|error| format!("{error:#}")).collect();
    if failures.is_empty() { Ok(()) } else { bail!(failures.join(". ")) }
}

fn only(targets: Vec<Target>) -> Result<Target> {
    let names: Vec<_> = targets.iter().map(|target| target.name.clone()).collect();
    let Ok([target]) = <[_; 1]>::try_from(targets) else {
        bail!(Invalid(format!("the agent has the channels {}; choose one with --channel", names.join(", "))));
    };
    Ok(target)
}

impl LogOptions {
    pub(crate) fn target(self, process: &Process) -> Result<Target> {
        only(self.targets(process)?)
    }

    pub(crate) fn targets(self, process: &Process) -> Result<Vec<Target>> {
        self.find(process, |setup| setup.plan(Severity::Error, crate::show))
    }

    /// For a command that only looks, and is needed most when an edit has gone wrong.
    fn targets_despite_errors(self, process: &Process) -> Result<Vec<Target>> {
        self.find(process, |setup| {
            setup.plan(Severity::Error, crate::show).or_else(|invalid| setup.salvage().ok_or(invalid))
        })
    }

    fn find(self, process: &Process, plan: fn(&Setup) -> Result<Plan, Invalid>) -> Result<Vec<Target>> {
        let Self { log, conf_file, name, channel, data_dir } = self;
        if let Some(dir) = log {
            // Its agent may keep more than the defaults do, and it is not for us to remove that.
            let options = Options {
                retention_time: Duration::MAX,
                retention_bytes: Some(u64::MAX),
                ..Options::default()
            };
            let name =
                dir.canonicalize().unwrap_or_default().file_name().unwrap_or_default().display().to_string();
            return Ok(vec![Target {
                name,
                dir,
                options,
                sinks: Vec::new(),
                environment: process.environment(1)?,
            }]);
        }
        let setup = Setup::load(&AgentOptions::of(conf_file, name, data_dir), process)?;
        let mut channels = plan(&setup)?.channels;
        if let Some(wanted) = channel {
            let names: Vec<_> = channels.iter().map(|channel| channel.name.clone()).collect();
            channels.retain(|channel| channel.name == wanted);
            if channels.is_empty() {
                let (listed, hint) = (names.join(", "), nearest(&wanted, &names));
                bail!(Invalid(format!("the agent has no channel {wanted}, only {listed}{hint}")));
            }
        }
        let target = |PlannedChannel { name, dir, channel, sinks, .. }| Target {
            name,
            dir,
            options: channel.options,
            sinks,
            environment: setup.environment.clone(),
        };
        Ok(channels.into_iter().map(target).collect())
    }
}
