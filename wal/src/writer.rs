//! Writes groups to the active segment and syncs them.
//!
//! Invariants:
//! - A group is synced before the next is written, so only the last group can be torn.
//! - A segment gets its name after its first group is synced, so a named segment always has a
//!   header and a snapshot, and the segment before it is sealed.

use std::path::PathBuf;

use crate::Result;
use crate::disk::{AlignedBuf, BLOCK_BYTES, File};
use crate::error::During;
use crate::folder::Folder;
use crate::group::Group;

const DRAFT_NAME: &str = "segment.tmp";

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

impl Writer {
    pub(crate) fn new(folder: Folder) -> Self {
        Self { folder, active: None, zeros: AlignedBuf::default() }
    }

    /// `is_awaited` says whether a caller is waiting for this very sync.
    pub(crate) fn commit(&mut self, group: &mut Group, is_awaited: bool) -> Result<()> {
        if group.opens_segment() {
            self.seal();
            let (file, path) =
                (self.folder.create_draft(DRAFT_NAME)?, self.folder.path(group.segment.name()));
            self.active = Some(Active { file, path, used_bytes: 0, filled_bytes: 0 });
        }
        let Active { file, path, used_bytes, filled_bytes } =
            self.active.as_mut().expect("the first group opens a segment");

        let blocks = group.bytes.padded();
        file.write_at(blocks, group.block_position).during("write", path)?;
        *used_bytes = group.block_position + blocks.len() as u64;

        let is_worth_filling = is_awaited && group.own_bytes() < SMALL_GROUP_BYTES && !group.opens_segment();
        if is_worth_filling && *used_bytes > *filled_bytes {
            let fill = (*used_bytes).clamp(16 * BLOCK_BYTES as u64, MAX_FILL_BYTES);
            self.zeros.resize(fill as usize);
            // Only an optimisation, so a full disk must not fail the group over it.
            if file.write_at(&self.zeros, *used_bytes).is_ok() {
                *filled_bytes = *used_bytes + fill;
            }
        }

        file.sync(if group.opens_segment() { "segment-head" } else { "group" }).during("sync", path)?;
        if group.opens_segment() {
            self.folder.publish_draft(DRAFT_NAME, group.segment.name(), "segment-name")?;
        }
        Ok(())
    }

    /// Gives back the zeros. Readers accept them, so this needs no sync and may fail.
    pub(crate) fn seal(&mut self) {
        if let Some(mut active) = self.active.take().filter(|active| active.filled_bytes > active.used_bytes)
        {
            let _ = active.file.truncate(active.used_bytes);
        }
    }
}
