//! Takes lines from the files that have changed, fairly, and sends them with their positions.

use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::time::{Duration, Instant};

use flumen_component::Printable;
use flumen_wal::Batch;

use super::chunk::{Bounds, Chunk};
use super::file::{Record, Tracked};
use super::lineage::Verdict;
use super::scan::LINGER;
use super::table::Number;
use super::{Headers, Tailer};
use crate::{Outlet, Until, lines};

/// The files that have changed share this much time, and then the folders get a look.
const ROUND: Duration = Duration::from_millis(50);

/// A rotated file's unfinished line counts once the file has been idle this long.
const LAST_LINE_PATIENCE: Duration = Duration::from_secs(3);

/// How much of the agent's time to stop may go to files that have been deleted.
const RESCUE_TIME: Duration = Duration::from_secs(3);

/// Marks each part of a split line but the last.
const SPLIT_HEADER: &str = "flumen.continued";

#[derive(Debug, thiserror::Error)]
enum Fault {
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

    /// Reads on in the files that only our handles still reach, since the next run cannot.
    pub(super) fn rescue_deleted(&mut self, outlet: &mut Outlet) -> flumen_wal::Result<()> {
        let deadline = Instant::now() + RESCUE_TIME;
        self.scan();
        let deleted = self.table.iter().filter(|(_, file)| file.gone.is_some() && file.handle.is_some());
        for number in deleted.map(|(number, _)| number).collect::<Vec<_>>() {
            if outlet.has_room() && self.table.contains(number) {
                self.table.dirty.remove(&number);
                self.give_turn(number, outlet, Until::Stopped, deadline)?;
            }
            if outlet.has_room() && self.table.contains(number) && !self.table[number].unfinished.is_empty() {
                self.forget(number, outlet)?;
            } else if self.table.contains(number) && self.table[number].is_shipped() {
                report_unread(&self.table[number]);
            }
        }
        self.table.save(outlet)
    }

    fn give_turn(
        &mut self,
        number: Number,
        outlet: &mut Outlet,
        until: Until,
        deadline: Instant,
    ) -> flumen_wal::Result<()> {
        match self.visit(number, outlet, until, deadline) {
            Ok(()) => {}
            Err(Fault::File(error)) => self.note_error(number, &error),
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
            let verdict = self.judge(number)?;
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
                && file.present_end.is_some_and(|end| file.record.mark.position > end)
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
        let (key, file) = (self.table.key(number), &mut self.table[number]);
        let bounds = Bounds {
            max_line: self.max_line,
            stop_at: outlet.next_stop(&key, file.record.mark.position),
            is_final: file.is_rotated()
                && file.changed_at.elapsed() >= LAST_LINE_PATIENCE
                && file.searched_to == file.opened().metadata()?.len(),
            searched_to: file.searched_to,
        };
        match self.reader.read(file.opened(), file.record.mark, bounds)? {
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
                let record = Record { mark, modified_ns, ..file.record.clone() };
                outlet.send_to(&batch, &key, &record)?;
                file.unfinished = Vec::new();
                self.table.advance(number, record);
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

    /// Closes idle files, and forgets those that are gone for good: all that are surely gone, if this `is_last`.
    pub(super) fn tidy(&mut self, outlet: &mut Outlet, is_last: bool) -> flumen_wal::Result<()> {
        let is_settled =
            |number| !self.table.dirty.contains(&number) && !self.table.waiting.contains(&number);
        // Until the newcomers have been judged, any of them may be an heir.
        let may_have_heirs = self.table.dirty.iter().any(|number| {
            self.table[*number].resembles_since.is_none() && self.table[*number].record.mark.is_fresh()
        });
        let (mut idle, mut expired) = (Vec::new(), Vec::new());
        for (number, file) in self.table.iter().filter(|(number, _)| is_settled(*number)) {
            match file.gone {
                Some(linger) if file.changed_at.elapsed() >= linger || is_last && linger == LINGER => {
                    expired.push(number)
                }
                None if file.handle.is_some() && file.changed_at.elapsed() >= self.idle_timeout => {
                    idle.push(number)
                }
                _ => {}
            }
        }
        idle.into_iter().for_each(|number| drop(self.table.close(number)));
        for number in expired.into_iter().filter(|_| !may_have_heirs) {
            if !outlet.has_room() {
                break;
            }
            self.forget(number, outlet)?;
        }
        self.rotated_at.retain(|_, rotated_at| rotated_at.elapsed() <= LINGER);
        self.table.save(outlet)
    }

    /// Sends the line that was held for a file that is gone, and drops its record.
    fn forget(&mut self, number: Number, outlet: &mut Outlet) -> flumen_wal::Result<()> {
        let (key, mut file) = (self.table.key(number), self.table.remove(number));
        self.has_advanced = true;
        let Some(group) = file.group.filter(|_| file.is_shipped()) else {
            return Ok(());
        };
        let (position, held) = (file.record.mark.position, std::mem::take(&mut file.unfinished));
        report_unread(&file);
        if held.is_empty() {
            return Ok(());
        }
        let batch = self.headers.batch(&held, position, &file, &self.groups.list[group].headers);
        file.record.mark.position += held.len() as u64;
        outlet.send_to(&batch, &key, &file.record)
    }
}

/// Says what is known to be lost with a file that is gone, or may be.
fn report_unread(file: &Tracked) {
    let (path, position) = (Printable(file.record.path().display()), file.record.mark.position);
    let unread = file.stamp.len.saturating_sub(position.max(file.searched_to));
    // One with nothing taken may have been waiting as a copy.
    if unread > 0 && !file.record.is_overwritten && file.resembles_since.is_none() {
        tracing::error!("{path} is gone, and its last {unread} bytes could not be read");
    } else if file.present_end.is_none()
        && !file.record.is_overwritten
        && file.record.path == file.record.origin
    {
        tracing::warn!(
            "{path} went while the agent was down; whatever followed byte {position} was not read"
        );
    }
}

impl Headers {
    /// The lines of `text`, which begins at `position` in the file.
    fn batch<'a>(
        &self,
        text: &'a [u8],
        position: u64,
        file: &Tracked,
        fixed: &[(String, String)],
    ) -> Batch<'a> {
        let mut batch = if self.has_byte_offset { Batch::new() } else { lines::batch(text) };
        if self.has_byte_offset {
            let mut digits = itoa::Buffer::new();
            for (at, body) in lines::split(text) {
                batch.push_with_headers(body, &[("byteoffset", digits.format(position + at as u64))]);
            }
        }
        for (name, value) in fixed.iter().filter(|(name, _)| Some(name) != self.file_key.as_ref()) {
            batch.share_header(name, value);
        }
        if let Some(key) = &self.file_key {
            batch.share_header(key, &file.record.origin.to_string_lossy());
        }
        batch
    }
}
