//! What start-up has to say about storage: damage, disks that will not last, and stranded backlog.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flumen_component::Printable;
use flumen_host::disk::Disk;
use flumen_wal::{Log, Recovery, Summary};

use crate::plan::Plan;

/// File systems, by their magic numbers, whose files go with a reboot or with the container.
const FLEETING: [(u32, &str); 3] =
    [(0x0102_1994, "tmpfs"), (0x8584_58F6, "ramfs"), (0x794C_7630, "an overlay")];

fn warn(text: String) {
    tracing::warn!("{}", Printable(text));
}

/// Says what opening a log has found.
pub(crate) fn report_recovery(subject: &str, log: &Log) {
    let Recovery { torn_bytes, torn_copy, damage } = log.recovery();
    if *torn_bytes > 0 {
        let copy =
            torn_copy.as_ref().map(|copy| format!("; a copy is in {}", copy.display())).unwrap_or_default();
        warn(format!("{subject}: cut {torn_bytes} bytes of an unfinished write, never acknowledged{copy}"));
    }
    damage.iter().for_each(|damage| tracing::error!("{}", Printable(damage)));
}

/// `logs` are those of the plan that have just been opened.
pub(super) fn report(plan: &Plan, logs: &[Arc<Log>]) {
    let Some(disk) = logs.first().map(|log| log.disk()) else { return };
    for channel in &plan.channels {
        let Some(log) = logs.iter().find(|log| log.dir() == channel.dir) else { continue };
        let name = &channel.name;
        report_recovery(&format!("channel {name}"), log);
        if let Some(kind) = fleeting_file_system(log.dir()) {
            warn(format!(
                "channel {name}: {} is on {kind}, which will not last; pass --data-dir with a real disk",
                log.dir().display()
            ));
        }
        match log.backlog() {
            0 => {}
            backlog if channel.sinks.is_empty() => {
                warn(format!("channel {name} has {backlog} events that no sink will read"))
            }
            backlog => tracing::info!("channel {} has {backlog} events to deliver", Printable(name)),
        }
    }

    let parents: BTreeSet<_> = logs.iter().filter_map(|log| log.dir().parent()).collect();
    for dir in parents
        .into_iter()
        .flat_map(|parent| entries(&**disk, parent))
        .filter(|dir| plan.channels.iter().all(|channel| channel.dir != *dir))
    {
        if let Some(summary) = Summary::of(&dir, Arc::clone(disk)).ok().filter(|summary| summary.backlog > 0)
        {
            warn(format!(
                "{} has {} undelivered events, and is no channel of this agent",
                dir.display(),
                summary.backlog
            ));
        }
    }
    for dir in plan
        .channels
        .iter()
        .flat_map(|channel| &channel.channel.flume_dirs)
        .filter(|dir| has_flume_data(&**disk, dir))
    {
        warn(format!(
            "{} has data files of Flume's, which are not read; let Flume empty its channel first",
            dir.display()
        ));
    }
}

fn fleeting_file_system(dir: &Path) -> Option<&'static str> {
    let magic = rustix::fs::statfs(dir).ok()?.f_type as u32;
    FLEETING.iter().find(|(known, _)| *known == magic).map(|(_, name)| *name)
}

fn entries(disk: &dyn Disk, dir: &Path) -> impl Iterator<Item = PathBuf> {
    disk.list(dir).into_iter().flatten().map(|name| dir.join(name))
}

/// Flume's file channel keeps its events in `log-1`, `log-2` and so on.
fn has_flume_data(disk: &dyn Disk, dir: &Path) -> bool {
    entries(disk, dir).any(|path| {
        let number =
            path.file_name().and_then(|name| name.to_str()?.strip_prefix("log-")?.parse::<u64>().ok());
        number.is_some() && disk.stat(&path).is_ok_and(|stat| stat.len > 0)
    })
}
