//! Hadoop's own daemons and client, through `tests/hadoop/hadoop.sh`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hadoop/hadoop.sh");

pub fn script(verb: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.arg(verb);
    command
}

/// A NameNode and its DataNodes on loopback. They end when this is dropped.
pub struct Cluster {
    pub url: String,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Cluster {
    pub fn start(dir: &Path, options: &[&str]) -> Self {
        Self::start_by(&mut script("cluster"), dir, options)
    }

    /// With the script's `cluster` or `cluster-2`, in an environment of the caller's.
    pub fn start_by(command: &mut Command, dir: &Path, options: &[&str]) -> Self {
        let mut child =
            command.arg(dir).args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut cluster =
            Self { url: String::new(), answers: BufReader::new(child.stdout.take().unwrap()), child };
        cluster.url = cluster.answer();
        assert!(
            cluster.url.starts_with("hdfs://127.0.0.1:"),
            "the cluster did not start; it needs java and mvn"
        );
        cluster
    }

    /// Sends one of the script's commands, such as `stop-namenode`, and returns the answer.
    pub fn ask(&mut self, command: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        let answer = self.answer();
        assert!(!answer.is_empty() && !answer.starts_with("error"), "{command}: {answer}");
        answer
    }

    /// Runs one of Hadoop's commands, such as `dfs -ls /`, and returns what it prints.
    pub fn run(&mut self, command: &str) -> String {
        self.ask(command).trim_start_matches("ok").trim_start().replace('\t', "\n")
    }

    /// The path and size of each file under `folder`.
    pub fn files(&mut self, folder: &str) -> Vec<(String, usize)> {
        // Tests ask in a loop, and should leave the cores to the daemons.
        std::thread::sleep(std::time::Duration::from_millis(100));
        self.run(&format!("dfs -mkdir -p {folder}"));
        let listing = self.run(&format!("dfs -ls -R {folder}"));
        let file = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            (words[7].to_owned(), words[4].parse().unwrap())
        };
        listing.lines().filter(|line| line.starts_with('-')).map(file).collect()
    }

    pub fn fsyncs(&mut self) -> usize {
        self.ask("fsyncs").parse().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs `hdfs dfs`, and returns what it prints.
pub fn dfs(arguments: &[&str]) -> String {
    let output = script("dfs").args(arguments).output().unwrap();
    assert!(output.status.success(), "dfs {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// One of Hadoop's configuration files.
pub fn site_xml(settings: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<property><name>{name}</name><value>{value}</value></property>\n")
    };
    format!("<configuration>\n{}</configuration>\n", settings.iter().map(property).collect::<String>())
}
