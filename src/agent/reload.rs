//! Notices that the configuration has changed, or that a reload is asked for.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use flumen_component::Severity;

use super::Planner;
use crate::cli::AgentOptions;
use crate::plan::{Plan, Process, Setup};

/// A changed file is read once it has been left alone for this long. Half of one may well be valid.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// For each file that is there: inode, length, and the times of its last change.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

/// The configuration files of an agent.
pub(super) struct Files {
    options: AgentOptions,
    process: Process,
    current: Setup,
    proposed: Option<Setup>,
    /// Set by SIGHUP.
    is_asked: Arc<AtomicBool>,
    /// The files when they were last read, and when they were last looked at, which is since then.
    read: Stamps,
    seen: (Stamps, Instant),
    look_at: Instant,
}

impl Files {
    pub(super) fn load(
        mut options: AgentOptions,
        process: Process,
        is_asked: Arc<AtomicBool>,
    ) -> Result<(Self, Plan)> {
        let read = stamps(&options);
        let current = Setup::load(&options, &process)?;
        let plan = current.plan(Severity::Warning, crate::show)?;
        // Another agent would have other logs.
        options.name = Some(current.agent.clone());
        let (seen, look_at) = ((read.clone(), Instant::now()), Instant::now());
        Ok((Self { options, process, current, proposed: None, is_asked, read, seen, look_at }, plan))
    }

    fn read_again(&mut self) -> Result<Plan> {
        self.read = stamps(&self.options);
        if let Some((path, _)) =
            self.options.files().iter().zip(&self.read).find(|(_, stamp)| stamp.is_none())
        {
            bail!("{} is gone, or is no regular file", path.display());
        }
        let setup = self.proposed.insert(Setup::load(&self.options, &self.process)?);
        Ok(setup.plan(Severity::Warning, |problem| tracing::warn!("{problem}"))?)
    }

    fn has_changed(&mut self) -> bool {
        if self.options.no_reload_conf || Instant::now() < self.look_at {
            return false;
        }
        let stamps = stamps(&self.options);
        if stamps != self.seen.0 {
            self.seen = (stamps, Instant::now());
        }
        if self.seen.0 == self.read {
            let pause = self.options.poll_interval.unwrap_or(0).min(u32::MAX.into());
            self.look_at = Instant::now() + Duration::from_secs(pause);
        }
        self.seen.0 != self.read && self.seen.1.elapsed() >= SETTLING_TIME
    }
}

fn stamps(options: &AgentOptions) -> Stamps {
    let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    // A pipe, as in `-f <(...)`, cannot be read again.
    options
        .files()
        .iter()
        .map(|path| fs::metadata(path).ok().filter(fs::Metadata::is_file).map(stamp))
        .collect()
}

impl Planner for Files {
    fn plan(&self) -> Result<Plan> {
        Ok(self.current.plan_quietly()?)
    }

    fn propose(&mut self) -> Option<Result<Plan>> {
        (self.is_asked.swap(false, Ordering::Relaxed) || self.has_changed()).then(|| self.read_again())
    }

    fn accept(&mut self) {
        self.proposed.take().into_iter().for_each(|setup| self.current = setup);
    }
}
