//! Writes groups to the active segment and syncs them.
//!
//! Invariants:
//! - A group is synced before the next is written, so only the last group can be torn.
//! - A segment gets its name after its first group is synced, so a named segment always has a
//!   header and a snapshot, and the segment before it is sealed.

use std::path::PathBuf;

use crate::disk::{AlignedBuf, BLOCK_BYTES, File, Purpose};
use crate::error::During;
use crate::folder::Folder;
use crate::group::Group;
use crate::{Result, reserve};

pub(crate) const DRAFT_NAME: &str = "segment.tmp";

/// Syncing blocks that were written before updates no metadata, which about halves the time of a
/// small sync. So ahead of awaited groups below this size the file is filled with zeros. Others
/// would lose more by writing everything twice.
const SMALL_GROUP_BYTES: u64 = 256 << 10;
const MAX_FILL_BYTES: u64 = 2 << 20;

pub(crate) struct Writer {
    folder: Folder,
    active: Option<Active>,
    zeros: AlignedBuf,
}

struct Active {
    file: Box<dyn File>,
    path: PathBuf,
    /// The end of the last block that holds frames.
    used_bytes: u64,
    /// The end of the zeros after that.
    filled_bytes: u64,
}

impl Active {
    fn write(&mut self, group: &mut Group) -> Result<()> {
        let blocks = group.bytes.padded();
        self.used_bytes = group.block_position + blocks.len() as u64;
        self.file.write_at(blocks, group.block_position).during("write", &self.path)
    }

    /// Only an optimisation, so it neither fails the group nor keeps the last of a full disk.
    fn fill(&mut self, zeros: &[u8]) {
        if self.file.write_at(zeros, self.used_bytes).is_ok() {
            self.filled_bytes = self.used_bytes + zeros.len() as u64;
        } else {
            let _ = self.file.truncate(self.used_bytes);
        }
    }

    fn sync(&mut self, purpose: Purpose) -> Result<()> {
        self.file.sync(purpose).during("sync", &self.path)
    }
}

impl Writer {
    pub(crate) fn new(folder: Folder) -> Self {
        Self { folder, active: None, zeros: AlignedBuf::default() }
    }

    /// `is_awaited` says whether a caller is waiting for this very sync.
    pub(crate) fn commit(&mut self, group: &mut Group, is_awaited: bool) -> Result<()> {
        if group.opens_segment() {
            return self.open_segment(group);
        }
        let active = self.active.as_mut().expect("the first group opens a segment");
        active.write(group)?;
        if is_awaited && group.own_bytes() < SMALL_GROUP_BYTES && active.used_bytes > active.filled_bytes {
            let fill = active.used_bytes.clamp(16 * BLOCK_BYTES as u64, MAX_FILL_BYTES);
            self.zeros.resize(fill as usize);
            active.fill(&self.zeros);
        }
        active.sync("group")
    }

    fn open_segment(&mut self, group: &mut Group) -> Result<()> {
        // Only an opening takes the reserve. Later segments may begin with events, which would use it up.
        let reserve = self.active.is_none().then(|| reserve::largest_piece(&self.folder)).flatten();
        self.seal();
        let (folder, name) = (&self.folder, group.segment.name());
        let mut begin = |file, filled_bytes| {
            let mut active = Active { file, path: folder.path(name), used_bytes: 0, filled_bytes };
            active.write(group)?;
            active.sync("segment-head").map(|()| active)
        };
        let active = match reserve {
            Some(piece) if folder.space()?.free_bytes < piece.bytes => {
                begin(piece.take(folder, DRAFT_NAME)?, piece.bytes)
            }
            // A quota does not show in the free space. Nothing relies on a draft, so it can be begun again.
            _ => match (folder.create_draft(DRAFT_NAME).and_then(|file| begin(file, 0)), reserve) {
                (Err(error), Some(piece)) if error.is_out_of_space() => {
                    begin(piece.take(folder, DRAFT_NAME)?, piece.bytes)
                }
                (begun, _) => begun,
            },
        }?;
        self.active = Some(active);
        folder.publish_draft(DRAFT_NAME, name, "segment-name")
    }

    /// Gives back the zeros. Readers accept them, so this needs no sync and may fail.
    pub(crate) fn seal(&mut self) {
        if let Some(mut active) = self.active.take().filter(|active| active.filled_bytes > active.used_bytes)
        {
            let _ = active.file.truncate(active.used_bytes);
        }
    }
}
