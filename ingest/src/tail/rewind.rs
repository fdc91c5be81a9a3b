//! Goes on in a file that has lost its end in a power cut.
//!
//! Programs seldom sync their logs, so the log here can hold lines that their file no longer has,
//! and new lines may stand in their place. That looks like a truncation, after which the whole file
//! would be shipped again. But the log knows what was taken, and where: the file goes on after the
//! last line that both still have.

use std::io;

use flumen_component::Printable;
use flumen_host::disk::Followed;
use flumen_wal::Events;

use super::Tailer;
use super::file::{FileId, Record};
use super::mark::{Mark, WINDOW_BYTES};
use super::reading::Fault;
use super::table::Number;
use crate::{Outlet, lines};

/// Linux writes a page back within about 30 seconds. The rest of the log is read only if this fails.
const LIKELY_LOSS_MS: i64 = 600_000;

impl Tailer {
    /// A disk can get another number at each boot. An inode that was born in the same instant, and
    /// has the same path, is the same file.
    pub(super) fn renumber_devices(&mut self) {
        let (disk, mut renumbered) = (&self.table.disk, Vec::new());
        for (number, file) in self.table.iter().filter(|(_, file)| file.record.boot != disk.boot_id()) {
            let (known, Ok(stat)) = (file.record.id, disk.stat(file.record.path())) else { continue };
            let id = FileId::of(&stat);
            if id.born.is_some() && id.device != known.device && id == (FileId { device: id.device, ..known })
            {
                renumbered.push((number, id));
            }
        }
        renumbered.into_iter().for_each(|(number, id)| self.table.edit(number, |record| record.id = id));
    }

    /// For an open file whose mark does not hold. Returns whether that was a power cut's doing.
    pub(super) fn rewind(&mut self, number: Number, outlet: &mut Outlet) -> Result<bool, Fault> {
        let (key, file) = (self.table.key(number), &self.table[number]);
        let (record, handle) = (&file.record, file.opened());
        if record.boot == self.table.disk.boot_id() || !record.mark.shares_full_head_with(handle)? {
            return Ok(false);
        }
        let mut common = None;
        for since_ms in [record.modified_ns / 1_000_000 - LIKELY_LOSS_MS, i64::MIN] {
            if common.is_none() {
                outlet.replay(&key, since_ms, |sent: Record, events| {
                    common = extend(common, sent.mark, events, handle)?;
                    Ok::<_, Fault>(())
                })?;
            }
        }
        let enough = record.mark.start + WINDOW_BYTES as u64..record.mark.position;
        let Some(position) = common.filter(|position| enough.contains(position)) else { return Ok(false) };
        let rewound = Record { mark: Mark::at(handle, position)?, ..record.clone() };
        outlet.rewind(&key, &rewound)?;
        tracing::warn!(
            "{}",
            Printable(format_args!(
                "{} has lost {} bytes that were read before the machine restarted; it goes on at byte {position}",
                record.path().display(),
                record.mark.position - position
            ))
        );
        self.table[number].behind.take_if(|behind| behind.position >= position);
        self.table.advance(number, rewound);
        self.table[number].searched_to = 0;
        Ok(true)
    }
}

/// How far the file is known to be in the log, given one more batch that was sent up to `mark`.
fn extend(
    common: Option<u64>,
    mark: Mark,
    events: Events<'_>,
    file: &dyn Followed,
) -> io::Result<Option<u64>> {
    if mark.holds_for(file)? {
        return Ok(Some(mark.position));
    }
    // The batch's lines took this much with LF, and a byte more for each CRLF.
    let (least, most) = (events.text().len(), events.text().len() + events.iter().count());
    let start = common.unwrap_or(mark.position.saturating_sub(least as u64));
    if start + (most as u64) < mark.position {
        return Ok(common);
    }
    let mut text = vec![0; most];
    let read = file.read_at(&mut text, start)?;
    let text = &text[..memchr::memrchr(b'\n', &text[..read]).map_or(0, |line_feed| line_feed + 1)];
    let mut bodies = events.iter().map(|event| event.body());
    let differing = lines::split(text).find(|(_, line)| bodies.next() != Some(line));
    let same = differing.map_or(text.len(), |(at, _)| at) as u64;
    Ok(if same > 0 { Some(start + same) } else { common })
}
