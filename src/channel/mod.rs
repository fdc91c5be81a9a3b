//! The channel types, which are all made of the log.

mod kafka;

use std::path::PathBuf;
use std::time::Duration;

use flumen_component::{Environment, Ignored, Kind, Registry, Section, Value, settings};
use flumen_wal::Options;

pub(crate) use kafka::Ends;

/// A smaller log could not hold its own bookkeeping and a batch.
const MIN_MAX_BYTES: u64 = 1 << 20;

settings! {
    struct Settings {
        /// Without `--data-dir`, the log is kept in a folder of its own under the first of these. Flume's files there are not touched.
        data_dirs: Option<String> = "dataDirs",
        /// Intake stops while the log takes this many bytes. Not in Flume.
        max_bytes: Option<u64> = "maxBytes",
        /// Intake stops while the disk has no more than this many bytes free. Unset: 5% of the disk, within 500 MiB and 5 GiB.
        min_free_bytes: Option<u64> = "minimumRequiredSpace",
        /// Delivered events stay in the log for this many seconds. Not in Flume.
        retention_seconds: u64 = "retentionSeconds" or "604800",
        /// Delivered events take at most this many bytes. Unset: the lesser of 10 GiB and a tenth of the disk. Not in Flume.
        retention_bytes: Option<u64> = "retentionBytes",
        /// Sources and sinks that have more dead letters wait once those take this many bytes. Not in Flume.
        dead_letter_bytes: u64 = "deadLetterBytes" or "1073741824",
    }
}

/// Every type of channel.
pub(crate) static CHANNELS: Registry<Channel> =
    Registry::new(&[KIND, kafka::KIND], &["jdbc"], "every channel is the log, so set this key to file");

const KIND: Kind<Channel> = Kind {
    names: &[
        "file",
        "memory",
        "spillablememory",
        "org.apache.flume.channel.file.FileChannel",
        "org.apache.flume.channel.MemoryChannel",
        "org.apache.flume.channel.SpillableMemoryChannel",
    ],
    about: "The write-ahead log, whichever of the three types is named. Every event is synced before it is acknowledged.",
    keys: Settings::KEYS,
    ignored: &[
        Ignored {
            keys: &[
                "capacity",
                "byteCapacity",
                "byteCapacityBufferPercentage",
                "memoryCapacity",
                "overflowCapacity",
                "overflowDeactivationThreshold",
                "avgEventSize",
            ],
            reason: "only the disk and maxBytes limit the log",
        },
        Ignored::batch_sizes(&["transactionCapacity"]),
        Ignored {
            keys: &["keep-alive", "overflowTimeout"],
            reason: "a source waits for room as long as it takes",
        },
        Ignored {
            keys: &[
                "checkpointDir",
                "checkpointInterval",
                "checkpointOnClose",
                "useDualCheckpoints",
                "backupCheckpointDir",
                "compressBackupCheckpoint",
                "maxFileSize",
                "use-fast-replay",
                "use-log-replay-v1",
            ],
            reason: "the log sizes its own segments, and each has a checkpoint",
        },
        Ignored { keys: &["fsyncPerTransaction", "fsyncInterval"], reason: "everything is synced" },
    ],
    build,
};

pub(crate) struct Channel {
    pub options: Options,
    pub dead_letter_bytes: u64,
    /// Where Flume keeps, or kept, this channel's events.
    pub flume_dirs: Vec<PathBuf>,
    /// Of a Kafka channel, until a plan has made parts of them.
    pub kafka: Option<Ends>,
}

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Channel> {
    if let Some(key) = section.keys_under("encryption.").first() {
        section.refuse::<()>(
            key,
            "the log cannot be encrypted; keep it on an encrypted volume, and remove the encryption keys",
        );
        section.ignore("encryption.*");
    }
    if section.get::<String>("type")?.is_some_and(|name| name.to_lowercase().contains("memory")) {
        section.note("type", "is the log on disk, as every channel is");
    }
    let settings = Settings::read(section)?;
    if settings.max_bytes.is_some_and(|max| max < MIN_MAX_BYTES) {
        return section.refuse("maxBytes", format_args!("must be {MIN_MAX_BYTES} or more"));
    }
    let dirs = settings
        .data_dirs
        .iter()
        .flat_map(|dirs| dirs.split(','))
        .map(str::trim)
        .filter(|dir| !dir.is_empty());
    Some(Channel {
        kafka: None,
        dead_letter_bytes: settings.dead_letter_bytes,
        flume_dirs: section.check("dataDirs", dirs.map(PathBuf::parse).collect())?,
        options: Options {
            disk: environment.disk.clone(),
            max_bytes: settings.max_bytes,
            min_free_bytes: settings.min_free_bytes,
            retention_time: Duration::from_secs(settings.retention_seconds),
            retention_bytes: settings.retention_bytes,
            ..Options::default()
        },
    })
}
