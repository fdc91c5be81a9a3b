//! The reserve: a file of allocated zeros that becomes a segment when the disk is full.
//!
//! Delivery has to be recorded before it frees anything. Deleting a file to make room for that would
//! hand the room to whoever is filling the disk, so the reserve is overwritten in place. Events are
//! taken only while it stands, which leaves all of it to delivery.

use crate::Result;
use crate::disk::File;
use crate::error::During;
use crate::folder::Folder;

const NAME: &str = "reserve";
const DRAFT_NAME: &str = "reserve.tmp";

/// Its size, or 0.
pub(crate) fn bytes(folder: &Folder) -> u64 {
    folder.disk.stat(&folder.path(NAME)).map_or(0, |stat| stat.len)
}

/// Needs no sync: a reserve that a power cut takes away leaves its space behind.
pub(crate) fn create(folder: &Folder, bytes: u64) -> Result<()> {
    let draft = folder.path(DRAFT_NAME);
    let allocated = folder.create_draft(DRAFT_NAME)?.allocate(bytes);
    let created = allocated.and_then(|()| folder.disk.replace(&draft, &folder.path(NAME)));
    created.during("allocate", &draft).or_else(|error| folder.remove(DRAFT_NAME).and(Err(error)))
}

/// Turns the reserve into `draft`, and opens that.
pub(crate) fn take(folder: &Folder, draft: &str) -> Result<Box<dyn File>> {
    let (reserve, draft) = (folder.path(NAME), folder.path(draft));
    folder.disk.replace(&reserve, &draft).during("rename", &reserve)?;
    // Or a power cut could leave a reserve with frames in it, which a later segment of the same
    // sequence would take for its own.
    folder.sync("reserve-taken")?;
    folder.disk.edit(&draft).during("open", &draft)
}
