//! Takes lines from the files that have changed, fairly, and sends them with their positions.

use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::time::Duration;

use flumen_component::Printable;
use flumen_host::Instant;

use super::Tailer;
use super::chunk::{Bounds, Chunk};
use super::file::Record;
use super::lineage::Verdict;
use super::scan::LINGER;
use super::table::Number;
use crate::lines::SPLIT_HEADER;
use crate::{Outlet, Until};

/// The files that have changed share this much time, and then the folders get a look.
const ROUND: Duration = Duration::from_millis(50);

/// A rotated file's unfinished line counts once the file has been idle this long.
const LAST_LINE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// Concerns one file.
    #[error(transparent)]
    File(#[from] io::Error),
    #[error(transparent)]
    Log(#[from] flumen_wal::Error),
}

impl Tailer {
    /// Gives the changed files a turn each, as far as one round's time goes.
    pub(super) fn read_round(&mut self, outlet: &mut Outlet, until: Until) -> flumen_wal::Result<()> {
        let began = Instant::now();
        let turn = ROUND / self.table.dirty.len().max(1) as u32;
        while let Some(&number) = self.table.dirty.range((self.read_last, Bound::Unbounded)).next() {
            if began.elapsed() > ROUND || !outlet.has_room() {
                return self.table.save(outlet);
            }
            self.read_last = Bound::Excluded(number);
            self.table.dirty.remove(&number);
            self.give_turn(number, outlet, until, Instant::now() + turn)?;
        }
        self.read_last = Bound::Unbounded;
        self.table.save(outlet)
    }

    pub(super) fn give_turn(
        &mut self,
        number: Number,
        outlet: &mut Outlet,
        until: Until,
        deadline: Instant,
    ) -> flumen_wal::Result<()> {
        match self.visit(number, outlet, until, deadline) {
            Ok(()) => {}
            Err(Fault::File(cause) | Fault::Log(flumen_wal::Error::Io { cause, .. })) => {
                self.note_error(number, &cause);
                outlet.meter().read_failures.add(self.table[number].is_unreadable.into());
            }
            Err(Fault::Log(error)) => return Err(error),
        }
        Ok(())
    }

    fn visit(
        &mut self,
        number: Number,
        outlet: &mut Outlet,
        until: Until,
        deadline: Instant,
    ) -> Result<(), Fault> {
        let file = &self.table[number];
        if file.gone.is_some() && file.handle.is_none() {
            return Ok(());
        }
        let is_set_aside = file.group.is_none() || file.record.is_ignored;
        self.table.open(number)?;
        if is_set_aside {
            self.confirm(number)?;
            self.table.close(number);
            return Ok(());
        }
        if self.table[number].record.mark.is_fresh() {
            let verdict = match self.judge_as_remnant(number, outlet)? {
                Some(verdict) => verdict,
                None => self.judge(number)?,
            };
            if let Verdict::Wait = verdict {
                self.table.waiting.insert(number);
            }
            if !matches!(verdict, Verdict::Read) {
                return Ok(());
            }
        }
        self.table.save(outlet)?;
        while self.take_chunk(number, outlet)? {
            let file = &self.table[number];
            if until == Until::PresentEnd
                && file.present_end.is_some_and(|end| file.read_from().position > end)
            {
                break;
            }
            if Instant::now() >= deadline || !outlet.has_room() {
                self.table.dirty.insert(number);
                break;
            }
        }
        self.table[number].is_unreadable = false;
        Ok(())
    }

    /// Returns whether there may be more.
    fn take_chunk(&mut self, number: Number, outlet: &mut Outlet) -> Result<bool, Fault> {
        let (key, boot) = (self.table.key(number), self.table.disk.boot_id());
        let file = &mut self.table[number];
        let bounds = Bounds {
            max_line: self.max_line,
            stop_at: outlet.next_stop(&key, file.read_from().position),
            proof: file.behind.map(|_| file.record.mark),
            is_final: file.is_rotated()
                && file.changed_at.elapsed() >= LAST_LINE_PATIENCE
                && file.searched_to == file.opened().stat()?.len,
            searched_to: file.searched_to,
        };
        match self.reader.read(file.opened(), file.read_from(), bounds)? {
            Chunk::Lines { text, mark, modified_ns, is_split } => {
                let group = &self.groups.list[file.group.expect("it is shipped")];
                let mut batch =
                    self.headers.batch(text, mark.position - text.len() as u64, file, &group.headers);
                if is_split {
                    batch.share_header(SPLIT_HEADER, "true");
                    self.split_parts += 1;
                    if self.split_parts.is_power_of_two() {
                        let (path, limit, count) =
                            (file.record.path().display(), self.max_line.0, self.split_parts);
                        tracing::warn!(
                            "{}",
                            Printable(format_args!(
                                "split a line of over {limit} bytes in {path} ({count} splits so far)"
                            ))
                        );
                    }
                }
                let begun_ns = if file.record.mark.is_fresh() { modified_ns } else { file.record.begun_ns };
                let record = Record { mark, modified_ns, begun_ns, boot, ..file.record.clone() };
                outlet.send_to(&batch, &key, &record)?;
                file.unfinished = Vec::new();
                file.behind = (mark.position < file.record.mark.position).then_some(mark);
                if file.behind.is_none() {
                    self.table.advance(number, record);
                }
                self.has_advanced = true;
                Ok(true)
            }
            Chunk::Nothing { end, unfinished } => {
                // On the first look, the file's own times say how long it has been idle.
                if std::mem::replace(&mut file.searched_to, end) != end && end != file.stamp.len {
                    file.changed_at = Instant::now();
                }
                file.unfinished = unfinished.to_vec();
                if file.is_rotated() && end > file.record.mark.position && !bounds.is_final {
                    self.table.waiting.insert(number);
                }
                // It has come through the restart whole, so what happens to it now is no power cut's doing.
                if self.table[number].record.boot != boot {
                    self.table.edit(number, |record| record.boot = boot);
                }
                Ok(false)
            }
            Chunk::Replaced if file.record.mark.is_fresh() => {
                self.table.dirty.insert(number);
                Ok(false)
            }
            Chunk::Replaced => {
                self.note_overwritten(number);
                Ok(false)
            }
        }
    }

    /// Checks that an open file is still the one that its mark was taken from.
    pub(super) fn confirm(&mut self, number: Number) -> io::Result<()> {
        let file = &self.table[number];
        if !file.record.mark.holds_for(file.opened())? {
            self.note_overwritten(number);
        }
        Ok(())
    }

    /// The inode is now a stranger to the next scan, and the position waits for a copy to claim it.
    fn note_overwritten(&mut self, number: Number) {
        self.table.edit(number, |record| record.is_overwritten = true);
        self.table.close(number);
        let file = &mut self.table[number];
        (file.gone, file.changed_at) = (Some(LINGER), Instant::now());
        self.note_rotation(number);
        (self.needs_scan, self.seeks_heirs) = (true, true);
    }

    pub(super) fn note_error(&mut self, number: Number, error: &io::Error) {
        match error.kind() {
            // It has moved since the listing, or must wait for a handle.
            ErrorKind::NotFound | ErrorKind::WouldBlock => {
                self.table.waiting.insert(number);
                self.needs_scan = true;
            }
            _ => {
                // A handle that has failed, as a stale one on NFS does, stays failed.
                if self.table[number].gone.is_none() {
                    self.table.close(number);
                }
                let file = &mut self.table[number];
                if !std::mem::replace(&mut file.is_unreadable, true) && file.is_shipped() {
                    let path = file.record.path().display();
                    tracing::warn!(
                        "{}",
                        Printable(format_args!("cannot read {path}, which will be tried again: {error}"))
                    );
                }
            }
        }
    }
}
