//! Kafka's own broker and clients, through `tests/kafka/kafka.sh`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/kafka.sh");

/// The user of PLAIN and SCRAM.
pub const USER: &str = "flume";
/// That user's password, and that of every key store.
pub const PASSWORD: &str = "changeit";

pub fn script(verb: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.arg(verb);
    command
}

/// A broker's listeners, by how far their ports are from its first. All but that need `--secure`.
#[derive(Clone, Copy)]
pub enum Listener {
    Plaintext = 0,
    Ssl = 2,
    /// Wants a client's certificate.
    MutualSsl = 3,
    SaslPlaintext = 4,
    SaslSsl = 5,
}

/// What is left unset is the producer's to choose.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub partition: Option<i32>,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    pub fn of(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().to_vec()), ..Self::default() }
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(self.value.as_deref().unwrap()).unwrap()
    }

    fn write(&self, out: &mut Vec<u8>) {
        fn bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
            out.extend(bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            out.extend_from_slice(bytes.unwrap_or_default());
        }
        out.extend(self.partition.unwrap_or(-1).to_be_bytes());
        out.extend(self.offset.to_be_bytes());
        out.extend(self.timestamp.unwrap_or(-1).to_be_bytes());
        bytes(out, self.key.as_deref());
        bytes(out, self.value.as_deref());
        out.extend((self.headers.len() as i32).to_be_bytes());
        for (name, value) in &self.headers {
            bytes(out, Some(name.as_bytes()));
            bytes(out, value.as_deref());
        }
    }

    fn read(input: &mut &[u8]) -> Self {
        fn fixed<const N: usize>(input: &mut &[u8]) -> [u8; N] {
            input.split_off(..N).unwrap().try_into().unwrap()
        }
        fn bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
            let length = usize::try_from(i32::from_be_bytes(fixed(input))).ok()?;
            Some(input.split_off(..length).unwrap().to_vec())
        }
        Self {
            partition: Some(i32::from_be_bytes(fixed(input))),
            offset: i64::from_be_bytes(fixed(input)),
            timestamp: Some(i64::from_be_bytes(fixed(input))),
            key: bytes(input),
            value: bytes(input),
            headers: (0..i32::from_be_bytes(fixed(input)))
                .map(|_| (String::from_utf8(bytes(input).unwrap()).unwrap(), bytes(input)))
                .collect(),
        }
    }
}

/// A broker on loopback, with Java's client in the same process. It ends when this is dropped.
pub struct Broker {
    process: Mutex<Process>,
    command: Mutex<Command>,
    port: u16,
    dir: TempDir,
}

impl Broker {
    /// A `--secure` one for all the tests that neither kill nor freeze it. Each has topics and groups of its own.
    pub fn shared() -> &'static Self {
        // Never dropped: it ends with its stdin, and leaves its few files in the build's folder.
        static SHARED: LazyLock<Broker> = LazyLock::new(|| {
            let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            Broker::start_in(dir, script("broker"), &["--secure"])
        });
        &SHARED
    }

    /// Options are `--secure`, and the broker's settings as `key=value`.
    pub fn start(options: &[&str]) -> Self {
        Self::start_by(script("broker"), options)
    }

    /// With the script's `broker`, in an environment of the caller's.
    pub fn start_by(command: Command, options: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), command, options)
    }

    fn start_in(dir: TempDir, mut command: Command, options: &[&str]) -> Self {
        // Below the ports that the kernel hands out, so that they stay free while the broker is down.
        let free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
        let mut firsts = std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).take(1000);
        let port = firsts.find(|first| (*first..=first + Listener::SaslSsl as u16).all(free)).unwrap();
        command.arg(dir.path()).arg(port.to_string()).args(options);
        Self { dir, port, process: Process::start(&mut command).into(), command: command.into() }
    }

    /// That of its plain listener.
    pub fn address(&self) -> String {
        self.address_of(Listener::Plaintext)
    }

    pub fn address_of(&self, listener: Listener) -> String {
        format!("127.0.0.1:{}", self.port + listener as u16)
    }

    /// One of its files: `ca.pem`, `trust.p12`, `trust.jks`, `client.p12`, `client.jks` or `kafka.log`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs one of the script's commands, such as `create logs 3`, and returns the answer.
    pub fn ask(&self, command: &str) -> String {
        self.attempt(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// The same for one that may be refused.
    pub fn attempt(&self, command: &str) -> Result<String, String> {
        let mut process = lock(&self.process);
        writeln!(process.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        let answer = process.answer();
        answer.strip_prefix("ok").map(|rest| rest.trim().to_owned()).ok_or(answer)
    }

    /// The answer to `ends`, `offsets` or `members`.
    pub fn numbers(&self, command: &str) -> Vec<i64> {
        self.ask(command).split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    /// Writes with Java's producer, which has these settings, each as `key=value`.
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>, settings: &[&str]) {
        let mut bytes = Vec::new();
        records.into_iter().for_each(|record| record.write(&mut bytes));
        self.with_file("produce", topic, &bytes, settings);
    }

    /// All that the topic has now, by partition and offset, as Java's consumer reads it with these settings.
    pub fn consume(&self, topic: &str, settings: &[&str]) -> Vec<Record> {
        let bytes = fs::read(self.with_file("consume", topic, &[], settings)).unwrap();
        let mut input = bytes.as_slice();
        let mut records: Vec<_> =
            std::iter::from_fn(|| (!input.is_empty()).then(|| Record::read(&mut input))).collect();
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    fn with_file(&self, verb: &str, topic: &str, bytes: &[u8], settings: &[&str]) -> NamedTempFile {
        let file = NamedTempFile::new_in(&self.dir).unwrap();
        fs::write(&file, bytes).unwrap();
        self.ask(&[&[verb, topic, file.path().to_str().unwrap()], settings].concat().join("\t"));
        file
    }

    /// `STOP` freezes it and `KILL` kills it. It answers no command until `CONT` or [`Self::restart`].
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&lock(&self.process).child), signal).unwrap();
    }

    /// Kills it if it lives, and starts it on the same ports and storage.
    pub fn restart(&self) {
        let mut process = lock(&self.process);
        process.kill();
        *process = Process::start(&mut lock(&self.command));
    }
}

/// One test's failure is not the next one's.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Process {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut process = Self { answers: BufReader::new(child.stdout.take().unwrap()), child };
        assert_eq!(process.answer(), "ready", "the broker did not start; it needs java and mvn");
        process
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
