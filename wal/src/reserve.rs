//! The reserve: files of allocated zeros that become segments when the disk is full.
//!
//! Delivery has to be recorded before it frees anything. Deleting a file to make room for that would
//! hand the room to whoever is filling the disk, so the reserve is overwritten in place. Events are
//! taken only while all of it stands, which leaves it to delivery.

use crate::disk::File;
use crate::error::During;
use crate::folder::Folder;
use crate::{Options, Result};

/// Each opening of the log on a full disk takes one.
pub(crate) const PIECES: [&str; 4] = ["reserve-1", "reserve-2", "reserve-3", "reserve-4"];

pub(crate) struct Piece {
    name: &'static str,
    pub bytes: u64,
}

fn measure(folder: &Folder, name: &'static str) -> Piece {
    Piece { name, bytes: folder.disk.stat(&folder.path(name)).map_or(0, |stat| stat.len) }
}

pub(crate) fn largest_piece(folder: &Folder) -> Option<Piece> {
    PIECES
        .into_iter()
        .map(|name| measure(folder, name))
        .max_by_key(|piece| piece.bytes)
        .filter(|piece| piece.bytes > 0)
}

/// Makes the pieces that are missing or too small for a segment's head of `head_bytes`. Returns
/// `false` if there is no space for that.
///
/// It needs no sync: a piece that a power cut takes away leaves its space behind.
pub(crate) fn provide(folder: &Folder, head_bytes: u64, options: &Options) -> Result<bool> {
    let room = options.reserve_bytes(folder.space()?) / PIECES.len() as u64;
    for name in PIECES.into_iter().filter(|name| measure(folder, name).bytes < head_bytes + room / 2) {
        // It must not take the very space that the active segment is about to need.
        if folder.space()?.free_bytes < 2 * (head_bytes + room) {
            return Ok(false);
        }
        let allocate =
            |mut file: Box<dyn File>| file.allocate(head_bytes + room).during("allocate", &folder.path(name));
        if let Err(error) = folder.create_draft(name).and_then(allocate) {
            // Any other failure, such as a limit on the size of files, is no reason to refuse events.
            return folder.remove(name).map(|()| !error.is_out_of_space());
        }
    }
    Ok(true)
}

impl Piece {
    /// Turns it into `draft`, and opens that.
    pub(crate) fn take(&self, folder: &Folder, draft: &str) -> Result<Box<dyn File>> {
        let (piece, draft) = (folder.path(self.name), folder.path(draft));
        folder.disk.replace(&piece, &draft).during("rename", &piece)?;
        // Or a power cut could leave a piece with frames in it, which a later segment of the same
        // sequence would take for its own.
        folder.sync("reserve-taken")?;
        folder.disk.edit(&draft).during("open", &draft)
    }
}
