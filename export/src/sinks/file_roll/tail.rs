//! The end of a file that was written under its final name, and its recovery.
//!
//! Past the recorded length the file holds events that a reader may have seen. So rather than
//! cutting them and writing them again, recovery keeps those that match the log.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_host::disk::{File, Purpose};
use flumen_wal::{Change, Consumer, Error, Events, OffsetSet};
use serde::{Deserialize, Serialize};

use crate::Channel;
use crate::format::Format;
use crate::store::{Root, or_absent};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Tail {
    /// Part of the key, since two sinks can try for one name.
    pub sink: String,
    pub path: PathBuf,
    /// The synced bytes, whose events are recorded as delivered. `None` before the file is created.
    pub length: Option<u64>,
    pub format: Format,
}

impl Tail {
    pub(crate) const PREFIX: &str = "files/tail/";

    pub(super) fn key(&self) -> String {
        format!("{}{}{}", Self::PREFIX, self.sink, self.path.display())
    }

    pub(super) fn change(&self) -> Change {
        Change::put(self.key(), self)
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
        mut undelivered: Option<Consumer>,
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
            let mut matcher =
                Matcher { file: channel.disk().edit(&self.path)?, format: self.format, end: length };
            while let Some(consumer) = undelivered.as_mut().filter(|_| matcher.end < size) {
                let events = match consumer.claim() {
                    Ok(Some(events)) => events,
                    Ok(None) => break,
                    Err(Error::Damaged(damage)) => {
                        tracing::error!("{damage}");
                        break;
                    }
                    Err(error) => return Err(error.into()),
                };
                claimed.insert(events.offsets());
                let matched = matcher.take(events)?;
                kept.insert(matched.offsets());
                if matched.offsets() != events.offsets() {
                    break;
                }
            }
            end = matcher.end;
            matcher.file.truncate(end)?;
            matcher.file.sync("roll-tail")?;
        }
        if end == 0 {
            channel.disk().remove(&self.path)?;
            self.sync_folder(channel, "roll-removal")?;
        }
        Ok(kept)
    }
}

struct Matcher {
    file: Box<dyn File>,
    format: Format,
    /// The end of what has matched.
    end: u64,
}

impl Matcher {
    /// Returns the front of `events` that the file has next. They are written once more, which
    /// completes one that is cut short. And after a failed sync, what can be read may be in the page
    /// cache only, from where no later sync would take it.
    fn take<'a>(&mut self, events: Events<'a>) -> io::Result<Events<'a>> {
        let mut expected = Vec::new();
        self.format.write(events, &mut expected)?;
        let mut found = vec![0; expected.len()];
        let read = self.file.read_at(&mut found, self.end)?;
        let matched = if found[..read] == expected { events } else { self.front_in(events, &found[..read])? };
        expected.clear();
        self.format.write(matched, &mut expected)?;
        self.file.write_at(&expected, self.end)?;
        self.end += expected.len() as u64;
        Ok(matched)
    }

    /// The events that `found` begins with, the last perhaps in part.
    fn front_in<'a>(&self, events: Events<'a>, mut found: &[u8]) -> io::Result<Events<'a>> {
        let (mut expected, mut next) = (Vec::new(), events.offsets().start);
        while next < events.offsets().end && !found.is_empty() {
            expected.clear();
            self.format.write(events.within(next..next + 1), &mut expected)?;
            let (front, rest) = found.split_at(expected.len().min(found.len()));
            if !expected.starts_with(front) {
                break;
            }
            (found, next) = (rest, next + 1);
        }
        Ok(events.within(0..next))
    }
}
