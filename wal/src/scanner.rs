//! Reads the frames of one segment file, and finds the next frame after damage.

use std::path::PathBuf;
use std::sync::Arc;

use memchr::memmem;

use crate::commit::Commit;
use crate::disk::{AlignedBuf, BLOCK_BYTES, File};
use crate::error::During;
use crate::folder::Folder;
use crate::frame::{self, Header, Label, Salt};
use crate::group::Group;
use crate::segment::{self, LogId, Name};
use crate::{Error, Result, lock, salvage};

/// Reads grow from the first size to the second while they are sequential.
const MIN_READ_BYTES: usize = 16 << 10;
const MAX_READ_BYTES: usize = 2 << 20;

/// Less than this is quicker read than searched.
const MIN_LEAP_BYTES: u64 = 512 << 10;

pub(crate) struct Scanner {
    pub name: Name,
    pub path: PathBuf,
    /// `None` if damaged.
    pub segment: Option<segment::Header>,
    /// Where the next frame should begin.
    pub position: u64,
    folder: Folder,
    file: Box<dyn File>,
    salt: Salt,
    /// The writer's cache, when the reader is in its process.
    cache: Option<Arc<Commit>>,
    /// The bytes in view are this group's, or else `buffer`'s.
    group: Option<Arc<Group>>,
    buffer: AlignedBuf,
    buffer_position: u64,
    read_bytes: usize,
}

impl Scanner {
    pub(crate) fn open(folder: &Folder, log: LogId, name: Name) -> Result<Self> {
        let path = folder.path(name);
        let mut scanner = Self {
            name,
            folder: folder.clone(),
            file: folder.disk.open(&path).during("open", &path)?,
            path,
            segment: None,
            position: segment::HEADER_BYTES as u64,
            salt: Salt::new(log, name.sequence),
            cache: None,
            group: None,
            buffer: AlignedBuf::default(),
            buffer_position: 0,
            read_bytes: MIN_READ_BYTES,
        };
        scanner.load(0, segment::HEADER_BYTES)?;
        let header = segment::Header::decode(scanner.view(0), &scanner.path)?;
        scanner.segment =
            header.filter(|header| header.log == log && header.name().packed() == name.packed());
        Ok(scanner)
    }

    /// Opens a segment that its writer may have packed since it was listed. `None` if it is gone.
    pub(crate) fn open_either(folder: &Folder, log: LogId, name: Name) -> Result<Option<Self>> {
        let mut opened = [name, name.packed()].into_iter().map(|name| Self::open(folder, log, name));
        opened.find(|scanner| !scanner.as_ref().is_err_and(Error::is_not_found)).transpose()
    }

    pub(crate) fn use_cache(&mut self, commit: Arc<Commit>) {
        self.cache = (!self.name.is_packed).then_some(commit);
    }

    /// The valid frame header at the current position, if there is one.
    pub(crate) fn header(&mut self) -> Result<Option<Header>> {
        self.load(self.position, frame::HEADER_BYTES)?;
        Ok(Header::decode(self.view(self.position), self.salt, self.position))
    }

    /// Whether the frame at the current position is whole. If so, [`Self::payload`] has it.
    pub(crate) fn verify(&mut self, header: &Header) -> Result<bool> {
        self.load(self.position, header.frame_bytes() as usize)?;
        let payload = self.view(self.position).get(frame::HEADER_BYTES..header.frame_bytes() as usize);
        Ok(payload.is_some_and(|payload| crc32fast::hash(payload) == header.payload_crc))
    }

    /// The header of the whole frame at the current position, if there is one.
    pub(crate) fn frame(&mut self) -> Result<Option<Header>> {
        Ok(match self.header()? {
            Some(header) if self.verify(&header)? => Some(header),
            _ => None,
        })
    }

    /// The payload of the frame that was verified last, which begins at `position`.
    pub(crate) fn payload(&self, position: u64, header: &Header) -> &[u8] {
        &self.view(position)[frame::HEADER_BYTES..header.frame_bytes() as usize]
    }

