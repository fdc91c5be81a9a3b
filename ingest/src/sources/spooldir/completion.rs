//! What is done to a file once all its events are synced, so that it is not taken again.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flumen_host::disk::{self, Access, Disk};

use super::deserializer::Place;
use super::folder::Listed;
use super::records::Record;
use crate::file::identity::{FileId, Stamp};

const MAX_NOTE_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Policy {
    Rename,
    Delete,
    /// The file stays, and one of its name in the tracker's folder has its length and record.
    Note,
}

pub(super) struct Completion {
    pub disk: Arc<dyn Disk>,
    pub policy: Policy,
    pub dir: PathBuf,
    pub suffix: String,
    pub tracker_dir: PathBuf,
}

/// What the tracker's folder says of a file.
pub(super) enum Noted {
    Nothing,
    Done,
    /// It has changed since it was read up to there.
    Until(Place),
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(ending);
    name.into()
}

impl Completion {
    fn note_path(&self, path: &Path) -> PathBuf {
        with_ending(&self.tracker_dir.join(path.strip_prefix(&self.dir).unwrap_or(path)), &self.suffix)
    }

    pub(super) fn noted(&self, file: &Listed) -> io::Result<Noted> {
        let path = self.note_path(&file.path);
        let note = match disk::read_file(&*self.disk, &path, MAX_NOTE_BYTES) {
            // There can be none with a name that is too long, or where it could not have been written.
            Err(error) if error.kind() == ErrorKind::NotFound || self.policy != Policy::Note => {
                return Ok(Noted::Nothing);
            }
            note => note?,
        };
        Ok(match serde_json::from_slice::<(u64, Record)>(&note) {
            // Each would take the other's note for that of an earlier file, for ever.
            Ok((_, other)) if self.is_of_another(&other, file) => {
                let path = other.path().display();
                return Err(io::Error::other(format!(
                    "it is that of {path}; give each source its own trackerDir"
                )));
            }
            Ok((len, record))
                if (len, record.modified_ns, record.id.lasting())
                    == (file.stamp.len, file.stamp.modified_ns, file.id.lasting()) =>
            {
                Noted::Done
            }
            // rsync replaces a file by its longer version.
            Ok((len, record)) if record.may_be_of(file) || len < file.stamp.len => Noted::Until(record.place),
            Ok(_) => Noted::Nothing,
            // Flume's notes are empty, so only their time tells a later file of the same name.
            Err(_) if self.disk.stat(&path)?.modified_ns >= file.stamp.modified_ns => Noted::Done,
            Err(_) => Noted::Nothing,
        })
    }

    fn is_of_another(&self, note: &Record, file: &Listed) -> bool {
        self.policy == Policy::Note
            && note.path() != file.path
            && self.disk.stat(note.path()).is_ok_and(|stat| FileId::of(&stat) != file.id)
    }

    /// Returns false, with nothing done, if the file is no longer as it was read.
    pub(super) fn complete(&self, file: &Listed, place: Place) -> io::Result<bool> {
        if !self.is_at(file, &file.path) {
            return Ok(false);
        }
        if self.policy == Policy::Note {
            let (path, note) = (
                self.note_path(&file.path),
                serde_json::to_vec(&(file.stamp.len, Record::new(file, place)))?,
            );
            self.disk.ensure_dir(path.parent().expect("it is in a folder"), Access::Shared)?;
            return disk::replace_file(&*self.disk, &path, &note, Access::Shared, "spool-note")
                .map(|()| true);
        }
        // Even for deleting: only under a name of ours can it be seen that no other file has just taken its place.
        let completed = self.rename(&file.path, &file.path, &self.suffix)?;
        if !self.is_at(file, &completed) {
            return self.rename(&completed, &file.path, "").map(|_| false);
        }
        if self.policy == Policy::Delete {
            self.disk.remove(&completed)?;
        }
        Ok(true)
    }

    fn is_at(&self, file: &Listed, path: &Path) -> bool {
        let content = |stamp: Stamp| (stamp.len, stamp.modified_ns);
        self.disk.stat(path).is_ok_and(|stat| {
            FileId::of(&stat) == file.id && content(Stamp::of(&stat)) == content(file.stamp)
        })
    }

    /// Gives `from` the name `stem` and `suffix`, with a number between them if that is taken.
    fn rename(&self, from: &Path, stem: &Path, suffix: &str) -> io::Result<PathBuf> {
        let (mut to, mut number) = (with_ending(stem, suffix), flumen_host::now_ms());
        loop {
            match self.disk.rename(from, &to) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    to = with_ending(stem, &format!(".{number}{suffix}"))
                }
                renamed => return renamed.map(|()| to),
            }
            number += 1;
        }
    }

    /// For a file that is no longer listed. A crash may have come between the two steps of deleting it.
    pub(super) fn finish(&self, record: &Record) {
        let completed = with_ending(record.path(), &self.suffix);
        let is_ours = |stat| {
            (FileId::of(&stat).lasting(), Stamp::of(&stat).modified_ns)
                == (record.id.lasting(), record.modified_ns)
        };
        if self.policy == Policy::Delete
            && record.place.is_end
            && self.disk.stat(&completed).is_ok_and(is_ours)
        {
            let _it_only_takes_room = self.disk.remove(&completed);
        }
    }

    /// The folder whose sync makes the completion of a file durable.
    pub(super) fn folder_of(&self, path: &Path) -> PathBuf {
        let path = if self.policy == Policy::Note { self.note_path(path) } else { path.to_owned() };
        path.parent().expect("it is in a folder").to_owned()
    }
}
