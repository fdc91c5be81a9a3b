//! Goes on in a file that has lost its end in a power cut.
//!
//! Programs seldom sync their logs, so the log here can hold lines that their file no longer has,
//! and new lines may stand in their place. That looks like a truncation, after which the whole file
//! would be shipped again. But the log knows what was taken, and where: the file goes on after the
//! last line that both still have.

use std::io::{self, ErrorKind};

use flumen_component::Printable;
use flumen_host::disk::Followed;
use flumen_wal::Events;

use super::Tailer;
use super::file::Record;
use super::lineage::Verdict;
use super::names::originals_of;
use super::table::Number;
use crate::file::Fault;
use crate::file::mark::{Mark, WINDOW_BYTES};
use crate::{Outlet, lines};

/// Linux writes a page back within about 30 seconds. A file that lacks older lines was truncated.
const LONGEST_LOSS_NS: i64 = 600_000_000_000;

/// What a file and the log have in common.
#[derive(Default)]
struct Common {
    end: Option<u64>,
    /// When the first batch that the file no longer has in full was written.
    lost_since_ns: Option<i64>,
}

impl Tailer {
    /// Judges an open file that nothing was taken from. It may be a tracked one that has lost its
    /// end, perhaps under a new device number, or the copy that a rotation has since made of that.
    /// It is then the heir, unless a whole copy has come first. `None` if it is no such file.
    pub(super) fn judge_as_remnant(
        &mut self,
        number: Number,
        outlet: &mut Outlet,
    ) -> Result<Option<Verdict>, Fault> {
        let (stranger, boot) = (&self.table[number].record, self.table.disk.boot_id());
        let namesakes = originals_of(stranger.path()).flat_map(|origin| self.table.with_origin(&origin));
        for other in namesakes.filter(|other| self.table[*other].record.boot != boot).collect::<Vec<_>>() {
            let (stranger, file) = (&self.table[number], &self.table[other]);
            let (id, known, mark) = (stranger.record.id, file.record.id, file.record.mark);
            let is_same_file = id.lasting() == known.lasting();
            let may_be_copy = stranger.record.path != file.record.path
                && (file.record.is_overwritten || file.gone.is_none());
            if !(file.is_shipped()
                && (is_same_file || may_be_copy)
                && mark.shares_full_head_with(stranger.opened())?)
            {
                continue;
            }
            // Then a crash has come between the two steps below, or this is an heir like any other.
            let is_rewound = mark.holds_for(stranger.opened())?;
            if is_rewound && id != known {
                continue;
            }
            if file.gone.is_none() && (file.is_unreadable || self.table.dirty.contains(&other)) {
                return Ok(Some(Verdict::Wait));
            }
            if file.gone.is_some() && (is_rewound || self.rewind(other, number, outlet)?) {
                self.make_heir(number, other);
                return Ok(Some(Verdict::Done));
            }
        }
        Ok(None)
    }

    /// Takes the mark of `number` back to what the open file `remnant` still has, if a power cut
    /// explains the difference. Returns whether it did.
    fn rewind(&mut self, number: Number, remnant: Number, outlet: &mut Outlet) -> Result<bool, Fault> {
        let (key, record, handle) =
            (self.table.key(number), &self.table[number].record, self.table[remnant].opened());
        let (mut common, recent_ns) = (Common::default(), record.modified_ns.saturating_sub(LONGEST_LOSS_NS));
        // The batch before the lost ones may be of any age.
        for since_ms in [recent_ns / 1_000_000, i64::MIN] {
            if common.end.is_none() {
                common = Common::default();
                outlet.replay(&key, since_ms, |sent: Record, events| match outlet.stop().is_raised() {
                    true => Err(Fault::File(ErrorKind::WouldBlock.into())),
                    false => Ok(common.extend(&sent, events, handle)?),
                })?;
            }
        }
        let enough = record.mark.start + WINDOW_BYTES as u64..record.mark.position;
        let is_recent = common.lost_since_ns.is_some_and(|lost_ns| lost_ns >= recent_ns);
        let Some(position) = common.end.filter(|position| is_recent && enough.contains(position)) else {
            return Ok(false);
        };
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
        Ok(true)
    }
}

impl Common {
    /// Takes in the next batch that was sent.
    fn extend(&mut self, sent: &Record, events: Events<'_>, file: &dyn Followed) -> io::Result<()> {
        let end = sent.mark.position;
        if sent.mark.holds_for(file)? {
            *self = Self { end: Some(end), lost_since_ns: None };
            return Ok(());
        }
        self.lost_since_ns.get_or_insert(sent.modified_ns);
        // Where the batch began if its lines ended with LF, and if with CRLF.
        let with_lf = end.saturating_sub(events.text().len() as u64);
        let with_crlf = with_lf.saturating_sub(events.iter().count() as u64);
        let starts = self.end.map_or(vec![with_lf, with_crlf], |start| vec![start]);
        for start in starts.into_iter().filter(|start| (with_crlf..=with_lf).contains(start)) {
            let mut text = vec![0; (end - start) as usize];
            let read = file.read_at(&mut text, start)?;
            let text = &text[..memchr::memrchr(b'\n', &text[..read]).map_or(0, |line_feed| line_feed + 1)];
            let mut bodies = events.iter().map(|event| event.body());
            let differing = lines::split(text).find(|(_, line)| bodies.next() != Some(line));
            let same = differing.map_or(text.len(), |(at, _)| at) as u64;
            self.end = self.end.max((same > 0).then_some(start + same));
        }
        Ok(())
    }
}
