//! How a file reaches its final name exactly once.
//!
//! 1. An [`Attempt`] is stored: the pattern of the in-use names that a bucket will use.
//! 2. The file is written under such a name, and synced with its folder.
//! 3. An [`Intent`] is stored. This is the commit point.
//! 4. The file is renamed, and its folder synced.
//! 5. Its events are recorded as delivered, and the intent is dropped.
//!
//! Before step 3, any failure voids the file: it is removed, and its events are written again under
//! a new name. After step 3 there is only one way, forward.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_host::disk::Purpose;
use flumen_wal::{Change, OffsetSet};
use serde::{Deserialize, Serialize};

use crate::Channel;
use crate::store::{Root, Store, concerns_one_path, or_absent, split};

/// In-use files that may exist: `head`, then digits, then `tail`, which holds a random tag.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub root: Root,
    pub head: String,
    pub tail: String,
}

impl Attempt {
    pub(crate) const PREFIX: &str = "files/attempt/";

    pub(crate) fn key(&self) -> String {
        format!("{}{}{}*{}", Self::PREFIX, self.root, self.head, self.tail)
    }

    /// Removes its files, except those that are committed.
    pub(crate) fn sweep(&self, store: &dyn Store, committed: &[Intent]) -> Result<()> {
        let (folder, name_head) = split(&self.head);
        let names =
            or_absent(store.list(folder)).with_context(|| format!("cannot list {}{folder}", self.root))?;
        let stamps = names.iter().filter_map(|name| name.strip_prefix(name_head)?.strip_suffix(&self.tail));
        let paths = stamps.filter(|stamp| stamp.bytes().all(|byte| byte.is_ascii_digit()));
        let paths = paths.map(|stamp| format!("{}{stamp}{}", self.head, self.tail));
        let voided: Vec<_> =
            paths.filter(|path| committed.iter().all(|intent| intent.in_use != *path)).collect();
        remove(&self.root, store, folder, &voided)
    }
}

/// Removes voided files of one folder, durably.
pub(super) fn remove(root: &Root, store: &dyn Store, folder: &str, paths: &[String]) -> Result<()> {
    for path in paths {
        store.remove(path).with_context(|| format!("cannot remove {root}{path}"))?;
    }
    or_absent(store.sync_folder(folder, "void-removal"))
        .with_context(|| format!("cannot sync {root}{folder}"))
}

/// A complete, synced file that is to be renamed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub root: Root,
    pub in_use: String,
    pub target: String,
    pub offsets: OffsetSet,
}

impl Intent {
    pub(crate) const PREFIX: &str = "files/intent/";

    fn key(&self) -> String {
        format!("{}{}{}", Self::PREFIX, self.root, self.in_use)
    }

    /// Renames the file, or finds that this was done. `false` if it is to be written again.
    fn carry_out(&self, store: &dyn Store) -> Result<bool> {
        let Self { root, in_use, target, .. } = self;
        let Err(error) = store.rename(in_use, target) else { return Ok(true) };
        let context = || format!("cannot rename {root}{in_use}");
        // The reply may have been lost, or an earlier run may have got this far. Looking settles it.
        let cause = match (store.exists(in_use).with_context(context)?, error.kind()) {
            (true, ErrorKind::AlreadyExists) => {
                remove(root, store, split(in_use).0, std::slice::from_ref(in_use))?;
                "another file has taken its name"
            }
            (true, _) => return Err(error).with_context(context),
            (false, _) if store.exists(target).with_context(context)? => return Ok(true),
            (false, _) => "another program has moved or removed it; if that delivered it, they are repeated",
        };
        let events = self.offsets.len();
        tracing::warn!(
            "{}",
            Printable(format_args!("the {events} events of {root}{target} are written again: {cause}"))
        );
        Ok(false)
    }
}

/// Step 3, for files that are complete, with one sync of the log for all.
pub(super) fn intend(files: &[Intent], channel: &mut Channel<'_>) -> Result<()> {
    let changes: Vec<_> = files.iter().map(|intent| Change::put(intent.key(), intent)).collect();
    files.iter().for_each(|intent| channel.keep(&intent.offsets));
    channel.record_durably(&changes)
}

/// Steps 4 and 5. Intents that could not be carried out stay in the list, and the error says why.
pub(crate) fn publish(intents: &mut Vec<Intent>, store: &dyn Store, channel: &mut Channel<'_>) -> Result<()> {
    let (mut renamed, mut voided, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
    for intent in std::mem::take(intents) {
        let is_store_down = outcome.as_ref().is_err_and(|error| !concerns_one_path(error));
        match (!is_store_down).then(|| intent.carry_out(store)) {
            Some(Ok(true)) => renamed.push(intent),
            Some(Ok(false)) => voided.push(intent),
            Some(Err(error)) => {
                outcome = Err(error);
                intents.push(intent);
            }
            None => intents.push(intent),
        }
    }
    if let Err(error) = sync_folders(&renamed, store, "final-name") {
        intents.append(&mut renamed);
        outcome = Err(error);
    }

    let mut delivered = OffsetSet::default();
    renamed.iter().for_each(|intent| delivered.merge(&intent.offsets));
    channel.tally.files += renamed.len() as u64;
    channel.deliver(
        delivered,
        renamed.iter().chain(&voided).map(|intent| Change::Delete(intent.key())).collect(),
    )?;
    voided.iter().for_each(|intent| channel.give_back(&intent.offsets));
    outcome
}

pub(super) fn sync_folders<'a>(
    files: impl IntoIterator<Item = &'a Intent>,
    store: &dyn Store,
    purpose: Purpose,
) -> Result<()> {
    let folders: BTreeSet<_> = files.into_iter().map(|file| (&file.root, split(&file.in_use).0)).collect();
    // A folder that has been moved away holds nothing of ours to sync.
    folders.into_iter().try_for_each(|(root, folder)| {
        or_absent(store.sync_folder(folder, purpose)).with_context(|| format!("cannot sync {root}{folder}"))
    })
}
