//! Walks a segment to its end, and tells a torn tail from rot.
//!
//! A bad frame alone says nothing, and neither does a valid frame after it, because unsynced
//! writes land in any order. What decides is evidence that the spot had been synced:
//!
//! | Evidence | Verdict |
//! |---|---|
//! | The segment is sealed, or the checkpoint lies past the spot | Rot |
//! | A later frame was written when the spot was already synced | Rot |
//! | It is the snapshot, which is synced before the segment is named | Rot |
//! | None | The end of the log. What follows is torn |

use std::path::Path;

use crate::frame::Label;
use crate::scanner::Scanner;
use crate::{Damage, Result, segment};

/// How a walk ended.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ending {
    /// The end of what is to be kept.
    pub position: u64,
    /// The bytes from `position` up to here are torn.
    pub torn_to: u64,
    /// The start of the last group: whether it reached the device, nothing says.
    pub unproven_from: u64,
    pub end_offset: u64,
    pub damage: Vec<Damage>,
}

impl Ending {
    /// Counts as lost the offsets that are known to have followed, up to `end_offset`.
    pub(crate) fn expect_offsets_to(&mut self, end_offset: u64, path: &Path) {
        if self.end_offset < end_offset {
            match self.damage.last_mut().filter(|last| last.path == path && last.bytes.end == self.position) {
                Some(last) => last.offsets.end = end_offset,
                None => {
                    self.damage.push(Damage::gap(path.into(), self.position, self.end_offset..end_offset))
                }
            }
            self.end_offset = end_offset;
        }
    }
}

/// Visits each whole frame from the scanner's position, where offset `first_offset` begins. The
/// bytes before `synced_to` are known to have been synced. `visit` says whether the payload
/// is well formed.
pub(crate) fn walk(
    scanner: &mut Scanner,
    first_offset: u64,
    synced_to: u64,
    mut visit: impl FnMut(Label, &[u8]) -> Result<bool>,
) -> Result<Ending> {
    let mut ending = Ending { end_offset: first_offset, ..Ending::default() };
    let mut synced_to = synced_to.max(segment::HEADER_BYTES as u64 + 1);
    loop {
        let position = scanner.position;
        if let Some(header) = scanner.frame()? {
            ending.position = position;
            ending.expect_offsets_to(header.label.first_offset, &scanner.path);
            scanner.position += header.frame_bytes();
            if !visit(header.label, scanner.payload(position, &header))? {
                let (bytes, offsets) = (position..scanner.position, header.label.offsets());
                ending.damage.push(Damage { path: scanner.path.clone(), bytes, offsets });
            }
            ending.end_offset = header.label.offsets().end;
            // Damage was synced, and must not be written over.
            let damage_end = ending.damage.last().map_or(0, |last| last.bytes.end);
            ending.unproven_from = position.saturating_sub(header.unsynced_bytes.into()).max(damage_end);
            continue;
        }
        if position >= synced_to {
            synced_to = find_evidence(scanner, position)?;
            if synced_to <= position {
                return Ok(Ending { position, torn_to: scanner.position, ..ending });
            }
            // A writer in another process may have been in the middle of this very frame.
            scanner.forget();
            scanner.position = position;
            continue;
        }

        let own_header = scanner.header()?;
        let next_header = scanner.resync()?;
        let lost_to = match (next_header, own_header) {
            (Some(next), _) => next.label.first_offset,
            (None, Some(own)) => own.label.offsets().end,
            (None, None) => ending.end_offset,
        };
        if scanner.position > position {
            let offsets = ending.end_offset..lost_to.max(ending.end_offset);
            ending.end_offset = offsets.end;
            ending.damage.push(Damage {
                path: scanner.path.clone(),
                bytes: position..scanner.position,
                offsets,
            });
        }
        if next_header.is_none() {
            let end = scanner.position;
            return Ok(Ending { position: end, torn_to: end, unproven_from: end, ..ending });
        }
    }
}

/// Looks for a frame that was written after `spot` was synced, and returns how far it says the
/// segment was synced. Without one it returns 0, with the scanner past the last byte of content.
fn find_evidence(scanner: &mut Scanner, spot: u64) -> Result<u64> {
    while let Some(header) = scanner.resync()? {
        let synced_to = scanner.position.saturating_sub(header.unsynced_bytes.into());
        if synced_to > spot {
            return Ok(synced_to);
        }
    }
    Ok(0)
}
