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
        channel.disk().sync_dir(folder, purpose).with_context(|| format!("cannot sync {}", folder.display()))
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
        channel.deliver(kept?, vec![Change::Delete(self.key())])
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
                return Ok(OffsetSet::default());
            }
            stat => stat?.len,
        };
        let (mut kept, mut end) = (OffsetSet::default(), size);
        if let Some(length) = self.length.filter(|length| *length < size) {
            let mut matcher =
                Matcher { file: channel.disk().edit(&self.path)?, format: self.format, end: length, size };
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
    size: u64,
}

impl Matcher {
    /// Returns the front of `events` that the file has next. An event that is cut short by the end
    /// of the file is completed.
    fn take<'a>(&mut self, events: Events<'a>) -> io::Result<Events<'a>> {
        let mut expected = Vec::new();
        self.format.write(events, &mut expected)?;
        let mut found = vec![0; expected.len()];
        let read = self.file.read_at(&mut found, self.end)?;
        if found == expected && read == expected.len() {
            self.end += read as u64;
            return Ok(events);
        }

        let (mut found, mut next) = (&found[..read], events.offsets().start);
        while next < events.offsets().end && self.end < self.size {
            expected.clear();
            self.format.write(events.within(next..next + 1), &mut expected)?;
            match found.strip_prefix(&expected[..]) {
                Some(rest) => found = rest,
                None if expected.starts_with(found) => self.file.write_at(&expected, self.end)?,
                None => break,
            }
            (self.end, next) = (self.end + expected.len() as u64, next + 1);
        }
        Ok(events.within(0..next))
    }
}
