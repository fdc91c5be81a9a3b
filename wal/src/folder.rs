//! A log's folder on its disk.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{self, Access, AlignedBuf, BLOCK_BYTES, Disk, File, Purpose, Space};
use crate::error::During;
use crate::segment::{self, LogId, Name};
use crate::sync::Mutex;
use crate::{Error, Result, checkpoint, reserve, retention, salvage, writer};

/// Holds copies of torn and damaged bytes. Nothing here is ever deleted.
const SET_ASIDE_DIR: &str = "damaged";

#[derive(Debug, Clone)]
pub(crate) struct Folder {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    /// The blocks that have been given up as unreadable, by file and position.
    pub bad_blocks: Arc<Mutex<BTreeSet<(PathBuf, u64)>>>,
}

impl Folder {
    pub(crate) fn new(disk: Arc<dyn Disk>, dir: &Path) -> Self {
        Self { disk, dir: dir.to_owned(), bad_blocks: Arc::default() }
    }

    /// Makes the caller the only writer, for as long as it keeps the result.
    pub(crate) fn lock(&self) -> Result<Box<dyn Any + Send + Sync>> {
        self.disk.lock(&self.dir).during("lock", &self.dir)?.ok_or_else(|| Error::Locked(self.dir.clone()))
    }

    pub(crate) fn path(&self, name: impl Display) -> PathBuf {
        self.dir.join(name.to_string())
    }

    pub(crate) fn sync(&self, purpose: Purpose) -> Result<()> {
        self.disk.sync_dir(&self.dir, purpose).during("sync", &self.dir)
    }

    pub(crate) fn space(&self) -> Result<Space> {
        self.disk.space(&self.dir).during("measure", &self.dir)
    }

    pub(crate) fn remove(&self, name: impl Display) -> Result<()> {
        let path = self.path(name);
        disk::ignore_missing(self.disk.remove(&path)).during("remove", &path)
    }

    /// Creates a file that is to be renamed once it is synced, in place of any earlier attempt.
    pub(crate) fn create_draft(&self, name: &str) -> Result<Box<dyn File>> {
        self.remove(name)?;
        let path = self.path(name);
        self.disk.create(&path, Access::Owner).during("create", &path)
    }

    /// Gives a synced draft its name, durably.
    pub(crate) fn publish_draft(&self, draft: &str, name: Name, purpose: Purpose) -> Result<()> {
        let path = self.path(draft);
        self.disk.replace(&path, &self.path(name)).during("rename", &path)?;
        self.sync(purpose)
    }

    /// The segments, oldest first. A crash while packing leaves both forms; this lists the packed one.
    pub(crate) fn segments(&self) -> Result<Vec<Name>> {
        let mut names = self.segment_files()?;
        names.dedup_by(|later, kept| {
            let is_twin = later.sequence == kept.sequence;
            if is_twin {
                *kept = *later;
            }
            is_twin
        });
        Ok(names)
    }

    pub(crate) fn segment_files(&self) -> Result<Vec<Name>> {
        let mut names = self.list_segments()?;
        // A long listing is not atomic, and can miss both names of a segment that is being packed.
        // The packed one is there by now. A gap that stays is taken for loss.
        if names.iter().zip(names.iter().skip(1)).any(|(name, next)| next.sequence - name.sequence > 1) {
            names.extend(self.list_segments()?);
        }
        Ok(names.into_iter().collect())
    }

    fn list_segments(&self) -> Result<BTreeSet<Name>> {
        let files = self.disk.list(&self.dir).during("list", &self.dir)?;
        Ok(files.iter().filter_map(|file| Name::parse(file.to_str()?)).collect())
    }

    /// As many of these bytes as the file has.
    pub(crate) fn read(&self, path: &Path, bytes: Range<u64>) -> Result<Vec<u8>> {
        let (skip, len) = (bytes.start as usize % BLOCK_BYTES, (bytes.end - bytes.start) as usize);
        let (mut file, mut blocks) = (self.disk.open(path).during("open", path)?, AlignedBuf::default());
        blocks.resize((skip + len).next_multiple_of(BLOCK_BYTES));
        salvage::read(self, &mut file, path, &mut blocks, bytes.start - skip as u64)?;
        Ok(blocks.get(skip..blocks.len().min(skip + len)).unwrap_or_default().to_vec())
    }

