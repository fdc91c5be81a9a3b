//! The files and folders that cannot be dealt with. Each is reported once, and holds up no other.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use flumen_component::{Printable, Retry};

use super::folder::Listed;
use super::records::Begun;
use crate::Outlet;
use crate::file::identity::Stamp;

#[derive(Default)]
pub(super) struct Troubles(BTreeMap<PathBuf, Trouble>);

struct Trouble {
    /// What failed, as a verb.
    action: &'static str,
    kind: ErrorKind,
    stamp: Option<Stamp>,
    retry: Retry,
}

impl Troubles {
    pub(super) fn note(
        &mut self,
        action: &'static str,
        path: &Path,
        stamp: Option<Stamp>,
        error: &io::Error,
        outlet: &Outlet,
    ) {
        let known = self.0.remove(path).filter(|known| (known.action, known.kind) == (action, error.kind()));
        if known.is_none() {
            let next = match error.kind() {
                ErrorKind::NotFound => "is waited for",
                ErrorKind::InvalidData => "stays until it is mended or removed",
                _ => "will be tried again",
            };
            tracing::warn!(
                "{}",
                Printable(format_args!("cannot {action} {}, which {next}: {error}", path.display()))
            );
            outlet.meter().read_failures.add(1);
        }
        let mut retry = known.map(|known| known.retry).unwrap_or_default();
        retry.failed_quietly(error);
        self.0.insert(path.to_owned(), Trouble { action, kind: error.kind(), stamp, retry });
    }

    pub(super) fn note_success(&mut self, action: &str, path: &Path) {
        if self.0.get(path).is_some_and(|trouble| trouble.action == action) {
            self.0.remove(path);
        }
    }

    /// Says so if a file has gone of which more was to be read.
    pub(super) fn note_gone(&self, Begun { record, .. }: &Begun) {
        if record.place.taken > 0 && !record.place.is_end {
            tracing::warn!("{} went before all of it was read", Printable(record.path().display()));
        }
    }

    /// What is wrong with a file's content stays so until it changes.
    pub(super) fn is_worth_a_try(&self, file: &Listed) -> bool {
        self.0.get(&file.path).is_none_or(|trouble| {
            trouble.stamp != Some(file.stamp)
                || trouble.kind != ErrorKind::InvalidData && trouble.retry.resting_until().is_none()
        })
    }

    pub(super) fn keep_only<'a>(&mut self, present: impl Iterator<Item = &'a PathBuf>) {
        let kept: HashSet<_> = present.filter(|path| self.0.contains_key(*path)).collect();
        self.0.retain(|path, trouble| kept.contains(path) || trouble.action == "sync");
    }

    /// A drain that had to leave something out must not pass for a whole one.
    pub(super) fn check_none(&self) -> Result<()> {
        let mut all = self.0.iter().filter(|(_, trouble)| trouble.kind != ErrorKind::NotFound);
        let Some((path, Trouble { action, .. })) = all.next() else { return Ok(()) };
        match all.count() {
            0 => bail!("could not {action} {}", path.display()),
            more => bail!("could not {action} {}, and {more} more have failed", path.display()),
        }
    }
}
