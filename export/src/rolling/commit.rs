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
//!
//! An index goes through each step with its file, and is renamed after it.
//!
//! On S3 the in-use name is the final one. Step 2 uploads the parts, step 3 stores their list with the
//! intent, and step 4 completes the upload. To remove a file in use is to abort its upload.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_host::disk::Purpose;
use flumen_wal::{Change, OffsetSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Destination;
use crate::Channel;
use crate::format::INDEX_SUFFIX;
use crate::store::s3::{self, S3, Uploads};
use crate::store::{Fate, Root, Store, concerns_one_path, or_absent, split};

impl Destination {
    /// With the names and the sizes that its store can commit.
    pub(crate) fn fitted(mut self) -> Self {
        if self.root.is_s3() {
            (self.naming.in_use_prefix, self.naming.in_use_suffix) = Default::default();
            self.roll.max_body_bytes = self.roll.max_body_bytes.min(s3::MAX_BODY_BYTES);
            self.roll.max_events = self.roll.max_events.min(s3::MAX_EVENTS);
        }
        self
    }
}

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
        format!("{}{}", Self::PREFIX, self.pattern())
    }

    pub(crate) fn pattern(&self) -> String {
        format!("{}{}*{}", self.root, self.head, self.tail)
    }

    /// Removes its files, except those that are committed.
    pub(crate) fn sweep(&self, store: &dyn Store, committed: &[Intent]) -> Result<()> {
        let (folder, name_head) = split(&self.head);
        let is_void = |name: &str| {
            let stamp = name.strip_prefix(name_head).and_then(|rest| rest.strip_suffix(&self.tail));
            stamp.filter(|stamp| stamp.bytes().all(|byte| byte.is_ascii_digit())).is_some_and(|stamp| {
                let path = format!("{}{stamp}{}", self.head, self.tail);
                committed.iter().all(|intent| intent.in_use != path)
            })
        };
        let is_void = |name: &str| is_void(name) || name.strip_suffix(INDEX_SUFFIX).is_some_and(is_void);
        if let Some(s3) = store.as_s3() {
            let swept =
                s3.abort_uploads(&self.head, |path| split(path).0 == folder && is_void(split(path).1));
            return swept.with_context(|| format!("cannot abort the uploads {}", self.pattern()));
        }
        let names =
            or_absent(store.list(folder)).with_context(|| format!("cannot list {}{folder}", self.root))?;
        let voided = names.iter().filter(|name| is_void(name));
        let voided: Vec<_> =
            voided.map(|name| format!("{}{}", self.head, &name[name_head.len()..])).collect();
        remove(&self.root, store, folder, &voided)
    }
}

/// Removes voided files of one folder, durably.
pub(super) fn remove(root: &Root, store: &dyn Store, folder: &str, paths: &[String]) -> Result<()> {
    for path in paths {
        store.discard(path).with_context(|| format!("cannot remove {root}{path}"))?;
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
    pub has_index: bool,
    pub offsets: OffsetSet,
    /// No rename of it has been begun, in this run or another. So nobody has seen its final name.
    #[serde(skip)]
    pub is_untried: bool,
}

impl Intent {
    pub(crate) const PREFIX: &str = "files/intent/";
    pub(crate) const UPLOADS_PREFIX: &str = "files/uploads/";

    fn key(&self) -> String {
        format!("{}{}{}", Self::PREFIX, self.root, self.in_use)
    }

    pub(crate) fn uploads_key(&self) -> String {
        format!("{}{}{}", Self::UPLOADS_PREFIX, self.root, self.in_use)
    }

    fn storing(&self) -> Result<Vec<Change>> {
        let mut changes = vec![Change::put(self.key(), self)];
        if let Root::S3(bucket) = &self.root {
            let uploads =
                self.in_use_paths().into_iter().map(|path| bucket.parts(&path).map(|parts| (path, parts)));
            let uploads = uploads.collect::<Option<Uploads>>().context("an upload has not been finished")?;
            changes.push(Change::put(self.uploads_key(), &uploads));
        }
        Ok(changes)
    }

    fn dropping(&self) -> Vec<Change> {
        let uploads = self.root.is_s3().then(|| self.uploads_key());
        uploads.into_iter().chain([self.key()]).map(Change::Delete).collect()
    }

    /// The in-use name and the final name of its index.
    pub(crate) fn index_names(&self) -> Option<(String, String)> {
        let Self { in_use, target, .. } = self;
        self.has_index.then(|| (format!("{in_use}{INDEX_SUFFIX}"), format!("{target}{INDEX_SUFFIX}")))
    }

    /// All that must be removed if it is void.
    pub(super) fn in_use_paths(&self) -> Vec<String> {
        self.index_names().map(|(index, _)| index).into_iter().chain([self.in_use.clone()]).collect()
    }

    /// Renames the file and its index, or finds that this was done.
    fn carry_out(&mut self, store: &dyn Store) -> Result<Fate> {
        let fate = self.rename_file(store)?;
        let Some((index, target)) = self.index_names() else { return Ok(fate) };
        let context = || format!("cannot rename {}{index}", self.root);
        if matches!(fate, Fate::Renamed) {
            match store.rename(&index, &target) {
                Ok(()) => return Ok(fate),
                // An indexer has been quicker.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) if store.exists(&index).with_context(context)? => {
                    return Err(error).with_context(context);
                }
                Err(_) => return Ok(fate),
            }
        }
        remove(&self.root, store, split(&index).0, std::slice::from_ref(&index)).map(|()| fate)
    }

    fn rename_file(&mut self, store: &dyn Store) -> Result<Fate> {
        let was_untried = std::mem::take(&mut self.is_untried);
        let Self { root, in_use, target, .. } = &*self;
        let Err(error) = store.rename(in_use, target) else { return Ok(Fate::Renamed) };
        let context = || format!("cannot rename {root}{in_use}");
        // The reply may have been lost, or an earlier run may have got this far. Looking settles it.
        Ok(match (store.exists(in_use).with_context(context)?, error.kind()) {
            (true, ErrorKind::AlreadyExists) => {
                remove(root, store, split(in_use).0, &self.in_use_paths())?;
                Fate::Void("another file has taken its name")
            }
            (true, _) => return Err(error).with_context(context),
            (false, _) if store.exists(target).with_context(context)? => Fate::Renamed,
            (false, ErrorKind::NotFound) if was_untried => {
                Fate::Void("another program has removed it while it was in use")
            }
            (false, _) => Fate::Unconfirmed,
        })
    }

    /// Makes dead letters of its events: to write them again could repeat them, and to forget them could lose them.
    fn bury(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        let reason = format!(
            "unconfirmed: {}{} is gone, and may have been taken by a reader or removed before",
            self.root, self.target
        );
        while !self.offsets.is_empty() {
            let intent = self.clone();
            channel.bury(&mut self.offsets, &reason, |left| match left.is_empty() {
                true => intent.dropping(),
                false => vec![Change::put(intent.key(), &Self { offsets: left.clone(), ..intent })],
            })?;
        }
        Ok(())
    }
}

