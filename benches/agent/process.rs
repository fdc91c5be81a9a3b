//! A child process, and what it has cost.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// What a run took.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
    /// The share of the input that was through when time ran out, or 1.
    pub share: f64,
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    began: Instant,
    peak_mib: f64,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let began = Instant::now();
        Self {
            child: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
            began,
            peak_mib: 0.0,
        }
    }

    pub fn restart_clock(&mut self) {
        self.began = Instant::now();
    }

    /// A size from the process's status, such as `VmRSS`. `None` once it has ended.
    pub fn mib(&self, field: &str) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().nth(1)?;
        Some(kib.parse::<f64>().ok()? / 1024.0)
    }

    /// The time that its living threads have run.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Duration::from_nanos(stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).sum())
    }

    /// Waits until `progress` reaches 1, or for `limit`.
    pub fn watch(&mut self, limit: Duration, mut progress: impl FnMut(&mut Child) -> f64) -> Cost {
        loop {
            self.peak_mib = self.mib("VmHWM").unwrap_or(self.peak_mib);
            let (share, elapsed) = (progress(&mut self.child).min(1.0), self.began.elapsed());
            if share == 1.0 || elapsed > limit {
                return Cost { seconds: elapsed.as_secs_f64(), peak_mib: self.peak_mib, share };
            }
            // Often enough to be exact to 1%, and no more, since looking takes a core's time too.
            sleep((elapsed / 100).max(Duration::from_micros(500)));
        }
    }

    /// Waits for a successful exit.
    pub fn finish(mut self) -> Cost {
        self.watch(Duration::MAX, |child| {
            let status = child.try_wait().unwrap();
            assert!(status.is_none_or(|status| status.success()), "{status:?}");
            f64::from(u8::from(status.is_some()))
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The size of the files under `dir`, without those whose names begin with a dot.
pub fn visible_bytes(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    visible
        .filter_map(|entry| {
            entry
                .metadata()
                .ok()
                .map(|found| if found.is_dir() { visible_bytes(&entry.path()) } else { found.len() })
        })
        .sum()
}
