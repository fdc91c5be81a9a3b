//! Reads past bad sectors.
//!
//! A read error may pass, and so may a whole disk's outage, which must cost no events. So a block is
//! given up only when it fails for seconds on end while other blocks of the log can be read. It then
//! reads as filler that no checksum accepts, and is damage like any other.

use std::io;
use std::path::Path;
use std::time::Duration;

use flumen_host::thread;

use crate::disk::{self, AlignedBuf, BLOCK_BYTES, File};
use crate::error::During;
use crate::folder::Folder;
use crate::{Result, lock};

/// Before each further attempt at a block.
const PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(100), Duration::from_secs(1), Duration::from_secs(4)];

/// Not zeros, which pass for the unused end of a segment.
const FILLER: u8 = 0xFF;

const BLOCK: u64 = BLOCK_BYTES as u64;

/// Fills `blocks` from a block boundary on, and cuts it where the file ends.
pub(crate) fn read(
    folder: &Folder,
    file: &mut Box<dyn File>,
    path: &Path,
    blocks: &mut AlignedBuf,
    position: u64,
) -> Result<()> {
    let read = file.read_at(blocks, position).or_else(|_| read_singly(folder, file, path, blocks, position));
    blocks.resize(*read.as_ref().unwrap_or(&0));
    read.map(drop).during("read", path)
}

fn read_singly(
    folder: &Folder,
    file: &mut Box<dyn File>,
    path: &Path,
    blocks: &mut [u8],
    position: u64,
) -> io::Result<usize> {
    let mut filled = 0;
    for block in blocks.chunks_mut(BLOCK_BYTES) {
        let read = read_block(folder, file, path, block, position + filled as u64)?;
        filled += read;
        if read < BLOCK_BYTES {
            break;
        }
    }
    Ok(filled)
}

fn read_block(
    folder: &Folder,
    file: &mut Box<dyn File>,
    path: &Path,
    block: &mut [u8],
    at: u64,
) -> io::Result<usize> {
    // Bad blocks come in runs, and only the first of a run is waited for.
    let is_known = |at: u64| lock(&folder.bad_blocks).contains(&(path.to_owned(), at));
    let (was_known, follows_bad) = (is_known(at), at.checked_sub(BLOCK).is_some_and(is_known));
    let mut outcome = file.read_at(block, at);
    let is_bad_block = |outcome: &io::Result<usize>| {
        outcome.as_ref().is_err_and(disk::may_be_bad_sector) && can_read_elsewhere(folder, path, at)
    };
    let mut is_alone = true;
    for pause in PAUSES {
        if outcome.is_ok() {
            break;
        }
        is_alone &= is_bad_block(&outcome);
        if is_alone && !was_known && !follows_bad {
            thread::sleep(pause);
        }
        // It may be the handle that has gone bad, as on NFS.
        *file = folder.disk.open(path)?;
        outcome = file.read_at(block, at);
    }
    match outcome {
        Err(ref error) if is_alone && is_bad_block(&outcome) => {
            let len = folder.disk.stat(path)?.len.saturating_sub(at).min(BLOCK);
            if lock(&folder.bad_blocks).insert((path.to_owned(), at)) && !follows_bad {
                tracing::error!("{} cannot be read at byte {at}, unlike the rest: {error}", path.display());
            }
            block.fill(FILLER);
            Ok(len as usize)
        }
        outcome => outcome,
    }
}

/// Asks the device for another block, which direct I/O does not take from a cache. Zeros may come
/// from no device.
fn can_read_elsewhere(folder: &Folder, failing: &Path, at: u64) -> bool {
    let segments = folder.segments().unwrap_or_default();
    let paths = segments.iter().rev().take(4).map(|name| folder.path(name));
    let mut places = paths.flat_map(|path| [(path.clone(), 0), (path, BLOCK)]);
    let mut block = AlignedBuf::default();
    block.resize(BLOCK_BYTES);
    places.any(|(path, position)| {
        let mut read = || folder.disk.open(&path)?.read_at(&mut block, position);
        (&*path, position) != (failing, at)
            && read().is_ok_and(|read| block[..read].iter().any(|byte| *byte != 0))
    })
}
