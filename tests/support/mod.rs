//! Runs the real binary in a scratch folder, and audits what it delivers.

pub mod events;
pub mod hadoop;
pub mod kafka;
pub mod kerberos;
pub mod lines;
pub mod link;
pub mod relay;
pub mod s3;
pub mod stored;
pub mod tls;
pub mod volume;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flumen_wal::Summary;
use flumen_wal::disk::OsDisk;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_flumen");

pub const FLUME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flume/flume.sh");

/// Tails `in/app.log`.
pub const TAIL: &str = r"
    sources.r.type = taildir
    sources.r.filegroups = g
    sources.r.filegroups.g = {dir}/in/app\\.log
    sources.r.positionFile = {dir}/positions.json";

/// Rolls into `out` every second.
pub const TO_FILES: &str = "
    sinks.k.type = hdfs
    sinks.k.hdfs.path = file://{dir}/out
    sinks.k.hdfs.fileType = DataStream
    sinks.k.hdfs.rollInterval = 1";

pub const TO_FILE_ROLL: &str = "
    sinks.k.type = file_roll
    sinks.k.sink.directory = {dir}/out";

pub const TO_NOWHERE: &str = "sinks.k.type = null";

/// A second channel `d`, whose sink `l` rolls into `second`.
pub const SECOND_CHANNEL: &str = "
    channels = c d
    sinks = k l
    sources.r.channels = c d
    channels.d.type = file
    channels.d.minimumRequiredSpace = 1048576
    sinks.l.channel = d
    sinks.l.type = hdfs
    sinks.l.hdfs.path = file://{dir}/second
    sinks.l.hdfs.fileType = DataStream";

/// The channel `c` is soon full, since its sink waits for the folder `later`.
pub const STALLED: &str = "
    channels.c.maxBytes = 1048576
    sinks.k.type = file_roll
    sinks.k.sink.directory = {dir}/later";

const WIRING: &str = "
    sources = r
    channels = c
    sinks = k
    sources.r.channels = c
    sinks.k.channel = c
    channels.c.type = file
    channels.c.minimumRequiredSpace = 1048576";

/// Only a bound on hanging: no test depends on how fast the machine is.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A host with folders `in` and `out`, and an agent `a` of source `r`, channel `c` and sink `k`.
pub struct Site {
    dir: TempDir,
    /// Put before the binary, to run it in another way.
    wrapper: Vec<String>,
    binary: PathBuf,
    user: Option<u32>,
}

impl Site {
    /// The keys lack the agent's name, and have `{dir}` for the site's folder. Later ones win.
    pub fn new(keys: &[&str]) -> Self {
        let site = Self {
            dir: tempfile::tempdir().unwrap(),
            wrapper: Vec::new(),
            binary: BINARY.into(),
            user: None,
        };
        ["in", "out"].iter().for_each(|folder| fs::create_dir(site.path(folder)).unwrap());
        site.configure(keys);
        site
    }

    pub fn configure(&self, keys: &[&str]) {
        let lines = [WIRING].into_iter().chain(keys.iter().copied()).flat_map(str::lines).map(str::trim);
        self.write(
            "agent.conf",
            lines.filter(|line| !line.is_empty()).map(|line| format!("a.{line}\n")).collect::<String>(),
        );
    }

