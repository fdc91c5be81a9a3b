//! Hadoop's own daemons and client, through `tests/hadoop/hadoop.sh`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hadoop/hadoop.sh");

/// A NameNode and its DataNodes on loopback. They end when this is dropped.
pub struct Cluster {
    pub url: String,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Cluster {
    pub fn start(dir: &Path, options: &[&str]) -> Self {
        let mut command = Command::new(SCRIPT);
        let mut child = command
            .arg("cluster")
            .arg(dir)
            .args(options)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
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
    let output = Command::new(SCRIPT).arg("dfs").args(arguments).output().unwrap();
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
