//! The `file_roll` sink. It writes under the final name, so that `tail -f` works, and commits by
//! recording the file's length.

mod tail;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use flumen_component::{Environment, Ignored, Kind, Seconds, Section, choice, settings};
use flumen_host::Instant;
use flumen_host::disk::{self, Access};
use flumen_wal::{Change, Events, OffsetSet};
use jiff::Timestamp;

use crate::format::{Format, Serializer};
use crate::store::{Appender, Root};
use crate::template::Template;
use crate::{Blueprint, Channel, Pace, Sink};
pub(crate) use tail::Tail;

/// The length is recorded this often, and after this many bytes, which bounds recovery's work.
const RECORD_PERIOD: Duration = Duration::from_secs(1);
const RECORD_BYTES: u64 = 128 << 20;

choice! {
    enum PathManager { Default = "DEFAULT", RollTime = "ROLLTIME" }
}

settings! {
    struct Settings {
        /// The folder. It is waited for, not created.
        directory: PathBuf = "sink.directory",
        /// A file ends this long after its first event. 0: one file for each run of the agent.
        roll_interval: Seconds = "sink.rollInterval" or "30",
        /// `DEFAULT` names files `<start in milliseconds>-<n>`, and `ROLLTIME` `<yyyyMMddHHmmss>-<n>`.
        path_manager: PathManager = "sink.pathManager" or "DEFAULT",
        /// Put before each name.
        prefix: Option<String> = "sink.pathManager.prefix",
        /// Put after each name, with a dot.
        extension: Option<String> = "sink.pathManager.extension",
        /// How each event is written.
        serializer: Serializer = "sink.serializer" or "text",
        /// Ends each event with a line feed.
        appends_newline: bool = "sink.serializer.appendNewline" or "true",
    }
}

