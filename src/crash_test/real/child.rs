//! An agent that a crash test has started, and that may kill itself at a chosen step.
//!
//! It runs only the test's own configuration. `flumen agent` has no such hook on its disk.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use flumen_host::disk::{Disk, Operation, OsDisk, Tap};
use rustix::process::{self, Signal};
use tracing::level_filters::LevelFilter;

use crate::agent::{self, Console};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Log,
    Output,
}

const BEFORE: bool = false;
const AFTER: bool = true;

/// Each moment at which a commit has got one step further.
pub(super) const STEPS: [(bool, Operation, Place); 16] = [
    // Into the log: a group, and a new segment.
    (AFTER, Operation::Write, Place::Log),
    (BEFORE, Operation::Sync("group"), Place::Log),
    (AFTER, Operation::Sync("group"), Place::Log),
    (AFTER, Operation::Sync("segment-head"), Place::Log),
    (BEFORE, Operation::Sync("segment-name"), Place::Log),
    // Into a rolled file: attempt, write, sync, intent, rename, and the record of delivery.
    (BEFORE, Operation::Create, Place::Output),
    (AFTER, Operation::Create, Place::Output),
    (AFTER, Operation::Write, Place::Output),
    (AFTER, Operation::Sync("in-use-file"), Place::Output),
    (AFTER, Operation::Sync("in-use-name"), Place::Output),
    (BEFORE, Operation::Rename, Place::Output),
    (AFTER, Operation::Rename, Place::Output),
    (AFTER, Operation::Sync("final-name"), Place::Output),
    // Into a file of `file_roll`.
    (AFTER, Operation::Sync("roll-name"), Place::Output),
    (BEFORE, Operation::Sync("roll-file"), Place::Output),
    (AFTER, Operation::Sync("roll-file"), Place::Output),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::crash_test) enum Role {
    Runs,
    Drains,
    /// When it comes to this index of [`STEPS`], having passed it `occurrence` times.
    DiesAt {
        step: usize,
        occurrence: u8,
    },
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runs => f.write_str("runs"),
            Self::Drains => f.write_str("drains"),
            Self::DiesAt { step, occurrence } => write!(f, "{step}.{occurrence}"),
        }
    }
}

impl Role {
    pub(in crate::crash_test) fn parse(text: &str) -> Result<Self, &'static str> {
        let deaths =
            (0..STEPS.len()).flat_map(|step| (0..2).map(move |occurrence| Self::DiesAt { step, occurrence }));
        deaths.chain([Self::Runs, Self::Drains]).find(|role| role.to_string() == text).ok_or("it is no role")
    }

    pub(in crate::crash_test) fn play(self, root: &Path, seed: u64) -> Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let scenario = super::scenario(root, seed);
        let (logs, output, passed) =
            (Vec::from_iter(scenario.log_dirs()), scenario.output_dir(), AtomicU32::new(0));
        let disk: Arc<dyn Disk> = Arc::new(Tap::new(OsDisk, move |call| {
            let place = match call.path {
                path if path.starts_with(&output) => Place::Output,
                path if logs.iter().any(|log| path.starts_with(log)) => Place::Log,
                _ => return Ok(()),
            };
            if let Self::DiesAt { step, occurrence } = self
                && STEPS[step] == (call.is_done, call.operation, place)
                && passed.fetch_add(1, Ordering::Relaxed) == u32::from(occurrence)
            {
                process::kill_process(process::getpid(), Signal::KILL)?;
            }
            Ok(())
        }));
        crate::log_to_stderr(LevelFilter::INFO);
        agent::serve(
            scenario.plan(&disk)?,
            &mut || scenario.plan(&disk),
            self == Self::Drains,
            Console::default(),
        )
    }
}
