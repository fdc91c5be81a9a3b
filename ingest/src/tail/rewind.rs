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
use super::file::Record;
use super::mark::{Mark, WINDOW_BYTES};
use super::names::originals_of;
use super::reading::Fault;
use super::table::Number;
use crate::{Outlet, lines};

/// Linux writes a page back within about 30 seconds. The rest of the log is read only if this fails.
const LIKELY_LOSS_MS: i64 = 600_000;

impl Tailer {
    /// For an open file that nothing was taken from. It may be such a file under a new device number,
    /// or the copy that a rotation has made of one since, and is then its heir. Returns `false` if
    /// that cannot be told yet.
    pub(super) fn rewind_forebear(&mut self, number: Number, outlet: &mut Outlet) -> Result<bool, Fault> {
        let stranger = &self.table[number];
        let namesakes =
            originals_of(stranger.record.path()).flat_map(|origin| self.table.with_origin(&origin));
        for other in namesakes.collect::<Vec<_>>() {
            let (stranger, file) = (&self.table[number], &self.table[other]);
            if file.record.id == stranger.record.id
                || !self.may_have_lost_end(&file.record, stranger.opened())?
            {
                continue;
            }
            if file.gone.is_some() {
                self.rewind(other, number, outlet)?;
            } else if file.is_unreadable || self.table.dirty.contains(&other) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn may_have_lost_end(&self, record: &Record, file: &dyn Followed) -> io::Result<bool> {
        Ok(record.boot != self.table.disk.boot_id()
            && !record.is_ignored
            && record.mark.shares_full_head_with(file)?
            && !record.mark.holds_for(file)?)
    }

    /// Takes the mark of `number` back to what the open file `witness` still has, if a power cut
    /// explains the difference. Returns whether it did.
    pub(super) fn rewind(
        &mut self,
        number: Number,
        witness: Number,
        outlet: &mut Outlet,
    ) -> Result<bool, Fault> {
        let (key, record, handle) =
            (self.table.key(number), &self.table[number].record, self.table[witness].opened());
        if !self.may_have_lost_end(record, handle)? {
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
