//! An export's account, which it keeps in the folders that it writes to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_component::SinkMeter;
use flumen_host::disk::Disk;
use flumen_host::{Instant, thread};
use flumen_wal::{Damage, Error, Events, LogId, OffsetSet, Reader};

use super::folder::Folder;
use crate::rolling::{Attempt, Intent, Ledger, sync_folders};
use crate::store::s3::S3;
use crate::store::{Store, split};

/// A commit writes a record in each of its folders, so files wait this long for others to share it.
const COMMIT_PERIOD: Duration = Duration::from_secs(5);

/// Records that are being synced at once. On HDFS each can take half a second.
const MAX_DRAFTS: usize = 16;

pub(super) struct Records {
    pub log: LogId,
    dir: PathBuf,
    disk: Arc<dyn Disk>,
    pub folders: BTreeMap<String, Folder>,
    pub meter: SinkMeter,
    /// The first offset of each epoch that has been read, and that epoch.
    epochs: Vec<(u64, u64)>,
    committed_at: Instant,
}

impl Records {
    pub(super) fn new(log: LogId, dir: &Path, disk: Arc<dyn Disk>) -> Self {
        let (folders, meter, epochs) = Default::default();
        Self { log, dir: dir.to_owned(), disk, folders, meter, epochs, committed_at: Instant::now() }
    }

    pub(super) fn note_epoch(&mut self, events: Events<'_>) {
        if self.epochs.last().is_none_or(|(_, epoch)| *epoch != events.epoch()) {
            self.epochs.push((events.offsets().start, events.epoch()));
        }
    }

    fn by_epoch(&self, offsets: &OffsetSet) -> Vec<(u64, OffsetSet)> {
        let (first, end) = (offsets.first().unwrap_or(0), offsets.last().map_or(0, |last| last + 1));
        let ends = self.epochs.iter().skip(1).map(|(start, _)| *start).chain([end]);
        let parts = self
            .epochs
            .iter()
            .zip(ends)
            .map(|((start, epoch), next)| (*epoch, offsets.within(first.max(*start)..end.min(next))));
        parts.filter(|(_, part)| !part.is_empty()).collect()
    }

    fn store_records(&mut self, folders: &[&str], store: &dyn Store) -> Result<()> {
        let mut drafts = Vec::new();
        let context = |folder: &Folder| format!("cannot write the record in {}", folder.count.folder);
        for folder in folders.iter().map(|path| &self.folders[*path]) {
            let (draft, upload) = folder.record.draft(store).with_context(|| context(folder))?;
            drafts.push((draft, thread::spawn("close", || upload.finish())?));
        }
        for (path, (draft, closing)) in folders.iter().zip(drafts) {
            let folder = self.folders.get_mut(*path).expect("it was surveyed");
            let closed = closing.join().expect("closing does not panic").map_err(anyhow::Error::from);
            closed.and_then(|()| folder.record.install(draft, store)).with_context(|| context(folder))?;
        }
        Ok(())
    }
}

fn rename(file: &Intent, store: &dyn Store) -> Result<()> {
    let Intent { root, in_use, target, .. } = file;
    let mut names = [(in_use.clone(), target.clone())].into_iter().chain(file.index_names());
    names.try_for_each(|(from, to)| {
        store.rename(&from, &to).with_context(|| format!("cannot rename {root}{from}"))
    })
}

/// The indexes go first. The next export can remove one that has no file, and could not make one for a file.
fn complete(files: &[Intent], s3: &S3) -> Result<()> {
    let Some(Intent { root, .. }) = files.first() else { return Ok(()) };
    let indexes: Vec<_> = files.iter().filter_map(Intent::index_names).collect();
    s3.complete_or_fail(&Vec::from_iter(indexes.iter().map(|(index, _)| &**index)))
        .and_then(|()| s3.complete_or_fail(&Vec::from_iter(files.iter().map(|file| &*file.target))))
        .with_context(|| format!("cannot complete an upload to {root}"))
}

impl Ledger for Records {
    fn announce(&mut self, _: &[&Attempt]) -> Result<()> {
        Ok(())
    }

    fn dismiss(&mut self, _: &[Attempt]) -> Result<()> {
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.committed_at.elapsed() >= COMMIT_PERIOD
    }

    fn intend(&mut self, files: &[Intent], store: &dyn Store) -> Result<()> {
        let mut touched = BTreeSet::new();
        for file in files {
            let ((folder, name), parts) = (split(&file.target), self.by_epoch(&file.offsets));
            let record = &mut self.folders.get_mut(folder).expect("it was surveyed").record;
            if record.files.insert(name.to_owned(), parts).is_none() {
                touched.insert(folder);
            }
        }
        Vec::from_iter(touched).chunks(MAX_DRAFTS).try_for_each(|folders| self.store_records(folders, store))
    }

    fn publish(&mut self, intents: &mut Vec<Intent>, store: &dyn Store) -> Result<()> {
        match store.as_s3() {
            Some(s3) => complete(intents, s3)?,
            None => intents.iter().try_for_each(|file| rename(file, store))?,
        }
        sync_folders(&*intents, store, "exported-name")?;
        self.meter.closed_files.add(std::mem::take(intents).len() as u64);
        self.committed_at = Instant::now();
        Ok(())
    }

    fn refuse(&mut self, _: &mut OffsetSet, reason: &str) -> Result<()> {
        bail!("{reason}")
    }

    /// These events were read a moment ago. The next export will know them for lost.
    fn write_off(&mut self, damage: &Damage) -> Result<()> {
        Err(Error::Damaged(damage.clone()).into())
    }

    fn reader(&self) -> Result<Reader> {
        Ok(Reader::open(&self.dir, Arc::clone(&self.disk))?)
    }

    fn meter(&self) -> &SinkMeter {
        &self.meter
    }
}
