//! The end of a file that was written under its final name, and its recovery.
//!
//! Past the recorded length the file holds events that a reader may have seen. So rather than
//! cutting them and writing them again, recovery keeps the lines that match the log. Other formats
//! can end only where they were recorded. Either way the record says all that recovery needs.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_host::disk::{self, Access, File, Purpose};
use flumen_wal::{Change, Consumer, Error, Events, OffsetSet};
use serde::{Deserialize, Serialize};

use crate::Channel;
use crate::format::{INDEX_SUFFIX, Lines, Serializer, index_of};
use crate::store::{Root, or_absent};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Tail {
    /// Part of the key, since two sinks can try for one name.
    pub sink: String,
    pub path: PathBuf,
    /// The synced bytes, whose events are recorded as delivered. `None` before the file is created.
    pub length: Option<u64>,
    /// What wrote the file, if it can end after any event.
    pub lines: Option<Lines>,
    /// What completes the file after `length`.
    pub trailer: Vec<u8>,
    pub has_index: bool,
}

impl Tail {
    pub(crate) const PREFIX: &str = "files/tail/";

    pub(super) fn key(&self) -> String {
        format!("{}{}{}", Self::PREFIX, self.sink, self.path.display())
    }

    pub(super) fn change(&self) -> Change {
        Change::put(self.key(), self)
    }

    pub(super) fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn sync_folder(&self, channel: &Channel<'_>, purpose: Purpose) -> Result<()> {
        let folder = self.folder();
        or_absent(channel.disk().sync_dir(folder, purpose))
            .with_context(|| format!("cannot sync {}", folder.display()))
    }

    /// Ends the file after its last good event, and drops this record. With `undelivered`, the
    /// events past the recorded length are matched against the log. Without, they are cut: after
    /// a failed write or sync, what can be read back may not be on the disk.
    pub(crate) fn settle(&self, undelivered: Option<Consumer>, channel: &mut Channel<'_>) -> Result<()> {
        let mut claimed = OffsetSet::default();
        let kept = self
            .mend(channel, undelivered, &mut claimed)
            .with_context(|| format!("cannot recover {}", self.path.display()));
        if let Ok(kept) = &kept {
            claimed.subtract(kept);
        }
        channel.give_back(&claimed);
        self.deliver(kept?, Change::Delete(self.key()), channel)
    }

    pub(super) fn deliver(
        &self,
        offsets: OffsetSet,
        change: Change,
        channel: &mut Channel<'_>,
    ) -> Result<()> {
        channel
            .deliver_into([(Some(format!("{}{}", Root::Local, self.path.display())), offsets)], vec![change])
    }

    fn mend(
        &self,
        channel: &Channel<'_>,
        undelivered: Option<Consumer>,
        claimed: &mut OffsetSet,
    ) -> Result<OffsetSet> {
        let size = match channel.disk().stat(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if self.length.is_some() {
                    tracing::warn!(
                        "{} is gone, so the events of its last second may be repeated",
                        Printable(self.path.display())
                    );
                }
                return self.sync_folder(channel, "roll-removal").map(|()| OffsetSet::default());
            }
            stat => stat?.len,
        };
        let (mut kept, mut end) = (OffsetSet::default(), size);
        // Even what looks settled is synced: an earlier recovery may have been killed before it could.
        if let Some(length) = self.length.filter(|length| *length <= size) {
            let mut file = channel.disk().edit(&self.path)?;
            end = length;
            if let Some((lines, consumer)) = self.lines.zip(undelivered) {
                let mut matcher = Matcher { file: &mut *file, lines, end };
                kept = matcher.take_up_to(size, consumer, claimed)?;
                end = matcher.end;
            }
            file.truncate(end)?;
            if !self.trailer.is_empty() {
                file.write_at(&self.trailer, end)?;
            }
            file.sync("roll-tail")?;
            self.write_index(end, channel)?;
        }
        if end == 0 {
            channel.disk().remove(&self.path)?;
            self.sync_folder(channel, "roll-removal")?;
        }
        Ok(kept)
    }

    /// Makes the index that of the blocks before `end`, durably, if the file is to have one.
    pub(super) fn write_index(&self, end: u64, channel: &Channel<'_>) -> Result<()> {
        if !self.has_index {
            return Ok(());
        }
        let (disk, mut path) = (&**channel.disk(), self.path.clone());
        path.as_mut_os_string().push(INDEX_SUFFIX);
        match disk.open(&self.path).and_then(|mut file| index_of(&mut *file, end)) {
            Ok(index) => disk::replace_file(disk, &path, &index, Access::Shared, "roll-index")?,
            // The file has no block, or another program has been at it. No index is better than a wrong one.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotFound) => {
                [disk::draft_path(&path), path]
                    .iter()
                    .try_for_each(|path| disk::ignore_missing(disk.remove(path)))?
            }
            Err(error) => return Err(error.into()),
        }
        self.sync_folder(channel, "roll-index-name")
    }
}

struct Matcher<'f> {
    file: &'f mut dyn File,
    lines: Lines,
    /// The end of what has matched.
    end: u64,
}

impl Matcher<'_> {
    /// Claims events while the file, of `size` bytes, has them next. Returns those that it has.
    fn take_up_to(
        &mut self,
        size: u64,
        mut undelivered: Consumer,
        claimed: &mut OffsetSet,
    ) -> Result<OffsetSet> {
        let mut kept = OffsetSet::default();
        while self.end < size {
            let events = match undelivered.claim() {
                Ok(Some(events)) => events,
                Ok(None) => break,
                Err(Error::Damaged(damage)) => {
                    tracing::error!("{damage}");
                    break;
                }
                Err(error) => return Err(error.into()),
            };
            claimed.insert(events.offsets());
            let matched = self.take(events)?;
            kept.insert(matched.offsets());
            if matched.offsets() != events.offsets() {
                break;
            }
        }
        Ok(kept)
    }

    /// Returns the front of `events` that the file has next. They are written once more, which
    /// completes one that is cut short. And after a failed sync, what can be read may be in the page
    /// cache only, from where no later sync would take it.
    fn take<'a>(&mut self, events: Events<'a>) -> io::Result<Events<'a>> {
        let mut expected = Vec::new();
        self.lines.write_all(events, &mut expected)?;
        let mut found = vec![0; expected.len()];
        let read = self.file.read_at(&mut found, self.end)?;
        let matched = if found[..read] == expected { events } else { self.front_in(events, &found[..read])? };
        expected.clear();
        self.lines.write_all(matched, &mut expected)?;
        self.file.write_at(&expected, self.end)?;
        self.end += expected.len() as u64;
        Ok(matched)
    }

    /// The events that `found` begins with, the last perhaps in part.
    fn front_in<'a>(&self, events: Events<'a>, mut found: &[u8]) -> io::Result<Events<'a>> {
        let (mut expected, mut next) = (Vec::new(), events.offsets().start);
        while next < events.offsets().end && !found.is_empty() {
            expected.clear();
            self.lines.write_all(events.within(next..next + 1), &mut expected)?;
            let (front, rest) = found.split_at(expected.len().min(found.len()));
            if !expected.starts_with(front) {
                break;
            }
            (found, next) = (rest, next + 1);
        }
        Ok(events.within(0..next))
    }
}
