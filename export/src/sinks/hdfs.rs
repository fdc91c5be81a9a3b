//! The `hdfs` sink: Flume's keys for the rolling writer.

use flumen_component::{Environment, Ignored, Kind, Seconds, Section, Zone, join_keys, settings};

use crate::Sink;
use crate::format::{Format, FormatKeys, HDFS_KEYS, INDEX_SUFFIX};
use crate::rolling::{Blueprint, Destination, Naming, Roll, RollingSink};
use crate::store::s3::{Location, S3_KEYS};
use crate::store::{CLUSTER_KEYS, Root, locate};
use crate::template::{Clock, Rounding, Router, Unit};

/// With the file prefix and the number, a name then stays within 255 bytes.
const MAX_AFFIX_BYTES: usize = 64;

settings! {
    struct Settings {
        /// The folder, with escapes: `hdfs://host:port/...`, [`s3a://bucket/...`](s3.md), `file:///...`, or a path on Hadoop's `fs.defaultFS`.
        path: String = "hdfs.path",
        /// The start of each file name, with escapes.
        file_prefix: String = "hdfs.filePrefix" or "FlumeData",
        /// The end of each file name. No dot is added. Unset: the codec's extension.
        file_suffix: Option<String> = "hdfs.fileSuffix",
        /// Put before the name while the file is being written.
        in_use_prefix: String = "hdfs.inUsePrefix" or ".",
        /// Put after the name while the file is being written.
        in_use_suffix: String = "hdfs.inUseSuffix" or ".tmp",
        /// Leaves the in-use suffix out.
        has_no_in_use_suffix: bool = "hdfs.emptyInUseSuffix" or "false",
        /// A file ends this long after its first event. 0: off.
        roll_interval: Seconds = "hdfs.rollInterval" or "30",
        /// A file ends once its bodies have this many bytes. 0: off.
        roll_size: i64 = "hdfs.rollSize" or "134217728",
        /// A file ends once it has this many events. 0: off.
        roll_count: i64 = "hdfs.rollCount" or "0",
        /// A file ends this long after its last event. 0: off.
        idle_timeout: Seconds = "hdfs.idleTimeout" or "0",
        /// No file stays in use longer, whatever the roll keys say. 0: off. Not in Flume.
        max_in_use_time: Seconds = "hdfs.maxInUseTime" or "3600",
        /// Beyond this many unfinished files, the least recently used one ends.
        max_open_files: usize = "hdfs.maxOpenFiles" or "5000",
        /// Rounds the time in escapes down, except in `%t`.
        rounds: bool = "hdfs.round" or "false",
        /// To a multiple of this many units.
        round_value: u64 = "hdfs.roundValue" or "1",
        /// The unit of rounding.
        round_unit: Unit = "hdfs.roundUnit" or "second",
        /// The zone of the time in escapes. Unset: the agent's.
        zone: Option<Zone> = "hdfs.timeZone",
        /// Takes the time that the event entered the log, even if it has a `timestamp` header.
        ignores_timestamp_header: bool = "hdfs.useLocalTimeStamp" or "false",
    }
}

