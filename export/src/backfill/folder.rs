//! One output folder: which events it has, and which it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use flumen_wal::{Events, OffsetSet};
use itertools::Either;

use super::Scope;
use super::ledger::Records;
use super::receipts::Receipts;
use super::record::Record;
use crate::format::INDEX_SUFFIX;
use crate::rolling::{Destination, Ledger, Naming};
use crate::store::or_absent;
use crate::store::s3::S3;

/// The events of an export that belong in one folder.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FolderCount {
    /// With its store.
    pub folder: String,
    /// Those that it lacked.
    pub missing: u64,
    /// Those that it had.
    pub present: u64,
    /// Those that only another sink has delivered, to another place.
    pub elsewhere: u64,
    /// The files of earlier exports that have another extension than this one's, or lack the index that it asks for.
    pub unlike_files: u64,
}

pub(super) struct Folder {
    pub record: Record,
    pub count: FolderCount,
    /// In files of exports, by epoch. A restored log hands offsets out again, in another epoch.
    exported: BTreeMap<u64, OffsetSet>,
    /// In files of sinks.
    delivered: OffsetSet,
    elsewhere: OffsetSet,
}

impl Folder {
    /// Finds out what the folder has, and clears away what a killed export has left in it.
    pub(super) fn survey(
        path: &str,
        destination: &Destination,
        scope: &Scope,
        records: &Records,
        receipts: &mut Receipts,
    ) -> Result<Self> {
        let Destination { root, store, naming, .. } = destination;
        let count = FolderCount { folder: format!("{root}{path}"), ..FolderCount::default() };
        if let Some(s3) = store.as_s3().filter(|_| !scope.is_dry_run) {
            // Before the listing: a completion that is still on its way then shows there, or never.
            let aborted = abort_uploads(path, s3, naming, &Record::stem(records.log, path));
            aborted.with_context(|| format!("cannot abort the uploads in {}", count.folder))?;
        }
        let names = or_absent(store.list(path)).with_context(|| format!("cannot list {}", count.folder))?;
        let mut record = Record::read(records.log, root, &**store, path, &names, scope.is_forced)?;
        let (mut exported, mut others) = (BTreeMap::<u64, OffsetSet>::new(), Vec::new());
        if !scope.is_dry_run {
            settle_indexes(path, &names, destination)?;
        }
        for name in &names {
            match record.files.get(name) {
                Some(parts) => parts
                    .iter()
                    .for_each(|(epoch, offsets)| exported.entry(*epoch).or_default().merge(offsets)),
                None if record.is_draft(name) || final_of(name, destination).is_some() => {
                    let stray = format!("{}/{name}", path.trim_end_matches('/'));
                    if !scope.is_dry_run {
                        store.remove(&stray).with_context(|| format!("cannot remove {root}{stray}"))?;
                    }
                }
                None if name.starts_with(Record::PREFIX) => {}
                None if !naming.is_final(name) || name.starts_with(['.', '_']) => others.push(name.as_str()),
                // So that later exports are not stopped by it.
                None if scope.is_forced => drop(record.files.insert(name.clone(), Vec::new())),
                None => bail!(
                    "{root}{path}/{name} is from an export of this log, whose record there is gone; remove the \
                     files whose numbers end in the same nine digits, or repeat their events with --force"
                ),
            }
        }
        let mut folder = Self {
            record,
            count,
            exported: BTreeMap::new(),
            delivered: OffsetSet::default(),
            elsewhere: OffsetSet::default(),
        };
        if !scope.is_forced {
            folder.exported = exported;
            folder.count.unlike_files = count_unlike(&names, &folder.record, destination);
            (folder.delivered, folder.elsewhere) =
                receipts.accounted_for(&folder.count.folder, &others, || records.reader())?;
        }
        Ok(folder)
    }

    /// Counts `events`, and returns the runs of them that the folder lacks.
    pub(super) fn missing(&mut self, events: Events<'_>) -> impl Iterator<Item = Range<u64>> + use<> {
        let exported = self.exported.get(&events.epoch());
        if exported.is_none() && self.delivered.is_empty() && self.elsewhere.is_empty() {
            self.count.missing += events.len();
            return Either::Left([events.offsets()].into_iter());
        }
        let mut missing = OffsetSet::from(events.offsets());
        exported.into_iter().chain([&self.delivered]).for_each(|present| missing.subtract(present));
        let absent = missing.len();
        missing.subtract(&self.elsewhere);
        self.count.present += events.len() - absent;
        self.count.elsewhere += absent - missing.len();
        self.count.missing += missing.len();
        Either::Right(missing.runs().collect::<Vec<_>>().into_iter())
    }
}

/// The final name of an export's file that is in use. S3 lists none.
fn final_of<'a>(name: &'a str, destination: &Destination) -> Option<&'a str> {
    destination.naming.final_of(name).filter(|_| !destination.root.is_s3())
}

/// Aborts what killed exports of this log have begun in the folder, in whichever format.
fn abort_uploads(folder: &str, s3: &S3, naming: &Naming, record_stem: &str) -> io::Result<()> {
    let local = Naming { tag: naming.tag, ..Naming::with_suffix(String::new()) };
    let start = format!("{}/", folder.trim_end_matches('/'));
    s3.abort_uploads(&start, |path| {
        let name = &path[start.len()..];
        let in_use = format!("{}{name}{}", local.in_use_prefix, local.in_use_suffix);
        !name.contains('/') && (path.starts_with(record_stem) || local.final_of(&in_use).is_some())
    })
}

fn count_unlike(names: &[String], record: &Record, Destination { naming, format, .. }: &Destination) -> u64 {
    let indexed = names.iter().filter_map(|name| name.strip_suffix(INDEX_SUFFIX));
    let indexed = BTreeSet::from_iter(indexed.map(|file| naming.final_of(file).unwrap_or(file)));
    let is_alike = |name: &str| naming.is_final(name) && (!format.has_index || indexed.contains(name));
    names.iter().filter(|name| record.files.contains_key(*name) && !is_alike(name)).count() as u64
}

/// Gives each exported file the index that a killed export has left for it, and removes those of no file.
fn settle_indexes(folder: &str, names: &[String], destination: &Destination) -> Result<()> {
    let Destination { root, store, naming, .. } = destination;
    let (listed, mut has_changed) = (BTreeSet::from_iter(names.iter().map(String::as_str)), false);
    for (name, file) in names.iter().filter_map(|name| Some((name, name.strip_suffix(INDEX_SUFFIX)?))) {
        let path = format!("{}/{name}", folder.trim_end_matches('/'));
        let settled = match final_of(file, destination) {
            Some(target)
                if listed.contains(target) && !listed.contains(&*format!("{target}{INDEX_SUFFIX}")) =>
            {
                store.rename(&path, &format!("{folder}/{target}{INDEX_SUFFIX}"))
            }
            None if !naming.is_final(file) || listed.contains(file) => continue,
            _ => store.remove(&path),
        };
        settled.with_context(|| format!("cannot settle {root}{path}"))?;
        has_changed = true;
    }
    if has_changed {
        store.sync_folder(folder, "exported-index").with_context(|| format!("cannot sync {root}{folder}"))?;
    }
    Ok(())
}
