//! Dead letters: events that no further attempt could deliver, set aside so that they pin nothing.
//!
//! They are copied into a file of JSON lines beside the log's segments. Once that is synced, one
//! frame lists it and ends the wait for its events. A file that the state does not list counts for
//! nothing, so every crash leaves an event either waiting or a dead letter, and never both.

mod graveyard;
mod refused;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flumen_host::disk::{self, Access, Disk, File, Stream};
use flumen_wal::{Batch, Change, Error, Log, OffsetSet, State};
use serde::{Deserialize, Serialize};

use crate::json;
use crate::store::or_absent;
pub use graveyard::Graveyard;

const DIR: &str = "dead-letters";
const ENTRY_PREFIX: &str = "letters/entry/";
const LAST_ID_KEY: &str = "letters/last";
const BURIED_KEY: &str = "letters/buried";

/// Events that became dead letters together.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeadLetters {
    /// Names them. It is never used again.
    pub id: u64,
    /// When that was, in milliseconds since 1970.
    pub time_ms: i64,
    /// Who gave up on them.
    pub origin: Origin,
    /// Why.
    pub reason: String,
    /// How many there are, without those that a resend has put back already.
    pub events: u64,
    /// The size of their file. What a crash has left past that counts for nothing.
    pub bytes: u64,
    checksum: u32,
    resent: u64,
}

/// Where events became dead letters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// On their way out of the log.
    Sink {
        /// The sink's name.
        name: String,
        /// From the offset that the first one had to that of the last.
        offsets: RangeInclusive<u64>,
    },
    /// On their way in.
    Source {
        /// The source's name.
        name: String,
        /// Its interceptor or selector.
        step: String,
    },
}

fn last_id(state: &State) -> flumen_wal::Result<u64> {
    Ok(state.get(LAST_ID_KEY)?.unwrap_or_default())
}

/// The offsets that count as delivered because they became dead letters, as far as the log still has them.
pub(crate) fn ever_buried(state: &State) -> flumen_wal::Result<OffsetSet> {
    Ok(state.get(BURIED_KEY)?.unwrap_or_default())
}

fn key(id: u64) -> String {
    format!("{ENTRY_PREFIX}{id:020}")
}

fn path(log_dir: &Path, id: u64) -> PathBuf {
    log_dir.join(DIR).join(format!("{id}.json"))
}

/// Begins a file anew. One that is there was left by a crash, and is not listed.
fn create(disk: &dyn Disk, path: &Path) -> io::Result<Box<dyn File>> {
    disk.ensure_in_parent(path.parent().expect("it is in the folder"), Access::Owner)?;
    disk::ignore_missing(disk.remove(path))?;
    disk.create(path, Access::Owner)
}

impl DeadLetters {
    /// All that a log has, oldest first.
    pub fn all(state: &State) -> flumen_wal::Result<Vec<Self>> {
        Ok(state.under(ENTRY_PREFIX)?.into_iter().map(|(_, entry)| entry).collect())
    }

    /// From the first to the last of the offsets that they had, if they were ever in the log.
    pub fn offsets(&self) -> Option<&RangeInclusive<u64>> {
        match &self.origin {
            Origin::Sink { offsets, .. } => Some(offsets),
            Origin::Source { .. } => None,
        }
    }

    /// Their file.
    pub fn path(&self, log_dir: &Path) -> PathBuf {
        path(log_dir, self.id)
    }

