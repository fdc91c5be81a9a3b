//! The `file_roll` sink. It writes under the final name, so that `tail -f` works, and commits by
//! recording the file's length.

mod tail;
mod watch;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use flumen_component::{
    Environment, Ignored, Kind, Printable, Seconds, Section, choice, join_keys, settings,
};
use flumen_host::Instant;
use flumen_host::disk::{self, Access};
use flumen_wal::{Change, Event, Events, OffsetSet};
use jiff::Timestamp;

use crate::format::{Encoder, FILE_ROLL_KEYS, Format, FormatKeys, Shape};
use crate::rolling::Refused;
use crate::store::{Appender, Root};
use crate::template::Template;
use crate::{Blueprint, Channel, Pace, Sink};
pub(crate) use tail::Tail;
use watch::{Upset, Watch};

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
        /// Put after each name, with a dot. Unset: the codec's extension.
        extension: Option<String> = "sink.pathManager.extension",
    }
}

pub(crate) const KIND: Kind<Box<dyn Sink>> = Kind {
    names: &["file_roll", "org.apache.flume.sink.RollingFileSink"],
    about: "Writes local files under their final names, so that `tail -f` works. Each event is in them exactly once.",
    keys: join_keys![Settings::KEYS, FILE_ROLL_KEYS],
    ignored: &[Ignored::batch_sizes(&["sink.batchSize", "batchSize"])],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Sink>> {
    let store = Root::Local.store(&environment.disk, None);
    let format = FormatKeys::FILE_ROLL.read(section, &Root::Local, &store, environment);
    let (settings, format) = (Settings::read(section)?, format?);
    if !settings.directory.is_dir() {
        section.warn(
            "sink.directory",
            format_args!("{:?} is not there yet; events wait until it is", settings.directory),
        );
    }
    let (environment, series) = (environment.clone(), now().as_millisecond().to_string());
    Some(Box::new(FileRoll {
        settings,
        format,
        environment,
        series,
        number: 0,
        file: None,
        failed: None,
        refused: Refused::default(),
    }))
}

/// Fails if the folder is absent, as on a disk that is not mounted yet. Its files may well be there.
pub(crate) fn require_folder(channel: &Channel<'_>, folder: &Path) -> Result<()> {
    let found = match channel.disk().stat(folder) {
        Ok(stat) if stat.kind != disk::Kind::Folder => Err(ErrorKind::NotADirectory.into()),
        found => found.map(drop),
    };
    found.with_context(|| format!("cannot use the folder {}", folder.display()))
}

fn now() -> Timestamp {
    Timestamp::from_millisecond(flumen_host::now_ms()).unwrap_or_default()
}

struct FileRoll {
    settings: Settings,
    format: Format,
    environment: Environment,
    /// The time in the last name, and the number after it.
    series: String,
    number: u64,
    file: Option<OpenFile>,
    /// A file that a failure left with bytes past its recorded length.
    failed: Option<Tail>,
    refused: Refused,
}

struct OpenFile {
    encoder: Encoder<Appender>,
    shape: Shape,
    /// Absent for plain lines.
    watch: Option<Watch>,
    /// As last recorded.
    tail: Tail,
    unrecorded: OffsetSet,
    unrecorded_bytes: u64,
    opened_at: Instant,
    recorded_at: Instant,
}

impl FileRoll {
    /// What each name begins and ends with.
    fn affixes(&self) -> (&str, String) {
        let extension = self.settings.extension.as_ref().map(|extension| format!(".{extension}"));
        let prefix = self.settings.prefix.as_deref().unwrap_or_default();
        (prefix, extension.unwrap_or_else(|| self.format.extension().to_owned()))
    }

    fn next_path(&mut self) -> PathBuf {
        if self.settings.path_manager == PathManager::RollTime {
            let series =
                now().to_zoned_datetime(self.environment.zone.0.clone()).strftime("%Y%m%d%H%M%S").to_string();
            if series != self.series {
                (self.series, self.number) = (series, 0);
            }
        }
        self.number += 1;
        let (prefix, extension) = self.affixes();
        self.settings.directory.join(format!("{prefix}{}-{}{extension}", self.series, self.number))
    }

    fn open(&mut self, first: Event<'_>, shape: Shape, channel: &mut Channel<'_>) -> Result<OpenFile> {
        require_folder(channel, &self.settings.directory)?;
        loop {
            let mut tail = Tail {
                sink: channel.sink_name().to_owned(),
                path: self.next_path(),
                length: None,
                lines: self.format.plain_lines(),
                trailer: Vec::new(),
                has_index: self.format.has_index,
            };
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
            let (watch, file) = match tail.lines {
                Some(_) => (None, file),
                None => Watch::begin(channel.disk(), &tail.path, file)
                    .map(|(watch, file)| (Some(watch), file))
                    .with_context(|| tail.cannot_write())?,
            };
            // The index is read from the finished file, which may stay open for ever.
            let encoder = Encoder::new(&self.format.without_index(), first, Appender::new(file))
                .with_context(|| tail.cannot_write())?;
            self.failed = None;
            channel.meter.opened_files.add(1);
            let (opened_at, unrecorded) = (Instant::now(), OffsetSet::default());
            return Ok(OpenFile {
                encoder,
                shape,
                watch,
                tail,
                unrecorded,
                unrecorded_bytes: 0,
                opened_at,
                recorded_at: opened_at,
            });
        }
    }

    fn close(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        self.record(true, channel)?;
        if self.file.take().is_some() {
            channel.meter.closed_files.add(1);
        }
        Ok(())
    }

    fn record(&mut self, is_last: bool, channel: &mut Channel<'_>) -> Result<()> {
        self.leave_if_upset(channel)?;
        let Some(file) = &mut self.file else { return Ok(()) };
        let upset = file.record(is_last, channel)?;
        upset.map_or(Ok(()), |upset| self.leave(upset, channel))
    }

    /// Returns whether it has left the file.
    fn leave_if_upset(&mut self, channel: &mut Channel<'_>) -> Result<bool> {
        let Some(upset) = self.file.as_ref().map_or(Ok(None), OpenFile::upset)? else { return Ok(false) };
        self.leave(upset, channel).map(|()| true)
    }

    /// Gives up a file that another program has been at, and gives its unrecorded events back.
    fn leave(&mut self, upset: Upset, channel: &mut Channel<'_>) -> Result<()> {
        let Some(OpenFile { encoder, watch: Some(watch), tail, unrecorded, .. }) = self.file.take() else {
            unreachable!("only a watched file is upset")
        };
        drop(encoder);
        tracing::warn!(
            "another program has {} {} while it was open; its last {} events and all later ones go into a new file",
            if upset == Upset::Cut { "truncated" } else { "moved or removed" },
            Printable(tail.path.display()),
            unrecorded.len()
        );
        if upset == Upset::Cut {
            self.failed = Some(tail);
            self.settle_failed(channel)?;
        } else {
            // Recovery must not cut whatever has the name now.
            channel.record(&[Change::Delete(tail.key())])?;
            watch.end_at(&tail).with_context(|| tail.cannot_write())?;
        }
        channel.give_back(&unrecorded);
        channel.meter.closed_files.add(1);
        Ok(())
    }

    fn write_run(&mut self, events: Events<'_>, shape: Shape, channel: &mut Channel<'_>) -> Result<()> {
        // Events written to a file that someone has deleted would be lost.
        if self
            .file
            .as_ref()
            .is_some_and(|file| file.shape != shape || channel.disk().stat(&file.tail.path).is_err())
        {
            self.close(channel)?;
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => self.open(events.iter().next().expect("a run has events"), shape, channel)?,
        };
        let file = self.file.insert(file);
        file.unrecorded.insert(events.offsets());
        file.unrecorded_bytes += events.text().len() as u64;
        file.encoder.write(events).with_context(|| file.tail.cannot_write())
    }

    fn tend_file(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        let now = Instant::now();
        if pace != Pace::Busy && self.leave_if_upset(channel)? {
            return Ok(Some(now));
        }
        let Some(file) = &mut self.file else { return Ok(None) };
        let roll_at = self.settings.roll_interval.0.map(|interval| file.opened_at + interval);
        if pace == Pace::Stop || roll_at.is_some_and(|roll_at| roll_at <= now) {
            // Events may have been given back.
            return self.close(channel).map(|()| Some(now));
        }
        if file.unrecorded.is_empty() {
            file.encoder.rest().with_context(|| file.tail.cannot_write())?;
            return Ok(roll_at);
        }
        let record_at = file.recorded_at + RECORD_PERIOD;
        let is_wanted = file.unrecorded.first().is_some_and(|oldest| pace.wants_delivered(oldest));
        if is_wanted || record_at <= now || file.unrecorded_bytes >= RECORD_BYTES {
            self.record(false, channel)?;
            return Ok(if self.file.is_some() { roll_at } else { Some(now) });
        }
        if pace != Pace::Busy {
            file.encoder.file().write_out().with_context(|| file.tail.cannot_write())?;
        }
        Ok(Some(roll_at.map_or(record_at, |roll_at| roll_at.min(record_at))))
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
    fn upset(&self) -> Result<Option<Upset>> {
        self.watch.as_ref().map_or(Ok(None), Watch::upset).with_context(|| self.tail.cannot_write())
    }

    /// Syncs, and records the length with the events that it covers. If this is the `last` time,
    /// the file is completed, and needs no record any more. Of an upset file nothing is recorded.
    fn record(&mut self, is_last: bool, channel: &mut Channel<'_>) -> Result<Option<Upset>> {
        let trailer = self.encoder.settle().with_context(|| self.tail.cannot_write())?;
        let appender = self.encoder.file();
        let length = appender.len();
        if is_last {
            appender.write_all(&trailer).with_context(|| self.tail.cannot_write())?;
        }
        appender.sync("roll-file").with_context(|| format!("cannot sync {}", self.tail.path.display()))?;
        if let Some(upset) = self.upset()? {
            return Ok(Some(upset));
        }
        if is_last {
            self.tail
                .write_index(length, channel)
                .with_context(|| format!("cannot index {}", self.tail.path.display()))?;
        }
        (self.tail.length, self.tail.trailer) = (Some(length), trailer);
        (self.unrecorded_bytes, self.recorded_at) = (0, Instant::now());
        let change = if is_last { Change::Delete(self.tail.key()) } else { self.tail.change() };
        self.tail.deliver(std::mem::take(&mut self.unrecorded), change, channel).map(|()| None)
    }
}

impl Sink for FileRoll {
    fn destination(&self) -> String {
        self.settings.directory.display().to_string()
    }

    fn write(&mut self, mut events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        self.settle_failed(channel)?;
        if self.leave_if_upset(channel)? {
            // So that they come again after the older ones.
            channel.give_back(&events.offsets().into());
            return Ok(());
        }
        while let Some((run, shape)) = self.refused.sift(&mut events, &self.format)? {
            self.write_run(run, shape, channel)?;
        }
        Ok(())
    }

    fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        self.settle_failed(channel)?;
        let due = [self.tend_file(pace, channel)?, self.refused.tend(pace, channel)?];
        Ok(due.into_iter().flatten().min())
    }

    fn has_room(&self) -> bool {
        self.refused.has_room()
    }

    fn trouble(&self) -> Option<&str> {
        self.refused.trouble()
    }

    fn abandon(&mut self) {
        self.refused = Refused::default();
        if let Some(file) = self.file.take() {
            self.failed = Some(file.tail);
        }
    }

    fn blueprint(&self) -> Option<Blueprint> {
        let (prefix, extension) = self.affixes();
        let stem = self.settings.directory.join(format!("{prefix}export"));
        let template = Template::literal(&stem.to_string_lossy());
        Some(Blueprint::plain(Root::Local, template, extension, self.format.clone(), &self.environment))
    }
}
