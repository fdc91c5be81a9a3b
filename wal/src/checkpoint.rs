//! The checkpoint file: outside evidence of how far the log was synced.
//!
//! The state itself is checkpointed at the head of every segment, so start-up needs no other file.
//! This one adds what segments cannot say of themselves: that the last group was synced, which
//! makes damage there rot and not a torn write, and that a newest segment once existed. Any copy
//! of it, or none, is safe.

use std::path::Path;

use crate::disk::{self, Access};
use crate::error::During;
use crate::folder::Folder;
use crate::segment::{self, LogId};
use crate::{Damage, Result};

const FILE_NAME: &str = "checkpoint";
const MAGIC: &[u8; 8] = b"FLUMENCP";

/// The end of the synced part of a log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub sequence: u64,
    pub position: u64,
    pub end_offset: u64,
}

impl Mark {
    /// What a checkpoint proves about `log`: nothing, if it is absent or another log's.
    pub(crate) fn proven_by(checkpoint: Option<(LogId, Self)>, log: LogId) -> Self {
        checkpoint.filter(|(of, _)| *of == log).map(|(_, mark)| mark).unwrap_or_default()
    }
}

pub(crate) fn write(folder: &Folder, log: LogId, mark: Mark) -> Result<()> {
    let path = folder.path(FILE_NAME);
    let bytes = segment::encode_block(MAGIC, log, [mark.sequence, mark.position, mark.end_offset, 0]);
    disk::replace_file(&*folder.disk, &path, &bytes, Access::Owner, "checkpoint").during("write", &path)?;
    folder.sync("checkpoint-name")
}

/// `None` if it is missing, unreadable or damaged.
pub(crate) fn read(folder: &Folder) -> Result<Option<(LogId, Mark)>> {
    let path = folder.path(FILE_NAME);
    decode(&folder.read_head(&path).unwrap_or_default(), &path)
}

fn decode(bytes: &[u8], path: &Path) -> Result<Option<(LogId, Mark)>> {
    Ok(segment::decode_block(MAGIC, bytes, path)?
        .filter(|(_, words)| words.iter().all(|word| *word <= segment::MAX_NUMBER / 2))
        .map(|(log, [sequence, position, end_offset, _])| (log, Mark { sequence, position, end_offset })))
}

/// What is wrong with it, if it is there and cannot be used.
pub(crate) fn damage(folder: &Folder) -> Result<Option<Damage>> {
    let path = folder.path(FILE_NAME);
    let is_damaged = match folder.read_head(&path) {
        Err(error) if error.is_not_found() => false,
        head => decode(&head?, &path)?.is_none(),
    };
    Ok(is_damaged.then_some(Damage { path, bytes: 0..segment::HEADER_BYTES as u64, offsets: 0..0 }))
}