pub(crate) const KIND: Kind<Box<dyn Sink>> = Kind {
    names: &["hdfs", "org.apache.flume.sink.hdfs.HDFSEventSink"],
    about: "Writes rolling files to HDFS, to S3 or to a local folder. Each event reaches a final file exactly once.",
    keys: join_keys![Settings::KEYS, HDFS_KEYS, CLUSTER_KEYS, S3_KEYS],
    ignored: &[
        Ignored::batch_sizes(&["hdfs.batchSize"]),
        Ignored { keys: &["hdfs.minBlockReplicas"], reason: "files roll by the roll keys alone" },
        Ignored {
            keys: &["hdfs.threadsPoolSize", "hdfs.rollTimerPoolSize"],
            reason: "the sink sizes its own pools",
        },
        Ignored {
            keys: &["hdfs.closeTries", "hdfs.retryInterval"],
            reason: "a file is tried until it is complete",
        },
        Ignored { keys: &["hdfs.useRawLocalFileSystem"], reason: "local files never get a checksum file" },
    ],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Sink>> {
    // An error stops the start whatever is returned, so each check goes on to the next.
    let settings = Settings::read(section)?;
    if settings.max_open_files == 0 {
        section.refuse::<()>("hdfs.maxOpenFiles", "must be 1 or more");
    }

    let in_s3 = Location::of(&settings.path).map(|location| location.without_keys());
    settings.explain(section, in_s3.is_some());

    let (root, store, folder) = locate(&settings.path, section, environment)?;
    let folder = section.check("hdfs.path", root.template(&folder));
    let prefix = section.check("hdfs.filePrefix", root.template(&settings.file_prefix));
    let format = FormatKeys::HDFS.read(section, &root, &store, environment);
    let naming = settings.naming(section, &root, format.as_ref());
    let rounding =
        settings.rounds.then(|| Rounding::new(settings.round_unit, settings.round_value)).transpose();
    let clock = Clock {
        rounding: section.check("hdfs.roundValue", rounding)?,
        zone: settings.zone.as_ref().unwrap_or(&environment.zone).0.clone(),
        ignores_header: settings.ignores_timestamp_header,
    };
    let router = Router::new(folder?.join(prefix?), clock, root.allows_colons());

    let destination = Destination { store, root, naming, roll: settings.roll(), format: format? };
    let (max_buckets, max_open_files) = (settings.max_open_files, environment.max_open_files);
    Some(Box::new(RollingSink::new(
        in_s3.unwrap_or(settings.path),
        Blueprint { router, destination: destination.fitted(), max_buckets, max_open_files },
    )))
}

impl Settings {
    /// Points out the defaults that are not Flume's, and the roll limits that make a flood of files.
    fn explain(&self, section: &mut Section<'_>, is_s3: bool) {
        for (key, here, flume) in [
            ("hdfs.rollSize", "128 MiB", "1 KiB"),
            ("hdfs.rollCount", "no limit", "10 events"),
            ("hdfs.inUsePrefix", "a dot", "nothing"),
        ] {
            if !(section.is_set(key) || is_s3 && key == "hdfs.inUsePrefix") {
                section.note(key, format_args!("is not set, which means {here} here and {flume} in Flume"));
            }
        }
        for key in ["hdfs.inUsePrefix", "hdfs.inUseSuffix", "hdfs.emptyInUseSuffix"] {
            if is_s3 && section.is_set(key) {
                section.note(key, "has no effect: S3 shows no file before it is complete");
            }
        }
        if self.ignores_timestamp_header {
            section.note(
                "hdfs.useLocalTimeStamp",
                "is the time at which an event entered the log, not at which it is written",
            );
        }
        if self
            .max_in_use_time
            .0
            .is_some_and(|most| self.roll_interval.0.is_none_or(|interval| interval > most))
        {
            section.note(
                "hdfs.rollInterval",
                "no file stays in use longer than hdfs.maxInUseTime, an hour unless it is set",
            );
        }
        for (key, limit, tiny) in
            [("hdfs.rollSize", self.roll_size, 1024), ("hdfs.rollCount", self.roll_count, 10)]
        {
            if (1..=tiny).contains(&limit) {
                section.note(key, "makes very many small files, each a burden on the NameNode; remove it for files of 128 MiB");
            }
        }
    }

    fn naming(&self, section: &mut Section<'_>, root: &Root, format: Option<&Format>) -> Naming {
        let naming = Naming {
            suffix: self
                .file_suffix
                .as_deref()
                .or(format.map(Format::extension))
                .unwrap_or_default()
                .to_owned(),
            in_use_prefix: self.in_use_prefix.clone(),
            in_use_suffix: if self.has_no_in_use_suffix { String::new() } else { self.in_use_suffix.clone() },
            tag: None,
        };
        let affixes = [
            ("hdfs.fileSuffix", &naming.suffix),
            ("hdfs.inUsePrefix", &naming.in_use_prefix),
            ("hdfs.inUseSuffix", &naming.in_use_suffix),
        ];
        for (key, affix) in affixes {
            if let Some(bad) =
                affix.chars().find(|&c| c == '/' || c.is_control() || c == ':' && !root.allows_colons())
            {
                section.refuse::<()>(key, format_args!("{bad:?} cannot be part of a file name"));
            }
        }
        let room = MAX_AFFIX_BYTES
            - if format.is_some_and(|format| format.has_index) { INDEX_SUFFIX.len() } else { 0 };
        if affixes.iter().map(|(_, affix)| affix.len()).sum::<usize>() > room {
            let message = format!("with the in-use prefix and suffix, this may have {room} bytes");
            section.refuse::<()>("hdfs.fileSuffix", message);
        }
        naming
    }

    fn roll(&self) -> Roll {
        let limit = |value: i64| if value > 0 { value as u64 } else { u64::MAX };
        Roll {
            max_events: limit(self.roll_count),
            max_body_bytes: limit(self.roll_size),
            max_age: [self.roll_interval.0, self.max_in_use_time.0].into_iter().flatten().min(),
            max_idle: self.idle_timeout.0,
        }
    }
}