    pub(crate) fn read_head(&self, path: &Path) -> Result<Vec<u8>> {
        self.read(path, 0..segment::HEADER_BYTES as u64)
    }

    /// `None` if the header is damaged.
    pub(crate) fn segment_header(&self, name: Name) -> Result<Option<segment::Header>> {
        let path = self.path(name);
        segment::Header::decode(&self.read_head(&path)?, &path)
    }

    /// Which log this is, by the newest files that can say.
    pub(crate) fn identify(&self, segments: &[Name]) -> Result<LogId> {
        let newest = self.path(segments.last().ok_or_else(|| Error::NotALog(self.dir.clone()))?);
        let claim = |name: &Name| match self.segment_header(*name) {
            // Retention or packing may have taken it since it was listed.
            Err(error) if error.is_not_found() && segments.last() != Some(name) => None,
            header => header.transpose().map(|header| Ok((self.path(name), header?.log))),
        };
        let mut claims = segments.iter().rev().filter_map(claim);
        match (claims.next().transpose()?, claims.next().transpose()?) {
            (Some((later, log)), Some((earlier, other))) if log != other => Err(Error::Mixed(earlier, later)),
            (Some((_, log)), _) => Ok(log),
            (None, _) => match checkpoint::read(self)? {
                Some((log, _)) => Ok(log),
                None => segment::Header::decode_but_for_a_bit(self.read_head(&newest)?, &newest)
                    .map_or(Err(Error::Unusable(newest)), |header| Ok(header.log)),
            },
        }
    }

    /// Fails if a folder without segments holds anything that no log has left there.
    pub(crate) fn require_vacant(&self) -> Result<()> {
        let is_ours = |name: &str| {
            [SET_ASIDE_DIR, retention::HOLD_DIR, "lost+found", writer::DRAFT_NAME].contains(&name)
                || reserve::PIECES.contains(&name)
        };
        let mut names = self.disk.list(&self.dir).during("list", &self.dir)?;
        names.retain(|name| !name.to_str().is_some_and(is_ours));
        names.into_iter().min().map_or(Ok(()), |name| Err(Error::InTheWay(self.dir.join(name))))
    }

    /// Gives a file a second, durable name among the damaged ones, which keeps even what cannot be read.
    pub(crate) fn keep_whole(&self, file: &Path) -> Result<PathBuf> {
        let (dir, name) = (self.path(SET_ASIDE_DIR), file.file_name().unwrap_or_default().display());
        let kept = dir.join(format!("{name}.whole.{:08x}", flumen_host::random() as u32));
        (self.disk.ensure_in_parent(&dir, Access::Owner))
            .and_then(|()| self.disk.link(file, &kept))
            .and_then(|()| self.disk.sync_dir(&dir, "kept-name"))
            .during("create", &kept)?;
        Ok(kept)
    }

    /// Keeps a durable copy of part of a segment, and returns its path.
    pub(crate) fn set_aside(&self, segment: &Path, bytes: Range<u64>) -> Result<PathBuf> {
        let content = self.read(segment, bytes.clone())?;
        let dir = self.path(SET_ASIDE_DIR);
        let name = segment.file_name().unwrap_or_default().display();
        // With the checksum in its name, a copy replaces no other but its like.
        let copy =
            dir.join(format!("{name}.{}-{}.{:08x}", bytes.start, bytes.end, crc32fast::hash(&content)));
        (self.disk.ensure_in_parent(&dir, Access::Owner))
            .and_then(|()| disk::replace_file(&*self.disk, &copy, &content, Access::Owner, "kept-copy"))
            .and_then(|()| self.disk.sync_dir(&dir, "kept-name"))
            .during("write", &copy)?;
        Ok(copy)
    }
}