/// Step 3, for files that are complete, with one sync of the log for all.
pub(super) fn intend(files: &[Intent], channel: &mut Channel<'_>) -> Result<()> {
    let changes: Vec<_> = files.iter().map(Intent::storing).flatten_ok().try_collect()?;
    files.iter().for_each(|intent| channel.keep(&intent.offsets));
    channel.record_durably(&changes)
}

/// Steps 4 and 5. Intents that could not be carried out stay in the list, and the error says why.
pub(crate) fn publish(intents: &mut Vec<Intent>, store: &dyn Store, channel: &mut Channel<'_>) -> Result<()> {
    let (mut renamed, mut voided, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
    let mut completed = store.as_s3().map(|s3| complete(intents, s3)).unwrap_or_default().into_iter();
    for mut intent in std::mem::take(intents) {
        let fate = match completed.next() {
            Some(fate) => fate,
            None if outcome.as_ref().is_err_and(|error| !concerns_one_path(error)) => {
                intents.push(intent);
                continue;
            }
            None => intent.carry_out(store),
        };
        let fate = fate.and_then(|fate| match fate {
            Fate::Unconfirmed => intent.bury(channel).map(|()| fate),
            fate => Ok(fate),
        });
        if let Some(s3) = store.as_s3().filter(|_| fate.is_ok()) {
            intent.in_use_paths().iter().for_each(|path| s3.forget(path));
        }
        match fate {
            Ok(Fate::Renamed) => renamed.push(intent),
            Ok(Fate::Void(cause)) => {
                let Intent { root, target, offsets, .. } = &intent;
                let events = offsets.len();
                tracing::warn!(
                    "{}",
                    Printable(format_args!(
                        "the {events} events of {root}{target} are written again: {cause}"
                    ))
                );
                voided.push(intent);
            }
            Ok(Fate::Unconfirmed) => {}
            Err(error) => {
                outcome = Err(error);
                intents.push(intent);
            }
        }
    }
    if let Err(error) = sync_folders(&renamed, store, "final-name") {
        intents.append(&mut renamed);
        outcome = Err(error);
    }

    channel.meter.closed_files.add(renamed.len() as u64);
    let changes = renamed.iter().chain(&voided).flat_map(Intent::dropping).collect();
    let files = renamed.into_iter().map(|file| (Some(format!("{}{}", file.root, file.target)), file.offsets));
    channel.deliver_into(files, changes)?;
    voided.iter().for_each(|intent| channel.give_back(&intent.offsets));
    outcome
}

/// Step 4 on S3, where a call takes too long for files to wait in line.
fn complete(intents: &[Intent], s3: &S3) -> Vec<Result<Fate>> {
    let mut fates = s3.complete(&Vec::from_iter(intents.iter().map(|intent| &*intent.target)));
    let mut indexes = Vec::new();
    for (intent, fate) in intents.iter().zip(&mut fates) {
        let Some((index, _)) = intent.index_names() else { continue };
        match *fate {
            Ok(Fate::Renamed) => indexes.push((index, fate)),
            Ok(void) => *fate = s3.discard(&index).map(|()| void),
            Err(_) => {}
        }
    }
    let completed = s3.complete(&Vec::from_iter(indexes.iter().map(|(index, _)| &**index)));
    for ((_, fate), completed) in indexes.into_iter().zip(completed) {
        *fate = completed.map(|_| Fate::Renamed);
    }
    let explain = |(Intent { root, target, .. }, fate): (&Intent, std::io::Result<Fate>)| {
        fate.with_context(|| format!("cannot complete {root}{target}"))
    };
    intents.iter().zip(fates).map(explain).collect()
}

pub(crate) fn sync_folders<'a>(
    files: impl IntoIterator<Item = &'a Intent>,
    store: &dyn Store,
    purpose: Purpose,
) -> Result<()> {
    #[expect(clippy::mutable_key_type, reason = "a bucket is compared by its address alone")]
    let folders: BTreeSet<_> = files.into_iter().map(|file| (&file.root, split(&file.in_use).0)).collect();
    // A folder that has been moved away holds nothing of ours to sync.
    folders.into_iter().try_for_each(|(root, folder)| {
        or_absent(store.sync_folder(folder, purpose)).with_context(|| format!("cannot sync {root}{folder}"))
    })
}
