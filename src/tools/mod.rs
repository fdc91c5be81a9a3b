//! The commands that work on one log, with no agent around it.

mod append;
mod integrity;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{ArgGroup, Args};
use flumen_component::nearest;
use flumen_wal::{Error, Options};

use crate::cli::AgentOptions;
use crate::plan::{Invalid, Setup};
pub(crate) use append::append;
pub(crate) use integrity::{repair, verify};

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
    pub dir: PathBuf,
    pub options: Options,
}

impl Target {
    /// Points out the likeliest slip: the data folder was given, and not a channel's.
    fn explain(&self, error: Error) -> anyhow::Error {
        let inner = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.path());
        match (&error, inner.filter(|dir| any_segment(dir).is_some()).min()) {
            (Error::NotALog(_) | Error::InTheWay(_), Some(log)) => {
                anyhow!("{error}; did you mean --log {}?", log.display())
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

impl LogOptions {
    pub(crate) fn targets(self, load: impl FnOnce(AgentOptions) -> Result<Setup>) -> Result<Vec<Target>> {
        crate::log_to_stderr();
        let Self { log, conf_file, name, channel, data_dir } = self;
        if let Some(dir) = log {
            // Its agent may keep more than the defaults do, and it is not for us to remove that.
            let options = Options {
                retention_time: Duration::MAX,
                retention_bytes: Some(u64::MAX),
                ..Options::default()
            };
            return Ok(vec![Target { dir, options }]);
        }
        let mut channels =
            load(AgentOptions::of(conf_file, name, data_dir))?.plan(crate::show_errors)?.channels;
        if let Some(wanted) = channel {
            let names: Vec<_> = channels.iter().map(|channel| channel.name.clone()).collect();
            channels.retain(|channel| channel.name == wanted);
            if channels.is_empty() {
                let (listed, hint) = (names.join(", "), nearest(&wanted, &names));
                return Err(Invalid(format!("the agent has no channel {wanted}, only {listed}{hint}")).into());
            }
        }
        Ok(channels
            .into_iter()
            .map(|planned| Target { dir: planned.dir, options: planned.channel.options })
            .collect())
    }
}
