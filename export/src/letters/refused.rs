//! Turns events that never entered the log into dead letters.
//!
//! They are listed by the frame that has the rest of their batch, and its position. A trickle of them
//! would soon take every number, so each number is added to for a while.

use std::io;

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_wal::{Ack, Batch, Change, Error, Log};

use super::{DIR, DeadLetters, Graveyard, LAST_ID_KEY, Origin, create, key, last_id};
use crate::json;

const GROWING_MS: i64 = 3_600_000;

impl Graveyard {
    /// Submits a frame that also lists `refused`: events with their origin and reason, each origin once.
    pub fn submit_with<'a>(
        &self,
        log: &Log,
        batch: &Batch<'_>,
        changes: &[Change],
        refused: impl IntoIterator<Item = (Origin, &'a str, &'a Batch<'a>)>,
    ) -> Result<Ack> {
        let (_turn, now_ms, mut changes) = (self.close(), flumen_host::now_ms(), changes.to_vec());
        let (mut id, listed) =
            log.inspect(|state| Ok::<_, Error>((last_id(state)?, DeadLetters::all(state)?)))?;
        for (origin, reason, events) in refused {
            self.room(&listed, reason)?;
            let is_growing = |entry: &&DeadLetters| {
                (0..GROWING_MS).contains(&(now_ms - entry.time_ms))
                    && log.disk().stat(&entry.path(log.dir())).is_ok_and(|file| file.len >= entry.bytes)
            };
            let newest = listed.iter().rfind(|entry| entry.origin == origin);
            let mut entry = newest.filter(is_growing).cloned().unwrap_or_else(|| {
                id += 1;
                let reason = Printable(reason).to_string();
                DeadLetters {
                    id,
                    time_ms: now_ms,
                    origin,
                    reason,
                    events: 0,
                    bytes: 0,
                    checksum: 0,
                    resent: 0,
                }
            });
            let path = entry.path(log.dir());
            entry.append(events, now_ms, log).with_context(|| format!("cannot write {}", path.display()))?;
            changes.push(Change::put(key(entry.id), &entry));
        }
        changes.push(Change::put(LAST_ID_KEY, &id));
        Ok(log.submit(batch, &changes)?)
    }
}

impl DeadLetters {
    fn append(&mut self, events: &Batch<'_>, time_ms: i64, log: &Log) -> io::Result<()> {
        let (disk, path, lines) = (&**log.disk(), self.path(log.dir()), json::lines_of(events, time_ms)?);
        let is_new = self.bytes == 0;
        let mut file = if is_new { create(disk, &path) } else { disk.edit(&path) }?;
        file.truncate(self.bytes)?;
        file.write_at(&lines, self.bytes)?;
        file.sync("refused")?;
        if is_new {
            disk.sync_dir(&log.dir().join(DIR), "refused-name")?;
        }
        let mut crc = crc32fast::Hasher::new_with_initial(self.checksum);
        crc.update(&lines);
        self.checksum = crc.finalize();
        self.bytes += lines.len() as u64;
        self.events += events.len() as u64;
        Ok(())
    }
}
