//! An agent to be crashed: a Flume configuration drawn from a seed, with logs so small that they
//! roll, compress and expire every few moments.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use flumen_host::disk::{Access, Disk};
use flumen_wal::Options;

use super::audit::Audit;
use super::ledger::{Ledger, STREAMS};
use crate::plan::{Plan, Setup};

/// The first streams are files.
pub(super) const FILE_STREAMS: usize = 2;

const CHANNELS: [&str; 2] = ["first", "second"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sink {
    Hdfs,
    FileRoll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rotation {
    Never,
    Rename,
    CopyAndTruncate,
    /// The pattern covers every generation, and each is deleted once the position file says that
    /// it has been read. From then on the log has the only copy.
    RenameAndDelete,
}

/// The sinks that compete for each channel. The source feeds every channel.
pub(super) type Layout = &'static [&'static [Sink]];

pub(super) struct Scenario {
    root: PathBuf,
    pub rotation: Rotation,
    layout: Layout,
    setup: Setup,
    log_options: Options,
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    pub(super) fn draw(root: &Path, layout: Layout, rng: &mut Rng) -> Self {
        use Rotation::{CopyAndTruncate, Never, Rename, RenameAndDelete};
        let rotation = pick(rng, &[Never, Rename, CopyAndTruncate, RenameAndDelete, RenameAndDelete]);
        let mut setup = Setup::of_text(&configuration(root, layout, rotation, rng), root.join("data"));
        // Few descriptors make buckets wait, and be read back from the log.
        setup.environment.max_open_files = pick(rng, &[4, 6, 64]);
        let mut log_options = Options {
            segment_bytes: pick(rng, &[2 << 10, 8 << 10, 32 << 10]),
            cache_bytes: pick(rng, &[8 << 10, 1 << 20]),
            min_free_bytes: Some(pick(rng, &[0, 64 << 10])),
            retention_time: Duration::MAX,
            ..Default::default()
        };
        if rng.u8(..3) > 0 {
            log_options.max_bytes = pick(rng, &[None, Some(256 << 10)]);
            log_options.retention_time = Duration::from_secs(pick(rng, &[0, 2, 3600]));
            log_options.retention_bytes = pick(rng, &[None, Some(0), Some(16 << 10)]);
        }
        Self { root: root.to_owned(), rotation, layout, setup, log_options }
    }

    /// Whether the logs keep what they have delivered, as they do by default.
    pub(super) fn retains(&self) -> bool {
        let Options { retention_time, retention_bytes, max_bytes, .. } = self.log_options;
        (retention_time, retention_bytes, max_bytes) == (Duration::MAX, None, None)
    }

    pub(super) fn input_dir(&self) -> PathBuf {
        self.root.join("in")
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        self.root.join("data")
    }

    pub(super) fn output_dir(&self) -> PathBuf {
        self.root.join("out")
    }

    pub(super) fn position_file(&self) -> PathBuf {
        self.data_dir().join("positions.json")
    }

    pub(super) fn log_dirs(&self) -> impl Iterator<Item = PathBuf> {
        CHANNELS[..self.layout.len()].iter().map(|channel| self.data_dir().join(channel))
    }

    fn outputs(&self) -> impl Iterator<Item = PathBuf> {
        CHANNELS[..self.layout.len()].iter().map(|channel| self.output_dir().join(channel))
    }

    /// Makes the folders that the agent waits for.
    pub(super) fn prepare(&self, disk: &dyn Disk) -> io::Result<()> {
        self.outputs().chain([self.input_dir()]).try_for_each(|dir| disk.ensure_dir(&dir, Access::Owner))
    }

    pub(super) fn plan(&self, disk: &Arc<dyn Disk>) -> Result<Plan> {
        let mut setup = self.setup.clone();
        setup.environment.disk = Arc::clone(disk);
        let mut plan = setup.plan_quietly()?;
        for planned in &mut plan.channels {
            planned.channel.options = Options { disk: Arc::clone(disk), ..self.log_options.clone() };
        }
        Ok(plan)
    }

    /// Each channel must have delivered the whole ledger.
    pub(super) fn audit(&self, disk: &dyn Disk, ledger: &Ledger) -> io::Result<Audit> {
        let mut audit = Audit::default();
        for (out, sinks) in self.outputs().zip(self.layout) {
            // Order holds within one input file, and while no other sink gives events back.
            let is_ordered =
                |stream| sinks.len() == 1 && (stream == FILE_STREAMS || self.rotation == Rotation::Never);
            audit += Audit::of(disk, &out, ledger, std::array::from_fn(is_ordered))?;
        }
        Ok(audit)
    }
}

fn configuration(root: &Path, layout: Layout, rotation: Rotation, rng: &mut Rng) -> String {
    // In escapes, so that the folder's name stays a name whatever it holds.
    let root: String = root.to_string_lossy().encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let template_root = root.replace("\\u0025", "%%");
    let (mut text, mut sinks) = (String::new(), Vec::new());
    let mut set =
        |key: &str, value: &str| writeln!(text, "a.{key} = {value}").expect("memory takes any write");
    let channels = CHANNELS[..layout.len()].join(" ");
    set("channels", &channels);
    set("sources", "tail");
    set("sources.tail.type", "taildir");
    set("sources.tail.channels", &channels);
    set("sources.tail.positionFile", &format!("{root}/data/positions.json"));
    set("sources.tail.writePosInterval", "300");
    set("sources.tail.filegroups", &STREAMS[..FILE_STREAMS].join(" "));
    for stream in &STREAMS[..FILE_STREAMS] {
        let generations = if rotation == Rotation::RenameAndDelete { ".*" } else { "" };
        set(&format!("sources.tail.filegroups.{stream}"), &format!("{root}/in/{stream}[.]log{generations}"));
        set(&format!("sources.tail.headers.{stream}.bucket"), stream);
    }
    for (channel, kinds) in CHANNELS.iter().zip(layout) {
        set(&format!("channels.{channel}.type"), "file");
        let buckets = pick(rng, &["", "/%{bucket}", "/%S/%{bucket}"]);
        for (index, kind) in kinds.iter().enumerate() {
            let sink = format!("{channel}{index}");
            let mut set = |key: &str, value: &str| set(&format!("sinks.{sink}.{key}"), value);
            set("channel", channel);
            if *kind == Sink::Hdfs {
                set("type", "hdfs");
                set("hdfs.path", &format!("file://{template_root}/out/{channel}{buckets}"));
                set("hdfs.fileType", "DataStream");
                set("hdfs.rollCount", pick(rng, &["15", "60", "400"]));
                set("hdfs.rollInterval", pick(rng, &["1", "1", "30"]));
            } else {
                set("type", "file_roll");
                set("sink.directory", &format!("{root}/out/{channel}"));
                set("sink.rollInterval", pick(rng, &["0", "1", "2"]));
            }
            sinks.push(sink);
        }
    }
    set("sinks", &sinks.join(" "));
    text
}