pub(crate) const KIND: Kind<Box<dyn Sink>> = Kind {
    names: &["file_roll", "org.apache.flume.sink.RollingFileSink"],
    about: "Writes local files under their final names, so that `tail -f` works. Each event is in them exactly once.",
    keys: Settings::KEYS,
    ignored: &[Ignored::batch_sizes(&["sink.batchSize", "batchSize"])],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Sink>> {
    let settings = Settings::read(section)?;
    if !settings.directory.is_dir() {
        section.warn(
            "sink.directory",
            format_args!("{:?} is not there yet; events wait until it is", settings.directory),
        );
    }
    let (environment, series) = (environment.clone(), now().as_millisecond().to_string());
    Some(Box::new(FileRoll { settings, environment, series, number: 0, file: None, failed: None }))
}

/// Fails if the folder is absent, as on a disk that is not mounted yet. Its files may well be there.
pub(crate) fn require_folder(channel: &Channel<'_>, folder: &Path) -> Result<()> {
    let found = match channel.disk().stat(folder) {
        Ok(stat) if stat.kind != disk::Kind::Folder => Err(ErrorKind::NotADirectory.into()),
        found => found.map(drop),
    };
    found.with_context(|| format!("cannot use the folder {}", folder.display()))
}

impl Settings {
    fn format(&self) -> Format {
        Format { serializer: self.serializer, appends_newline: self.appends_newline }
    }

    /// What each name begins and ends with.
    fn affixes(&self) -> (&str, String) {
        let extension = self.extension.as_ref().map(|extension| format!(".{extension}"));
        (self.prefix.as_deref().unwrap_or_default(), extension.unwrap_or_default())
    }
}

fn now() -> Timestamp {
    Timestamp::from_millisecond(flumen_host::now_ms()).unwrap_or_default()
}

struct FileRoll {
    settings: Settings,
    environment: Environment,
    /// The time in the last name, and the number after it.
    series: String,
    number: u64,
    file: Option<OpenFile>,
    /// A file that a failure left with bytes past its recorded length.
    failed: Option<Tail>,
}

struct OpenFile {
    appender: Appender,
    /// As last recorded.
    tail: Tail,
    unrecorded: OffsetSet,
    opened_at: Instant,
    recorded_at: Instant,
}

impl FileRoll {
    fn next_path(&mut self) -> PathBuf {
        if self.settings.path_manager == PathManager::RollTime {
            let series =
                now().to_zoned_datetime(self.environment.zone.0.clone()).strftime("%Y%m%d%H%M%S").to_string();
            if series != self.series {
                (self.series, self.number) = (series, 0);
            }
        }
        self.number += 1;
        let (prefix, extension) = self.settings.affixes();
        self.settings.directory.join(format!("{prefix}{}-{}{extension}", self.series, self.number))
    }

    fn open(&mut self, channel: &mut Channel<'_>) -> Result<OpenFile> {
        let format = self.settings.format();
        require_folder(channel, &self.settings.directory)?;
        loop {
            let mut tail =
                Tail { sink: channel.sink_name().to_owned(), path: self.next_path(), length: None, format };
            if channel.disk().stat(&tail.path).is_ok() {
                continue;
            }
            channel.record_durably(&[tail.change()])?;
            let file = match channel.disk().create(&tail.path, Access::Shared) {
                Ok(file) => file,
                Err(error) => {
                    channel.record(&[Change::Delete(tail.key())])?;
                    if error.kind() == ErrorKind::AlreadyExists {
                        continue;
                    }
                    return Err(error).with_context(|| format!("cannot create {}", tail.path.display()));
                }
            };
            // Only now is the file known to be ours, and may recovery cut it.
            tail.length = Some(0);
            self.failed = Some(tail.clone());
            tail.sync_folder(channel, "roll-name")?;
            channel.record_durably(&[tail.change()])?;
            self.failed = None;
            channel.meter.opened_files.add(1);
            let (opened_at, unrecorded) = (Instant::now(), OffsetSet::default());
            return Ok(OpenFile {
                appender: Appender::new(file),
                tail,
                unrecorded,
                opened_at,
                recorded_at: opened_at,
            });
        }
    }

    fn settle_failed(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        if let Some(tail) = &self.failed {
            require_folder(channel, tail.folder())?;
            tail.settle(None, channel)?;
            self.failed = None;
        }
        Ok(())
    }
}

impl OpenFile {
    /// Syncs, and records the length with the events that it covers. If this is the `last` time,
    /// the file needs no record any more.
    fn record(&mut self, is_last: bool, channel: &mut Channel<'_>) -> Result<()> {
        self.appender
            .sync("roll-file")
            .with_context(|| format!("cannot sync {}", self.tail.path.display()))?;
        (self.tail.length, self.recorded_at) = (Some(self.appender.len()), Instant::now());
        let change = if is_last { Change::Delete(self.tail.key()) } else { self.tail.change() };
        self.tail.deliver(std::mem::take(&mut self.unrecorded), change, channel)
    }
}

impl Sink for FileRoll {
    fn destination(&self) -> String {
        self.settings.directory.display().to_string()
    }

    fn write(&mut self, events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        // Events written to a file that someone has deleted would be lost.
        if self.file.as_ref().is_some_and(|file| channel.disk().stat(&file.tail.path).is_err()) {
            self.tend(Pace::Stop, channel)?;
        }
        self.settle_failed(channel)?;
        let file = match self.file.take() {
            Some(file) => file,
            None => self.open(channel)?,
        };
        let file = self.file.insert(file);
        file.unrecorded.insert(events.offsets());
        file.tail
            .format
            .write(events, &mut file.appender)
            .with_context(|| format!("cannot write {}", file.tail.path.display()))
    }

    fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        self.settle_failed(channel)?;
        let Some(file) = &mut self.file else { return Ok(None) };
        let now = Instant::now();
        let roll_at = self.settings.roll_interval.0.map(|interval| file.opened_at + interval);
        if pace == Pace::Stop || roll_at.is_some_and(|roll_at| roll_at <= now) {
            file.record(true, channel)?;
            channel.meter.closed_files.add(1);
            self.file = None;
            return Ok(None);
        }
        let context = |file: &OpenFile| format!("cannot write {}", file.tail.path.display());
        if file.unrecorded.is_empty() {
            file.appender.flush().with_context(|| context(file))?;
            return Ok(roll_at);
        }
        let (record_at, unrecorded_bytes) =
            (file.recorded_at + RECORD_PERIOD, file.appender.len() - file.tail.length.unwrap_or(0));
        let is_wanted = file.unrecorded.first().is_some_and(|oldest| pace.wants_delivered(oldest));
        if is_wanted || record_at <= now || unrecorded_bytes >= RECORD_BYTES {
            file.record(false, channel)?;
            return Ok(roll_at);
        }
        if pace != Pace::Busy {
            file.appender.write_out().with_context(|| context(file))?;
        }
        Ok(Some(roll_at.map_or(record_at, |roll_at| roll_at.min(record_at))))
    }

    fn abandon(&mut self) {
        if let Some(file) = self.file.take() {
            self.failed = Some(file.tail);
        }
    }

    fn blueprint(&self) -> Option<Blueprint> {
        let (prefix, extension) = self.settings.affixes();
        let stem = self.settings.directory.join(format!("{prefix}export"));
        let template = Template::literal(&stem.to_string_lossy());
        Some(Blueprint::plain(Root::Local, template, extension, self.settings.format(), &self.environment))
    }
}