    /// Their JSON lines.
    pub fn open(&self, log_dir: &Path, disk: &dyn Disk) -> Result<impl BufRead + use<>> {
        let path = self.path(log_dir);
        let open = || {
            let mut lines = BufReader::new(Stream(disk.follow(&path)?, 0).take(self.bytes));
            (0..self.resent).try_for_each(|_| lines.skip_until(b'\n').map(drop))?;
            io::Result::Ok(lines)
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Appends them to the log again, with their headers and times. Each frame also says how far
    /// this has got, so it can be interrupted.
    pub fn resend(all: Vec<Self>, log: &Log) -> Result<()> {
        all.into_iter().try_for_each(|entry| entry.submit(log)).and(sweep(log))
    }

    fn submit(mut self, log: &Log) -> Result<()> {
        let (path, disk) = (self.path(log.dir()), &**log.disk());
        let mut content = Summed::new(io::sink());
        io::copy(&mut Self { resent: 0, ..self.clone() }.open(log.dir(), disk)?, &mut content)?;
        if content.crc.finalize() != self.checksum {
            bail!(
                "{} is not as it was written; to send it as it is, use append --format json, and then drop it",
                path.display()
            );
        }
        let mut lines = json::Reader::new(self.open(log.dir(), disk)?, i64::MAX);
        while let Some(batch) = lines.next_batch()? {
            self.resent += batch.len() as u64;
            self.events -= batch.len() as u64;
            let change = if self.events == 0 {
                Change::Delete(key(self.id))
            } else {
                Change::put(key(self.id), &self)
            };
            drop(log.submit(&batch, &[change])?);
        }
        Ok(())
    }

    /// Those that a rewind to `start` would try again from the log. It cannot take only some of a number's.
    pub fn from_offset(start: u64, state: &State) -> Result<Vec<Self>> {
        let mut all = Self::all(state)?;
        all.retain(|entry| entry.offsets().is_some_and(|offsets| *offsets.end() >= start));
        let mut starts = all.iter().filter_map(|entry| Some((entry.id, *entry.offsets()?.start())));
        if let Some((id, first_offset)) = starts.find(|(_, first_offset)| *first_offset < start) {
            bail!(
                "offset {start} is among the dead letters of number {id}; rewind to {first_offset}, or first resend or drop them"
            );
        }
        Ok(all)
    }

    /// As [`Log::rewind`]. The letters in its range are forgotten, or a resend would repeat them.
    pub fn rewind(log: &Log, start: u64) -> Result<u64> {
        let (listed, buried) = log.inspect(|state| (Self::from_offset(start, state), ever_buried(state)));
        let (mut changes, mut buried) = (Self::deletions(&listed?), buried?);
        if buried.last().is_some_and(|last| last >= start) {
            buried.remove(start..);
            changes.push(Change::put(BURIED_KEY, &buried));
        }
        let events = log.rewind(start, &changes)?;
        sweep(log).map(|()| events)
    }

    fn deletions(all: &[Self]) -> Vec<Change> {
        all.iter().map(|entry| Change::Delete(key(entry.id))).collect()
    }

    /// Forgets them for good.
    pub fn discard(all: &[Self], log: &Log) -> Result<()> {
        log.append(&Batch::new(), &Self::deletions(all))?;
        sweep(log)
    }
}

/// Removes the files that are no longer listed. The one after the last may be in the making.
pub(crate) fn sweep(log: &Log) -> Result<()> {
    let (last_id, listed) =
        log.inspect(|state| Ok::<_, Error>((last_id(state)?, DeadLetters::all(state)?)))?;
    if last_id == 0 {
        return Ok(());
    }
    log.flush()?;
    let ids = or_absent(log.disk().list(&log.dir().join(DIR)))?.into_iter();
    for id in ids.filter_map(|name| name.to_str()?.strip_suffix(".json")?.parse().ok()) {
        if id <= last_id && listed.binary_search_by_key(&id, |entry| entry.id).is_err() {
            disk::ignore_missing(log.disk().remove(&path(log.dir(), id)))?;
        }
    }
    Ok(())
}

/// Passes bytes on, and keeps their checksum.
struct Summed<W> {
    out: W,
    crc: crc32fast::Hasher,
}

impl<W> Summed<W> {
    fn new(out: W) -> Self {
        Self { out, crc: crc32fast::Hasher::new() }
    }
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|written| self.crc.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
