//! How far a reader may go: to the end of what is synced.

use std::sync::Arc;

use crate::commit::Commit;
use crate::folder::Folder;
use crate::scanner::Scanner;
use crate::segment::{LogId, Name};
use crate::walk::walk;
use crate::{Result, checkpoint, lock};

pub(crate) enum Horizon {
    /// In the writer's process, which says what it has synced.
    Inside(Arc<Commit>),
    /// In another process, or with no writer. The reader finds the whole frames as recovery would,
    /// and syncs them itself. Recovery never cuts such a frame, so what is served stays served.
    Outside { newest: Option<Box<Scanner>>, end_offset: u64 },
}

impl Horizon {
    pub(crate) fn outside() -> Self {
        Self::Outside { newest: None, end_offset: 0 }
    }

    pub(crate) fn end_offset(&self) -> u64 {
        match self {
            Self::Inside(commit) => lock(&commit.synced).mark.end_offset,
            Self::Outside { end_offset, .. } => *end_offset,
        }
    }

    pub(crate) fn is_sealed(&self, segment: Name) -> bool {
        match self {
            Self::Inside(commit) => lock(&commit.synced).mark.sequence > segment.sequence,
            Self::Outside { newest, .. } => newest.as_ref().is_some_and(|newest| newest.name > segment),
        }
    }

    /// Whether the event at `offset` is synced.
    pub(crate) fn reaches(&mut self, offset: u64, folder: &Folder, log: LogId) -> Result<bool> {
        if let Self::Outside { newest, end_offset } = self
            && offset >= *end_offset
        {
            // The newest segment may have been sealed and packed since it was listed.
            *end_offset = match look(newest, *end_offset, offset, folder, log) {
                Err(error) if error.is_not_found() => look(newest, *end_offset, offset, folder, log),
                looked => looked,
            }?;
        }
        Ok(offset < self.end_offset())
    }
}

/// Returns an offset before which all is synced: one past `wanted`, or else the end of the log.
fn look(
    newest: &mut Option<Box<Scanner>>,
    known_end: u64,
    wanted: u64,
    folder: &Folder,
    log: LogId,
) -> Result<u64> {
    let mark = checkpoint::Mark::proven_by(checkpoint::read(folder)?, log);
    let Some(&name) = folder.segments()?.last() else { return Ok(known_end) };
    let known_end = known_end.max(mark.end_offset).max(name.first_offset);
    if wanted < known_end {
        return Ok(known_end);
    }
    let mut scanner = match newest.take() {
        Some(scanner) if scanner.name == name => scanner,
        _ => {
            folder.sync("read-name")?;
            Box::new(open_near_end(folder, log, name)?)
        }
    };
    let synced_to = if mark.sequence == name.sequence { mark.position } else { 0 };
    let ending = walk(&mut scanner, known_end, synced_to, |_, _| Ok(true))?;
    if ending.end_offset > known_end {
        scanner.sync()?;
    }
    scanner.position = ending.position;
    scanner.shrink();
    *newest = Some(scanner);
    Ok(ending.end_offset.max(known_end))
}

/// A scanner at a late frame that a still later one proves to have been synced, or else at the start.
fn open_near_end(folder: &Folder, log: LogId, name: Name) -> Result<Scanner> {
    let mut scanner = Scanner::open(folder, log, name)?;
    let start = scanner.position;
    if let Some(late) = scanner.leap(u64::MAX, |_| true)? {
        let synced_to =
            std::mem::replace(&mut scanner.position, start).saturating_sub(late.unsynced_bytes.into());
        scanner.leap(synced_to, |_| true)?;
    }
    Ok(scanner)
}
