//! The `spooldir` source: takes each file that is put into a folder, and then marks it as done.
//!
//! | Part | Job |
//! |---|---|
//! | [`folder`], [`survey`] | Which files are waiting, and in which order |
//! | [`spooler`], [`troubles`] | The steps that each goes through, and those that fail |
//! | [`reading`], [`records`] | Sending its events, and how far that has got |
//! | [`deserializer`], [`avro`] | From a file to events |
//! | [`completion`], [`tracker`] | Renaming, deleting or marking; and taking over from Flume |

mod avro;
mod completion;
mod deserializer;
mod folder;
mod reading;
mod records;
mod spooler;
mod survey;
mod tracker;
mod troubles;

use std::path::PathBuf;
use std::time::Duration;

use flumen_component::{Environment, Ignored, Kind, Seconds, Section, choice, join_keys, settings};

use crate::Source;
use crate::file::multiline::MultilineKeys;
use crate::pattern::Pattern;
use completion::{Completion, Policy};
use deserializer::{Deserializer, DeserializerKeys};
use folder::{Folder, Order};
use spooler::{Options, Spooler};

choice! {
    enum Deletion { Never = "never", Immediate = "immediate" }
}

choice! {
    enum Tracking { Rename = "rename", TrackerDir = "tracker_dir" }
}

settings! {
    struct Settings {
        /// The folder that files are put into.
        dir: PathBuf = "spoolDir",
        /// Added to the name of a file that is done. If that name is taken, a number goes before it.
        suffix: String = "fileSuffix" or ".COMPLETED",
        /// Whether a file that is done is deleted.
        deletion: Deletion = "deletePolicy" or "never",
        /// Whether one that is kept is renamed, or left alone and noted in `trackerDir`.
        tracking: Tracking = "trackingPolicy" or "rename",
        /// The folder for those notes, and of Flume's tracker. Relative to `spoolDir`.
        tracker_dir: String = "trackerDir" or ".flumespool",
        /// Only files whose whole names match are taken. Those that begin with a dot never are.
        include: Option<Pattern> = "includePattern",
        /// Files and folders whose whole names match are left out.
        ignore: Option<Pattern> = "ignorePattern",
        /// Takes the files of the folders in it too.
        is_recursive: bool = "recursiveDirectorySearch" or "false",
        /// Which file is next, by its modification time.
        order: Order = "consumeOrder" or "oldest",
        /// A file is not begun until it was last modified this long ago. Not in Flume.
        min_age: Seconds = "minimumAge" or "0",
        /// How often the folder is listed, in milliseconds. Less often if that takes long.
        poll_ms: u64 = "pollDelay" or "500",
        /// Adds a header with the file's absolute path.
        has_file_header: bool = "fileHeader" or "false",
        /// The name of that header.
        file_header: String = "fileHeaderKey" or "file",
        /// Adds a header with the file's name.
        has_name_header: bool = "basenameHeader" or "false",
        /// The name of that header.
        name_header: String = "basenameHeaderKey" or "basename",
    }
}

pub(crate) const KIND: Kind<Box<dyn Source>> = Kind {
    names: &["spooldir", "org.apache.flume.source.SpoolDirectorySource"],
    about: "Takes the files that are put into a folder, plain or gzipped. Each line enters the log exactly once, and a file is renamed or deleted only after that is synced.",
    keys: join_keys![Settings::KEYS, DeserializerKeys::KEYS, MultilineKeys::KEYS],
    ignored: &[
        Ignored::batch_sizes(&["batchSize", "bufferMaxLines"]),
        Ignored { keys: &["maxBackoff"], reason: "it goes on as soon as there is room" },
    ],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let (settings, deserializer) = Settings::read(section).zip(Deserializer::read(section))?;
    let Settings { suffix, include, ignore, is_recursive, order, .. } = settings;
    if suffix.contains(['/', '\0']) {
        return section.refuse("fileSuffix", "must be part of a file name");
    }
    let (disk, dir) = (environment.disk.clone(), settings.dir.components().collect::<PathBuf>());
    if !dir.is_dir() {
        section.warn("spoolDir", format_args!("the folder {dir:?} is not there yet, and is waited for"));
    }
    if include.is_none() && ignore.is_none() {
        section.claim("spoolDir", format_args!("every file in {}", dir.display()));
    }
    let policy = match (settings.deletion, settings.tracking) {
        (Deletion::Immediate, _) => Policy::Delete,
        (_, Tracking::Rename) => Policy::Rename,
        (_, Tracking::TrackerDir) => Policy::Note,
    };
    let tracker_dir = dir.join(settings.tracker_dir);
    if policy == Policy::Note {
        section.claim("trackerDir", format_args!("its notes in {}", tracker_dir.display()));
    }
    let left_out = vec![tracker_dir.clone()];
    Some(Box::new(Spooler::new(Options {
        completion: Completion {
            disk: disk.clone(),
            policy,
            dir: dir.clone(),
            suffix: suffix.clone(),
            tracker_dir,
        },
        folder: Folder { disk, dir, suffix, include, ignore, is_recursive, order, left_out },
        deserializer,
        min_age: settings.min_age.0,
        poll: Duration::from_millis(settings.poll_ms.clamp(10, 24 * 3_600_000)),
        name_header: settings.has_name_header.then_some(settings.name_header),
        file_header: settings.has_file_header.then_some(settings.file_header),
    })))
}
