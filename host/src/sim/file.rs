//! A simulated file: what reads see, what the device holds, and the writes in between.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

/// The unit that a power cut leaves old or new.
pub const SECTOR_BYTES: usize = 512;

/// How much of what was not synced survives.
#[derive(Debug, Clone, Copy)]
pub(super) enum Luck {
    Nothing,
    Everything,
    /// Each sector, and each change to a folder, with this probability.
    Some(f64),
}

impl Luck {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let choices = [Self::Nothing, Self::Everything, Self::Some(0.5), Self::Some(0.9)];
        choices[rng.usize(..choices.len())]
    }

    pub(super) fn keeps(self, rng: &mut Rng) -> bool {
        match self {
            Self::Nothing => false,
            Self::Everything => true,
            Self::Some(probability) => rng.f64() < probability,
        }
    }
}

#[derive(Debug, Clone)]
enum Unsynced {
    Write { position: usize, bytes: Arc<[u8]> },
    Resize(usize),
}

/// Clones share their bytes until one of them changes.
#[derive(Debug, Clone, Default)]
pub(super) struct Content {
    cached: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    unsynced: Vec<Unsynced>,
    /// Sectors that cannot be read until they are written.
    bad_sectors: BTreeSet<usize>,
    pub born: Duration,
    pub modified: Duration,
    pub changed: Duration,
}

fn sectors(bytes: Range<usize>) -> Range<usize> {
    bytes.start / SECTOR_BYTES..if bytes.is_empty() { 0 } else { bytes.end.div_ceil(SECTOR_BYTES) }
}

fn put(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    extend_to(file, position + bytes.len());
    file[position..][..bytes.len()].copy_from_slice(bytes);
}

fn extend_to(file: &mut Vec<u8>, len: usize) {
    // `resize` goes byte by byte in a build without optimisation.
    file.append(&mut vec![0; len.saturating_sub(file.len())]);
}

fn resize(file: &mut Vec<u8>, len: usize) {
    file.truncate(len);
    extend_to(file, len);
}

impl Content {
    pub(super) fn new() -> Self {
        let now = crate::since_epoch();
        Self { born: now, modified: now, changed: now, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.cached.len()
    }

    /// `None` if a sector is bad.
    pub(super) fn read(&self, position: usize, len: usize) -> Option<&[u8]> {
        let bytes = position.min(self.len())..position.saturating_add(len).min(self.len());
        let wanted = sectors(bytes.clone());
        self.bad_sectors.iter().all(|bad| !wanted.contains(bad)).then(|| &self.cached[bytes])
    }

    pub(super) fn write(&mut self, position: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            put(Arc::make_mut(&mut self.cached), position, bytes);
            let written = sectors(position..position + bytes.len());
            self.bad_sectors.retain(|bad| !written.contains(bad));
            self.note(Unsynced::Write { position, bytes: bytes.into() });
        }
    }

    pub(super) fn resize(&mut self, len: usize) {
        resize(Arc::make_mut(&mut self.cached), len);
        self.note(Unsynced::Resize(len));
    }

    fn note(&mut self, change: Unsynced) {
        self.modified = crate::since_epoch();
        self.changed = self.modified;
        self.unsynced.push(change);
    }

    /// Only what changed since the last sync is written: not what a failed one dropped.
    pub(super) fn sync(&mut self) {
        let durable = Arc::make_mut(&mut self.durable);
        for change in self.unsynced.drain(..) {
            match change {
                Unsynced::Write { position, bytes } => put(durable, position, &bytes),
                Unsynced::Resize(len) => resize(durable, len),
            }
        }
        resize(durable, self.cached.len());
    }

    /// As Linux does it: the pages count as clean, whatever the device has, and stay or go.
    pub(super) fn fail_sync(&mut self, rng: &mut Rng) {
        self.land_some(Luck::draw(rng), rng);
        if rng.bool() {
            let len = self.len();
            self.cached = Arc::clone(&self.durable);
            resize(Arc::make_mut(&mut self.cached), len);
        }
    }

    pub(super) fn cut_power(&mut self, luck: Luck, rng: &mut Rng) {
        self.land_some(luck, rng);
        self.cached = Arc::clone(&self.durable);
    }

    /// Each sector ends in any of the states that it had since the last sync, and so does the length.
    /// Where the length is new and the sector is not, there are zeros or another file's old bytes.
    fn land_some(&mut self, luck: Luck, rng: &mut Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        let (durable, has_stale_blocks) = (Arc::make_mut(&mut self.durable), rng.u8(..4) == 0);
        let (mut len, mut landed_len) = (durable.len(), durable.len());
        for change in self.unsynced.drain(..) {
            match change {
                Unsynced::Write { position, bytes } => {
                    let (old_end, end) = (durable.len().max(position), position + bytes.len());
                    extend_to(durable, end);
                    if has_stale_blocks && old_end < end {
                        rng.fill(&mut durable[old_end..end]);
                    }
                    for sector in sectors(position..end) {
                        let part = position.max(sector * SECTOR_BYTES)..end.min((sector + 1) * SECTOR_BYTES);
                        if luck.keeps(rng) {
                            put(durable, part.start, &bytes[part.start - position..part.end - position]);
                        }
                    }
                    len = len.max(end);
                    if luck.keeps(rng) {
                        landed_len = landed_len.max(len);
                    } else if matches!(luck, Luck::Some(_)) {
                        landed_len = landed_len.max(rng.usize(..len) / SECTOR_BYTES * SECTOR_BYTES);
                    }
                }
                Unsynced::Resize(new_len) => {
                    len = new_len;
                    if luck.keeps(rng) {
                        resize(durable, len);
                        landed_len = len;
                    }
                }
            }
        }
        resize(durable, landed_len);
    }

    pub(super) fn flip_bit(&mut self, bit: usize) {
        for bytes in [&mut self.cached, &mut self.durable] {
            if let Some(byte) = Arc::make_mut(bytes).get_mut(bit / 8) {
                *byte ^= 1 << (bit % 8);
            }
        }
    }

    pub(super) fn break_sector(&mut self, position: usize) {
        self.bad_sectors.insert(position / SECTOR_BYTES);
    }
}
