//! A running command, which ends with all that it has started, even if the agent is killed.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use flumen_component::{Printable, Stop};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

/// Leads the process group, so its number stays ours. Its input ends only when the agent does.
const WARDEN: &str = "trap '' TERM INT HUP; echo; read _; kill -TERM 0; sleep 2; kill -KILL 0";

/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// How often a silent command's source looks whether it should stop.
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// Lets a command go on while a batch is stored.
const PIPE_BYTES: usize = 1 << 20;

const MAX_LOGGED_LINE_BYTES: u64 = 4096;

pub(super) struct Process {
    warden: Child,
    child: Option<Child>,
    terminated_at: Option<Instant>,
}

/// A command's standard output. After a stop, that is what it writes until it has ended.
pub(super) struct Output<'a> {
    process: &'a mut Process,
    pipe: ChildStdout,
    stop: &'a Stop,
}

impl Process {
    /// With `log_as`, its standard error goes into the agent's log under that name.
    pub(super) fn start(words: &[String], log_as: Option<String>) -> io::Result<Self> {
        let mut warden = Command::new("/bin/sh");
        warden
            .args(["-c", WARDEN])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = Self { warden: warden.spawn()?, child: None, terminated_at: None };
        // It says when it has set its trap.
        process.warden.stdout.take().expect("it is piped").read_exact(&mut [0])?;

        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .process_group(process.warden.id() as i32)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let child = process
            .child
            .insert(command.stderr(if log_as.is_some() { Stdio::piped() } else { Stdio::null() }).spawn()?);
        if let Some((pipe, name)) = child.stderr.take().zip(log_as) {
            std::thread::Builder::new().name("stderr".into()).spawn(move || log_lines(pipe, &name))?;
        }
        Ok(process)
    }

    fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("it was started")
    }

    pub(super) fn output<'a>(&'a mut self, stop: &'a Stop) -> Output<'a> {
        let pipe = self.child().stdout.take().expect("it is piped");
        let _above_the_limit = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        Output { process: self, pipe, stop }
    }

    /// Waits for the command's own end. `None` if it has had to be killed.
    pub(super) fn wait(&mut self, stop: &Stop) -> io::Result<Option<ExitStatus>> {
        let mut pause = Duration::from_millis(1);
        loop {
            match self.child().try_wait()? {
                None if !self.is_overdue(stop) => std::thread::sleep(pause),
                status => return Ok(status),
            }
            pause = (2 * pause).min(Duration::from_nanos(POLL.tv_nsec as u64));
        }
    }

    /// Passes a stop on, and returns whether the time for ending is over.
    fn is_overdue(&mut self, stop: &Stop) -> bool {
        if stop.is_raised() && self.terminated_at.is_none() {
            self.signal(Signal::TERM);
            self.terminated_at = Some(Instant::now());
        }
        self.terminated_at.is_some_and(|at| at.elapsed() > GRACE)
    }

    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.warden), signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // It may have left the group.
        for child in self.child.iter_mut().chain([&mut self.warden]) {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Read for Output<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.process.is_overdue(self.stop) {
            if poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&POLL))? > 0 {
                return self.pipe.read(buffer);
            }
        }
        Ok(0)
    }
}

fn log_lines(pipe: ChildStderr, name: &str) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while let Ok(1..) = pipe.by_ref().take(MAX_LOGGED_LINE_BYTES).read_until(b'\n', &mut line) {
        let text = String::from_utf8_lossy(line.trim_ascii_end());
        tracing::info!("{}", Printable(format_args!("source {name}: stderr: {text}")));
        line.clear();
    }
}
