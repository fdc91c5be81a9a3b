//! `flumen status`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::selection::time;
use super::{LogOptions, Target};
use crate::control::Presence;
use crate::plan::Process;
use crate::progress::Progress;
use crate::status::{Status, Subject};
use crate::time::{show_time, timestamp};
use crate::words::print;

const WAIT_POLL: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
pub(crate) struct StatusOptions {
    #[command(flatten)]
    log: LogOptions,
    /// Prints one JSON object, with every file's position
    #[arg(long)]
    json: bool,
    /// First waits until delivery is complete through this time
    #[arg(long, value_name = "TIME")]
    wait: Option<String>,
}

pub(crate) fn status(StatusOptions { log, json, wait }: StatusOptions, process: &Process) -> Result<()> {
    let targets = log.targets_despite_errors(process)?;
    let zone = &process.environment(1)?.zone;
    let wanted = wait.zip(targets.first()).map(|(text, target)| time("--wait", &text, target)).transpose()?;
    let mut progress = Progress::new(wanted.is_some());
    let status = loop {
        let status = look(&targets)?;
        let reached = status.channels.iter().map(|channel| channel.complete_through).min();
        let Some(reached) =
            reached.filter(|reached| wanted.is_some_and(|wanted| *reached < timestamp(wanted)))
        else {
            break status;
        };
        progress.show(format_args!("waiting: delivery is complete through {}", show_time(reached, zone)));
        std::thread::sleep(WAIT_POLL);
    };
    drop(progress);
    print(if json { serde_json::to_string_pretty(&status)? + "\n" } else { status.to_text(zone) })
}

fn look(targets: &[Target]) -> Result<Status> {
    let mut status = Status::new();
    // A channel may be in the file, and not in the running flow yet.
    let has_any = targets.iter().any(|target| target.dir.exists());
    for target in targets {
        let (name, dir, disk) = (&target.name, &target.dir, &*target.options.disk);
        if has_any && !dir.exists() {
            status.warnings.push(format!("channel {name} has no log yet"));
            continue;
        }
        let (summary, reader) = (target.summary()?, target.reader()?);
        status.add(Subject { name, dir, disk, summary, reader, presence: Presence::of(dir) })?;
    }
    Ok(status)
}
