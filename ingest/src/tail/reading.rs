//! Takes lines from the files that have changed, fairly, and sends them with their positions.

use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::time::Duration;

use flumen_component::Printable;
use flumen_host::Instant;
use flumen_wal::Batch;

use super::file::Record;
use super::lineage::Verdict;
use super::scan::LINGER;
use super::table::Number;
use super::{Group, Reading, Tailer};
use crate::file::chunk::{Bounds, Chunk};
use crate::file::{Fault, gzip};
use crate::{Outlet, Until};

/// The files that have changed share this much time, and then the folders get a look.
const ROUND: Duration = Duration::from_millis(50);

/// A rotated file's unfinished line counts once the file has been idle this long.
const LAST_LINE_PATIENCE: Duration = Duration::from_secs(3);

/// An archive is not unpacked before it has been unchanged this long, since it is most likely still being packed.
const PACKING_PATIENCE: Duration = Duration::from_secs(1);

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
        if file.is_archive() && (is_set_aside || file.record.is_spent) {
            self.table.close(number);
            return Ok(());
        }
        if file.is_archive() && file.record.mark.is_fresh() && file.changed_at.elapsed() < PACKING_PATIENCE {
            self.table.waiting.insert(number);
            return Ok(());
        }
        let is_misnamed = file.is_archive()
            && file.candidate.is_some()
            && !gzip::has_magic(&*self.table.disk.follow(file.record.path())?)?;
        self.table.open(number)?;
        if is_misnamed {
            return Ok(self.ignore(number)?);
        }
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
                && !file.is_archive()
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
        let (Reading { layout, event_timeout, .. }, idle_time) = (&self.reading, file.changed_at.elapsed());
        let may_be_final = file.is_rotated() && idle_time >= LAST_LINE_PATIENCE;
        let may_be_idle = layout.multiline.is_some() && idle_time >= *event_timeout;
        let is_unchanged = (may_be_final || may_be_idle) && file.searched_to == file.opened().stat()?.len;
        let bounds = Bounds {
            stop_at: outlet.next_stop(&key, file.read_from().position),
            proof: file.behind.map(|_| file.record.mark),
            is_final: file.is_archive() || may_be_final && is_unchanged,
            is_idle: may_be_idle && is_unchanged,
            searched_to: file.searched_to,
        };
        let text = layout.of_file(file.opened())?;
        match self.reader.read(file.opened(), text, file.read_from(), bounds)? {
            Chunk::Lines { mut batch, mark, modified_ns } => {
                self.reading.label(
                    &mut batch,
                    &file.record,
                    &self.groups.list[file.group.expect("it is shipped")],
                );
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
            Chunk::Nothing { .. } if file.is_archive() => {
                self.table.edit(number, |record| (record.is_spent, record.boot) = (true, boot));
                self.table.close(number);
                Ok(false)
            }
            Chunk::Nothing { end, unfinished } => {
                // On the first look, the file's own times say how long it has been idle.
                if std::mem::replace(&mut file.searched_to, end) != end && end != file.stamp.len {
                    file.changed_at = Instant::now();
                }
                (file.unfinished, file.transcoding) = (unfinished.to_vec(), text.transcoding);
                let may_become_whole =
                    file.is_rotated() && !bounds.is_final || layout.multiline.is_some() && !bounds.is_idle;
                if may_become_whole && end > file.record.mark.position {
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
                file.is_malformed = error.kind() == ErrorKind::InvalidData;
                if !std::mem::replace(&mut file.is_unreadable, true) && file.may_be_shipped() {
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

impl Reading {
    /// Gives the events of a file its headers, and those of its group.
    pub(super) fn label(&self, batch: &mut Batch<'_>, record: &Record, group: &Group) {
        for (name, value) in group.headers.iter().filter(|(name, _)| Some(name) != self.file_header.as_ref())
        {
            batch.share_header(name, value);
        }
        if let Some(name) = &self.file_header {
            batch.share_header(name, &record.origin.to_string_lossy());
        }
    }
}
