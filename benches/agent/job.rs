//! The real binary, on a configuration of one source, one channel and one sink.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::common::scratch;
use crate::input::Input;
use crate::process::{Cost, Process, visible_bytes};

pub const HDFS_SINK: &str = "
    sinks.k.type = hdfs
    sinks.k.hdfs.path = file://{work}/out/%Y-%m-%d/%H
    sinks.k.hdfs.fileType = DataStream";

pub const FILE_ROLL_SINK: &str = "
    sinks.k.type = file_roll
    sinks.k.sink.directory = {work}/out";

pub struct Job {
    work: TempDir,
}

impl Job {
    /// `keys` lack the agent's name, and have `{work}` for the scratch folder.
    pub fn new(keys: &str) -> Self {
        let job = Self { work: scratch() };
        let wiring = "sources = r\nchannels = c\nsinks = k\nchannels.c.type = file\nsources.r.channels = c\nsinks.k.channel = c";
        let lines = wiring.lines().chain(keys.lines()).map(str::trim).filter(|line| !line.is_empty());
        let text: String = lines.map(|line| format!("a.{line}\n")).collect();
        fs::write(job.path("agent.conf"), text.replace("{work}", job.work.path().to_str().unwrap())).unwrap();
        fs::create_dir(job.path("out")).unwrap();
        job
    }

    pub fn tailing(input: &Input, keys: &str) -> Self {
        Self::new(&format!(
            "sources.r.type = taildir
             sources.r.filegroups = g
             sources.r.filegroups.g = {}/.*log
             sources.r.positionFile = {{work}}/positions.json
             {keys}",
            input.dir.path().display()
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    pub fn command(&self) -> Command {
        self.tool("agent")
    }

    /// Apache Flume on the same configuration.
    pub fn flume(&self) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flume/flume.sh"));
        command.args(["agent", "-n", "a", "-f"]).arg(self.path("agent.conf"));
        command
    }

    /// A command on this job's configuration. Its words are split at blanks.
    pub fn tool(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flumen"));
        command
            .args(words.split(' '))
            .arg("-f")
            .arg(self.path("agent.conf"))
            .arg("--data-dir")
            .arg(self.path("data"));
        command
    }

    /// From the start of the process to its exit.
    pub fn drain(&self) -> Cost {
        Process::start(self.command().arg("--drain")).finish()
    }

    /// From the start of the process until final files hold `bytes`.
    pub fn run_until_final(&self, bytes: u64) -> Cost {
        Process::start(&mut self.command())
            .watch(Duration::from_secs(120), |_| visible_bytes(&self.path("out")) as f64 / bytes as f64)
    }
}