    /// Moves to the next valid header after the current position. If there is none, moves to just
    /// past the last byte that is not zero, if that is further on.
    pub(crate) fn resync(&mut self) -> Result<Option<Header>> {
        self.search(u64::MAX)
    }

    /// Moves most of the way to the last frame before position `end` that `is_early`, by bisection,
    /// and returns the header there if it has moved. No early frame may follow one that is not.
    pub(crate) fn leap(&mut self, end: u64, is_early: impl Fn(Label) -> bool) -> Result<Option<Header>> {
        let mut end = end.min(self.folder.disk.stat(&self.path).during("measure", &self.path)?.len);
        let (mut start, mut found) = (self.position, None);
        while end.saturating_sub(start) > MIN_LEAP_BYTES {
            let middle = start.midpoint(end);
            self.position = middle;
            self.forget();
            match self.search(end)?.filter(|header| self.position < end && is_early(header.label)) {
                Some(header) => (start, found) = (self.position, Some(header)),
                None => end = middle,
            }
        }
        self.position = start;
        Ok(found)
    }

    /// As [`Self::resync`], but it need not look past `end`.
    fn search(&mut self, end: u64) -> Result<Option<Header>> {
        let (mut from, mut content_end) = (self.position, self.position);
        loop {
            self.load(from, MIN_READ_BYTES)?;
            let bytes = self.view(from);
            let mut candidates =
                memmem::find_iter(bytes, frame::MAGIC).map(|at| (from + at as u64, &bytes[at..]));
            let found = candidates.find_map(|(position, bytes)| {
                let header = Header::decode(bytes, self.salt, position)?;
                (position > self.position).then_some((position, header))
            });
            if let Some((position, header)) = found {
                self.position = position;
                return Ok(Some(header));
            }
            if let Some(last) = bytes.iter().rposition(|byte| *byte != 0) {
                content_end = from + last as u64 + 1;
            }
            if bytes.len() < MIN_READ_BYTES || from >= end {
                self.position = content_end;
                return Ok(None);
            }
            from += (bytes.len() - frame::HEADER_BYTES) as u64;
        }
    }

    /// Forgets the bytes in view, which may have been read before they were written.
    pub(crate) fn forget(&mut self) {
        self.group = None;
        self.buffer.resize(0);
        self.read_bytes = MIN_READ_BYTES;
    }

    /// Forgets the bytes in view, and frees their memory.
    pub(crate) fn shrink(&mut self) {
        self.forget();
        self.buffer = AlignedBuf::default();
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        self.file.sync("read-tail").during("sync", &self.path)
    }

    /// The bytes in view from `position` on.
    fn view(&self, position: u64) -> &[u8] {
        let (start, bytes) = match &self.group {
            Some(group) => (group.block_position, &group.bytes),
            None => (self.buffer_position, &self.buffer),
        };
        position.checked_sub(start).and_then(|skip| bytes.get(skip as usize..)).unwrap_or_default()
    }

    /// Brings `len` bytes at `position` into view, or as many as the file has.
    fn load(&mut self, position: u64, len: usize) -> Result<()> {
        if self.view(position).len() >= len {
            return Ok(());
        }
        self.group = self
            .cache
            .as_ref()
            .and_then(|commit| lock(&commit.synced).cache.get(self.name.sequence, position));
        if self.group.is_some() && self.view(position).len() >= len {
            return Ok(());
        }
        self.group = None;

        let start = position - position % BLOCK_BYTES as u64;
        let is_sequential =
            start <= self.buffer_position + self.buffer.len() as u64 && !self.buffer.is_empty();
        self.read_bytes =
            if is_sequential { (4 * self.read_bytes).min(MAX_READ_BYTES) } else { MIN_READ_BYTES };
        let wanted = ((position - start) as usize + len).max(self.read_bytes);
        self.buffer.resize(0);
        self.buffer.resize(wanted.next_multiple_of(BLOCK_BYTES));
        self.buffer_position = start;
        salvage::read(&self.folder, &mut self.file, &self.path, &mut self.buffer, start)
    }
}
