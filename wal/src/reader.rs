//! Reads events by offset or by time.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::commit::Commit;
use crate::disk::Disk;
use crate::events::Index;
use crate::folder::Folder;
use crate::frame::{Header, Kind, Label};
use crate::horizon::Horizon;
use crate::packed::Unpacked;
use crate::scanner::Scanner;
use crate::segment::{LogId, Name};
use crate::{Damage, Error, Events, Result};

/// A position in a log. It sees only synced events, checks every frame that it serves, and
/// affects neither delivery nor retention.
pub struct Reader {
    pub(crate) folder: Folder,
    pub(crate) log: LogId,
    horizon: Horizon,
    /// As of the last listing.
    segments: Vec<Name>,
    offset: u64,
    scanner: Option<Scanner>,
    /// The frames that the scanner has yet to reach hold no offset below this.
    scanned_to: u64,
    unpacked: Unpacked,
    /// The frame that `index` describes.
    current: Option<(Label, Place)>,
    index: Index,
}

/// Where a payload is in memory.
enum Place {
    Scanner(u64, Header),
    Unpacked(Range<usize>),
}

impl Place {
    fn payload<'a>(&self, scanner: &'a Scanner, unpacked: &'a Unpacked) -> &'a [u8] {
        match self {
            Self::Scanner(position, header) => scanner.payload(*position, header),
            Self::Unpacked(range) => unpacked.payload(range.clone()),
        }
    }
}

impl Reader {
    /// Opens the log in `dir` at its oldest event. Another process may be writing it.
    pub fn open(dir: &Path, disk: Arc<dyn Disk>) -> Result<Self> {
        let folder = Folder::new(disk, dir);
        let segments = folder.segments()?;
        let log = folder.identify(&segments)?;
        Ok(Self::new(folder, log, Horizon::outside(), segments[0].first_offset))
    }

    pub(crate) fn inside(folder: Folder, log: LogId, commit: Arc<Commit>, offset: u64) -> Self {
        Self::new(folder, log, Horizon::Inside(commit), offset)
    }

    fn new(folder: Folder, log: LogId, horizon: Horizon, offset: u64) -> Self {
        Self {
            folder,
            log,
            horizon,
            segments: Vec::new(),
            offset,
            scanner: None,
            scanned_to: 0,
            unpacked: Unpacked::default(),
            current: None,
            index: Index::default(),
        }
    }

    /// The offset of the next event to be read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The offset after the last event that is synced now.
    pub fn end(&mut self) -> Result<u64> {
        self.horizon.reaches(u64::MAX, &self.folder, self.log).map(|_| self.horizon.end_offset())
    }

    /// Moves to an offset. If retention has removed it, the next read says so.
    pub fn seek(&mut self, offset: u64) {
        self.offset = offset;
        let is_ahead_in_this_segment = offset >= self.scanned_to
            && self.scanner.as_ref().map(|scanner| scanner.name) == self.segment_of_offset();
        if !self.current_has_offset() && !is_ahead_in_this_segment {
            self.leave_segment();
        }
    }

    /// Moves to the first event that was appended at `time_ms` or later, or else to the end.
    pub fn seek_time(&mut self, time_ms: i64) -> Result<()> {
        self.seek_time_from(0, time_ms)
    }

    pub(crate) fn seek_time_from(&mut self, start: u64, time_ms: i64) -> Result<()> {
        self.segments = self.folder.segments()?;
        // A clock can go back, so this is no binary search.
        let is_earlier = |pair: &[Name]| {
            let next = || self.folder.segment_header(pair[1]).ok().flatten();
            pair[1].first_offset <= start
                || next().is_some_and(|next| {
                    next.sequence == pair[0].sequence + 1 && next.previous_latest_ms < time_ms
                })
        };
        let skipped = self.segments.windows(2).take_while(|pair| is_earlier(pair)).count();
        self.offset = self.segments.get(skipped).map_or(0, |segment| segment.first_offset).max(start);
        self.leave_segment();
        loop {
            match self.advance(time_ms) {
                Err(Error::Damaged(_)) => {}
                Err(Error::Expired { oldest, .. }) => self.seek(oldest),
                found => return found.map(drop),
            }
        }
    }

