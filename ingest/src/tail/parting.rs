//! Lets go of files: closes idle ones, forgets those that are gone, and says what went with them.

use std::time::Duration;

use flumen_component::Printable;
use flumen_host::Instant;

use super::Tailer;
use super::file::Tracked;
use super::names::originals_of;
use super::scan::LINGER;
use super::table::Number;
use crate::file::layout::Text;
use crate::{Outlet, Until};

/// How much of the agent's time to stop may go to files that have been deleted.
const RESCUE_TIME: Duration = Duration::from_secs(3);

impl Tailer {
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
            if !self.table.contains(number) || self.may_have_copy(number) {
                continue;
            }
            if outlet.has_room() && !self.table[number].unfinished.is_empty() {
                self.forget(number, outlet)?;
            } else if self.table[number].is_shipped() {
                report_unread(&self.table[number]);
            }
        }
        self.table.save(outlet)
    }

    /// Whether a copy or archive of its name has yet to be judged. The next run then needs its record.
    fn may_have_copy(&self, number: Number) -> bool {
        let gone = &self.table[number].record;
        let pending = self.table.dirty.iter().chain(&self.table.waiting).map(|other| &self.table[*other]);
        pending
            .filter(|other| other.record.mark.is_fresh() && !other.record.is_spent && other.gone.is_none())
            .any(|other| {
                other.record.path != gone.origin
                    && originals_of(other.record.path()).any(|origin| origin == gone.origin())
            })
    }

    /// Closes idle files, and forgets those that are gone for good: all that are surely gone, if this `is_last`.
    pub(super) fn tidy(&mut self, outlet: &mut Outlet, is_last: bool) -> flumen_wal::Result<()> {
        let is_settled =
            |number| !self.table.dirty.contains(&number) && !self.table.waiting.contains(&number);
        // Until the newcomers have been judged, any of them may be an heir.
        let archives = self.table.waiting.iter().filter(|number| self.table[**number].is_archive());
        let may_have_heirs = self.table.dirty.iter().chain(archives).any(|number| {
            self.table[*number].resembles_since.is_none() && self.table[*number].record.mark.is_fresh()
        });
        let (mut idle, mut expired) = (Vec::new(), Vec::new());
        for (number, file) in self.table.iter().filter(|(number, _)| is_settled(*number)) {
            match file.gone {
                Some(linger) if file.changed_at.elapsed() >= linger || is_last && linger == LINGER => {
                    expired.push(number)
                }
                None if file.handle.is_some() && file.changed_at.elapsed() >= self.reading.idle_timeout => {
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
        let (position, held) = (file.record.mark.next(), std::mem::take(&mut file.unfinished));
        report_unread(&file);
        if held.is_empty() {
            return Ok(());
        }
        let mut batch =
            Text { layout: &self.reading.layout, transcoding: file.transcoding }.batch(&held, position);
        self.reading.label(&mut batch, &file.record, &self.groups.list[group]);
        file.record.mark.position = position + held.len() as u64;
        outlet.send_to(&batch, &key, &file.record)
    }
}

/// Says what is known to be lost with a file that is gone, or may be.
fn report_unread(file: &Tracked) {
    if file.record.is_spent {
        return;
    }
    let (path, position) = (Printable(file.record.path().display()), file.read_from().position);
    let unread = file.stamp.len.saturating_sub(position.max(file.searched_to));
    // One with nothing taken may have been waiting as a copy.
    if file.is_archive() {
        tracing::warn!("{path} is gone, and was not read to its end");
    } else if unread > 0 && !file.record.is_overwritten && file.resembles_since.is_none() {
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