    /// Runs the agent under limits, given as arguments of the shell's `ulimit`.
    pub fn with_ulimit(mut self, limits: &str) -> Self {
        self.wrapper =
            ["bash", "-c", &format!(r#"ulimit {limits} && exec "$0" "$@""#)].map(String::from).to_vec();
        self
    }

    /// Runs the agent as a user to whom permissions apply, which they do not to root.
    pub fn unprivileged(mut self) -> Self {
        if rustix::process::geteuid().is_root() {
            (self.binary, self.user) = (self.path("flumen"), Some(65534));
            // By another process: a copy that we had open for writing could be busy in a sibling's fork.
            assert!(Command::new("cp").arg(BINARY).arg(&self.binary).status().unwrap().success());
            ["", "in", "out"].iter().for_each(|folder| self.chmod(folder, 0o777));
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes text, with `{dir}` replaced.
    pub fn write(&self, name: &str, text: impl AsRef<str>) {
        fs::write(self.path(name), text.as_ref().replace("{dir}", self.dir.path().to_str().unwrap()))
            .unwrap();
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.open(name).write_all(bytes.as_ref()).unwrap();
    }

    /// Opens a file as a logging program does.
    pub fn open(&self, name: &str) -> File {
        File::options().append(true).create(true).open(self.path(name)).unwrap()
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// The binary with these arguments, in the site's folder, which is also its home.
    pub fn flumen(&self, arguments: &[&str]) -> Command {
        let mut words = self.wrapper.iter().map(Path::new).chain([self.binary.as_path()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(arguments)
            .current_dir(self.dir.path())
            .env("HOME", self.dir.path())
            .env("TZ", "UTC");
        for variable in ["XDG_STATE_HOME", "HADOOP_CONF_DIR", "HADOOP_HOME", "JAVA_OPTS"] {
            command.env_remove(variable);
        }
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn agent(&self) -> Command {
        self.flumen(&["agent", "-f", "agent.conf", "--data-dir", "data"])
    }

    /// Apache Flume itself on this site's configuration, with these system properties.
    pub fn flume(&self, properties: &[&str]) -> Command {
        let mut command = Command::new(FLUME);
        command.args(["agent", "-n", "a", "-f"]).arg(self.path("agent.conf")).args(properties);
        command
    }

    /// A command on the agent's logs. Its words are split at blanks.
    pub fn tool(&self, words: &str) -> Command {
        let mut command = self.flumen(&words.split(' ').collect::<Vec<_>>());
        command.args(["-f", "agent.conf", "--data-dir", "data"]);
        command
    }

    pub fn run(&self, words: &str) -> Finished {
        Finished::of(&mut self.tool(words))
    }

    /// The same with `input` on standard input.
    pub fn run_on(&self, words: &str, input: impl AsRef<[u8]>) -> Finished {
        fs::write(self.path("input"), input).unwrap();
        Finished::of(self.tool(words).stdin(File::open(self.path("input")).unwrap()))
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn print(&self, words: &str) -> String {
        let finished = self.run(words);
        finished.assert_says(0, &[]);
        finished.stdout
    }

    #[track_caller]
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.print("status --json")).unwrap()
    }

    pub fn start(&self) -> Agent {
        self.spawn(&mut self.agent())
    }

    pub fn spawn(&self, command: &mut Command) -> Agent {
        let log = tempfile::NamedTempFile::new_in(self.dir.path()).unwrap();
        Agent { child: command.stderr(log.as_file().try_clone().unwrap()).spawn().unwrap(), log }
    }

    /// Starts the agent, and returns once it has looked at its input.
    pub fn start_ready(&self) -> Agent {
        let agent = self.start();
        agent.wait_for_log("INFO sink ");
        agent
    }

    /// Starts the agent, and returns once this many events wait in its log.
    pub fn start_with_backlog(&self, events: u64) -> Agent {
        let agent = self.start_ready();
        wait_until("it is in the log", || self.backlog() == Some(events));
        agent
    }

    pub fn backlog(&self) -> Option<u64> {
        Summary::of(&self.path("data/c"), Arc::new(OsDisk)).ok().map(|summary| summary.backlog)
    }

    /// Drains, which must succeed.
    pub fn drain(&self) -> Finished {
        let finished = Finished::of(self.agent().arg("--drain"));
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        finished
    }

    /// The final files in `out`, joined in the order of their paths.
    pub fn output(&self) -> String {
        output_in(&self.path("out"))
    }

    pub fn wait_for_output(&self, bytes: usize) {
        let size = |path: PathBuf| fs::metadata(path).map_or(0, |metadata| metadata.len() as usize);
        wait_until("the output is complete", || {
            final_files(&self.path("out")).into_iter().map(size).sum::<usize>() >= bytes
        });
    }

    /// The paths of all files in `out`, relative to it.
    pub fn out_files(&self) -> Vec<String> {
        let out = self.path("out");
        files_in(&out).iter().map(|path| path.strip_prefix(&out).unwrap().display().to_string()).collect()
    }
}

/// All files under `dir`, sorted.
pub fn files_in(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    // By length too, for `file_roll`'s unpadded numbers.
    files.sort_by_cached_key(|path| {
        let (series, number) = path.to_str().unwrap().rsplit_once('-').unwrap_or_default();
        number.parse::<u64>().map_or((path.clone(), 0), |number| (series.into(), number))
    });
    files
}

pub fn is_in_use(path: &Path) -> bool {
    path.file_name().unwrap().as_encoded_bytes().starts_with(b".")
}

/// Whether it is an export's record.
pub fn is_record(path: &Path) -> bool {
    path.file_name().unwrap().as_encoded_bytes().starts_with(b"_")
}

pub fn final_files(dir: &Path) -> Vec<PathBuf> {
    files_in(dir).into_iter().filter(|path| !is_in_use(path) && !is_record(path)).collect()
}

pub fn output_in(dir: &Path) -> String {
    final_files(dir).iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// No file under `dir` is in use, or empty.
pub fn assert_tidy(dir: &Path) {
    let untidy: Vec<_> = files_in(dir)
        .into_iter()
        .filter(|path| is_in_use(path) || fs::metadata(path).unwrap().len() == 0)
        .collect();
    assert!(untidy.is_empty(), "{untidy:?}");
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        Self {
            code: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn assert_says(&self, code: i32, parts: &[&str]) {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(
            self.code == Some(code) && parts.iter().all(|part| said.contains(part)),
            "exit {:?}, without {parts:?}:\n{said}",
            self.code
        );
    }
}

/// A running agent. Dropping it is `kill -9`.
pub struct Agent {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Agent {
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log has {text:?}"), || self.log().contains(text));
    }

    /// The port that its source got.
    pub fn port(&self) -> u16 {
        self.ports()[0]
    }

    /// Those that its sources got.
    pub fn ports(&self) -> Vec<u16> {
        self.wait_for_log("INFO sink ");
        let log = self.log();
        let sources = log.lines().filter(|line| line.contains("INFO source "));
        sources
            .flat_map(|line| line.split(' '))
            .filter_map(|word| word.strip_prefix("127.0.0.1:")?.parse().ok())
            .collect()
    }

    /// Sends SIGHUP, and returns what it logs until it has reloaded or refused to.
    pub fn reload(&self) -> String {
        let before = self.log().len();
        self.signal(Signal::HUP);
        wait_until("it has reloaded", || self.log()[before..].contains("reloaded"));
        self.log().split_off(before)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn peak_mib(&self) -> u64 {
        self.kib("VmHWM:") / 1024
    }

    /// The same without its code, of which a build for debugging has several times as much.
    pub fn peak_data_mib(&self) -> u64 {
        (self.kib("VmHWM:") - self.kib("RssFile:")) / 1024
    }

    fn kib(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// How many threads and sockets it has.
    pub fn threads_and_sockets(&self) -> (usize, usize) {
        let entries = |folder| fs::read_dir(format!("/proc/{}/{folder}", self.child.id())).unwrap().flatten();
        let targets = entries("fd").filter_map(|entry| fs::read_link(entry.path()).ok());
        (
            entries("task").count(),
            targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count(),
        )
    }

    /// Sends SIGTERM, which must end it well, and returns its log.
    pub fn stop(mut self) -> String {
        assert_eq!(self.terminate(), Some(0));
        self.log()
    }

    /// The same for a peer, whose exit means nothing.
    pub fn end(mut self) {
        self.terminate();
    }

    fn terminate(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.child.wait().unwrap().code()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log().chars().take(5000).collect::<String>());
        }
    }
}
