//! Sends the events of one spooled file, each batch with its place.

use std::io::{self, ErrorKind};

use super::deserializer::{Opened, Unit};
use super::records::Record;
use super::spooler::{Options, Spooler};
use super::survey::Job;
use crate::Outlet;
use crate::file::Fault;
use crate::file::chunk::Bounds;
use crate::file::identity::FileId;

impl Spooler {
    /// Opens the file of `job`, and makes sure that its record is of what it has now.
    fn open(&mut self, job: &mut Job, outlet: &mut Outlet) -> Result<Option<Opened>, Fault> {
        let Options { folder, deserializer, .. } = &self.options;
        let handle = folder.disk.follow(&job.file.path)?;
        if FileId::of(&handle.stat()?) != job.file.id {
            return Err(io::Error::from(ErrorKind::NotFound).into());
        }
        let opened = deserializer.open(handle)?;
        if !opened.is_plain && !job.is_settled {
            return Ok(None);
        }
        let number = job.number.expect("it has a record");
        let place = self.records.files[&number].record.place;
        let is_same = place.unit == deserializer.unit && place.mark.holds_for(&*opened.content)?;
        let flumes_offset = self.tracker.as_ref().and_then(|tracker| tracker.offset_in(&job.file));
        // Flume reads the bytes of an archive, and not its content.
        let flumes_offset = flumes_offset.filter(|_| opened.is_plain || deserializer.unit != Unit::Line);
        let flumes = flumes_offset.map(|byte| deserializer.place_at(&opened, byte)).transpose()?;
        let other = match flumes {
            Some(flumes) if !is_same || flumes.taken > place.taken => Some(flumes),
            _ => (!is_same).then(|| deserializer.start()),
        };
        if let Some(place) = other {
            self.records.remove(number);
            job.number = Some(self.records.add(Record::new(&job.file, place)));
            self.records.save(outlet)?;
        }
        Ok(Some(opened))
    }

    /// Sends what the file has. Returns whether it got to the end.
    pub(super) fn read(&mut self, job: &mut Job, outlet: &mut Outlet) -> Result<bool, Fault> {
        let state = Some((job.file.stamp, job.is_settled));
        if self.records.files[&job.number.expect("it has a record")].read_at == state {
            return Ok(true);
        }
        let Some(mut opened) = self.open(job, outlet)? else { return Ok(false) };
        let (number, file) = (job.number.expect("it has a record"), &job.file);
        let (key, Options { deserializer, file_header, name_header, folder, .. }) =
            (self.records.key(number), &mut self.options);
        let begun = self.records.files.get_mut(&number).expect("it has a record");
        while outlet.wait_for_room() {
            let from = begun.behind.unwrap_or(begun.record.place);
            let (stop_at, proof) =
                (outlet.next_stop(&key, from.taken), begun.behind.map(|_| begun.record.place.mark));
            let bounds = Bounds { stop_at, proof, is_final: job.is_settled, ..Bounds::default() };
            let Some((mut batch, place)) = deserializer.next(&mut opened, from, bounds)? else {
                begun.read_at = state;
                self.troubles.note_success("read", &file.path);
                return Ok(true);
            };
            // An unfinished last line counts only if the file is still as it was when it had settled.
            let has_changed = || {
                folder
                    .disk
                    .stat(&file.path)
                    .is_ok_and(|stat| FileId::of(&stat) == file.id && stat.len != file.stamp.len)
            };
            if place.mark.position >= file.stamp.len && opened.is_plain && job.is_settled && has_changed() {
                return Err(io::Error::from(ErrorKind::Interrupted).into());
            }
            if let Some(name) = name_header {
                batch.share_header(name, &file.path.file_name().unwrap_or_default().to_string_lossy());
            }
            if let Some(name) = file_header.as_ref().filter(|_| file_header != name_header) {
                batch.share_header(name, &file.path.to_string_lossy());
            }
            let record = Record::new(file, place);
            outlet.send_to(&batch, &key, &record)?;
            begun.behind = (place.taken < begun.record.place.taken).then_some(place);
            if begun.behind.is_none() {
                begun.record = record;
            }
        }
        Ok(false)
    }
}