    /// The append time of the first event that can be read from `offset` on. It moves past that.
    pub fn time_from(&mut self, offset: u64) -> Result<Option<i64>> {
        self.seek(offset);
        loop {
            match self.read() {
                Err(Error::Damaged(_)) => {}
                Err(Error::Expired { oldest, .. }) => self.seek(oldest),
                read => return read.map(|events| events.map(|events| events.time_ms())),
            }
        }
    }

    /// Reads the events from the current offset to the end of their frame. `None` at the end of
    /// the log; a later call may find more.
    pub fn read(&mut self) -> Result<Option<Events<'_>>> {
        self.read_before(u64::MAX)
    }

    /// Like [`Self::read`], but stops before offset `end`.
    pub fn read_before(&mut self, end: u64) -> Result<Option<Events<'_>>> {
        if self.offset >= end || !self.advance(i64::MIN)? {
            return Ok(None);
        }
        let (Some(scanner), Some((label, place))) = (&self.scanner, &self.current) else {
            unreachable!("advance found a frame");
        };
        let start = self.offset;
        self.offset = label.offsets().end.min(end);
        Ok(Some(Events {
            payload: place.payload(scanner, &self.unpacked),
            index: &self.index,
            base: label.first_offset,
            start,
            end: self.offset,
            time_ms: label.time_ms,
            epoch: scanner.segment.map_or(0, |segment| segment.epoch),
        }))
    }

    /// Frees the buffers, for when the reader will be idle. The position stays.
    pub fn shrink(&mut self) {
        // A sealed segment may be removed, and an open file would keep its space.
        let is_sealed = self.scanner.as_ref().is_some_and(|scanner| self.horizon.is_sealed(scanner.name));
        if is_sealed || self.scanned_to > self.offset || !self.unpacked.is_spent() {
            self.leave_segment();
        }
        (self.current, self.unpacked, self.index) = Default::default();
        if let Some(scanner) = &mut self.scanner {
            scanner.shrink();
        }
    }

    /// The end of the frame that holds the current offset. `None` at the end of the log.
    pub(crate) fn peek(&mut self) -> Result<Option<u64>> {
        Ok(self.advance(i64::MIN)?.then_some(self.scanned_to))
    }

    fn current_has_offset(&self) -> bool {
        self.current.as_ref().is_some_and(|(label, _)| label.offsets().contains(&self.offset))
    }

    fn segment_of_offset(&self) -> Option<Name> {
        let later = self.segments.partition_point(|segment| segment.first_offset <= self.offset);
        later.checked_sub(1).map(|index| self.segments[index])
    }

    fn leave_segment(&mut self) {
        (self.scanner, self.current) = (None, None);
        self.unpacked.clear();
    }

    /// Makes the frame that holds the offset current, moving the offset past frames from before
    /// `since_ms`. `false` at the end of the log.
    fn advance(&mut self, since_ms: i64) -> Result<bool> {
        let found = self.find_frame(since_ms);
        // The file that failed may have been replaced by its packed form.
        if matches!(found, Err(Error::Io { .. })) {
            self.leave_segment();
        }
        found
    }

    fn find_frame(&mut self, since_ms: i64) -> Result<bool> {
        let mut has_looked_again = false;
        while !self.current_has_offset() {
            self.current = None;
            if !self.horizon.reaches(self.offset, &self.folder, self.log)? {
                return Ok(false);
            }
            if self.scanner.is_none() {
                self.enter_segment()?;
            } else if self.step(since_ms)? {
                has_looked_again = false;
            } else if !has_looked_again {
                // What was read ahead may have been written since, or the segment may have ended.
                has_looked_again = true;
                self.scanner.iter_mut().for_each(Scanner::forget);
            } else {
                has_looked_again = false;
                self.pass_end_or_damage()?;
            }
        }
        Ok(true)
    }

    fn enter_segment(&mut self) -> Result<()> {
        loop {
            let opened = self.segment_of_offset().map(|name| Scanner::open(&self.folder, self.log, name));
            let error = match opened.map(|scanner| self.approach(scanner?)) {
                Some(Ok(())) => return Ok(()),
                Some(Err(error)) if !error.is_not_found() => return Err(error),
                Some(Err(error)) => error,
                None => {
                    let oldest = self.segments.first().map_or(self.offset, |segment| segment.first_offset);
                    Error::Expired { wanted: self.offset, oldest }
                }
            };
            // Segments are packed and removed under us. Only an unchanged listing confirms the error.
            let listed = self.folder.segments()?;
            if listed == self.segments {
                return Err(error);
            }
            self.segments = listed;
        }
    }

    /// Takes the scanner, and brings it near the offset without reading the frames on the way.
    fn approach(&mut self, mut scanner: Scanner) -> Result<()> {
        if let Horizon::Inside(commit) = &self.horizon {
            scanner.use_cache(Arc::clone(commit));
        }
        self.scanned_to = scanner.name.first_offset;
        if self.offset > self.scanned_to
            && let Some(header) = scanner.leap(u64::MAX, |label| label.first_offset <= self.offset)?
        {
            self.scanned_to = header.label.first_offset;
        }
        self.scanner = Some(scanner);
        Ok(())
    }

    /// Takes in the next frame. `false` if there is no whole frame that continues the offsets.
    fn step(&mut self, since_ms: i64) -> Result<bool> {
        let scanner = self.scanner.as_mut().expect("a segment was entered");
        let (label, place) = match self.unpacked.next() {
            Some((label, bytes)) => (label, Place::Unpacked(bytes)),
            None => match scanner.header()? {
                Some(header) => (header.label, Place::Scanner(scanner.position, header)),
                None => return Ok(false),
            },
        };
        if label.first_offset > self.offset {
            return Ok(false);
        }
        if label.time_ms < since_ms {
            self.offset = self.offset.max(label.offsets().end);
        }
        let is_wanted = label.offsets().contains(&self.offset);
        if is_wanted {
            if let Place::Scanner(_, header) = &place
                && !scanner.verify(header)?
            {
                return Ok(false);
            }
            let decoded = match (&place, label.kind) {
                (Place::Scanner(position, header), Kind::Packed) => {
                    self.unpacked.load(label, scanner.payload(*position, header))
                }
                _ => self.index.build(place.payload(scanner, &self.unpacked), label.count as usize),
            };
            if decoded.is_none() {
                return Ok(false);
            }
        }
        if let Place::Scanner(_, header) = &place {
            scanner.position += header.frame_bytes();
        }
        if !is_wanted || label.kind != Kind::Packed {
            self.scanned_to = label.offsets().end;
            self.current = is_wanted.then_some((label, place));
        }
        Ok(true)
    }

    /// The offset is synced, and its frame is not where the scanner stands.
    fn pass_end_or_damage(&mut self) -> Result<()> {
        self.unpacked.clear();
        self.segments = self.folder.segments()?;
        let holder = self.segment_of_offset();
        let Some(scanner) = self.scanner.as_mut().filter(|scanner| Some(scanner.name) == holder) else {
            self.leave_segment();
            return Ok(());
        };

        let start = scanner.position;
        let next = match scanner.header()? {
            Some(header) if header.label.first_offset > self.offset => Some(header),
            _ => scanner.resync()?,
        };
        let successor = self.segments.iter().find(|segment| segment.sequence > scanner.name.sequence);
        let segment_end = successor.map_or(self.horizon.end_offset(), |segment| segment.first_offset);
        let lost_to = next.map_or(segment_end, |header| header.label.first_offset.min(segment_end));
        if lost_to <= self.offset {
            return Ok(());
        }
        let damage = Damage {
            path: scanner.path.clone(),
            bytes: start..scanner.position,
            offsets: self.offset..lost_to,
        };
        (self.offset, self.scanned_to) = (lost_to, lost_to);
        if next.is_none() {
            self.leave_segment();
        }
        Err(Error::Damaged(damage))
    }
}
