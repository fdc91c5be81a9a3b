//! When a crash test ends, and its progress until then.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::progress::Progress;
use crate::words::count;

pub(super) struct Budget {
    began: Instant,
    time: Option<Duration>,
    crashes: Option<u64>,
    is_interrupted: Arc<AtomicBool>,
    progress: Progress,
}

impl Budget {
    /// A signal spends it, so that the test still ends with its audit. A second one ends the process.
    pub(super) fn new(time: Option<Duration>, crashes: Option<u64>) -> Result<Self> {
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_interrupted))
                .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&is_interrupted)))
                .context("cannot listen for signals")?;
        }
        Ok(Self { began: Instant::now(), time, crashes, is_interrupted, progress: Progress::new(true) })
    }

    /// Whether to stop after this many crashes. A test without any would show nothing.
    pub(super) fn is_spent(&mut self, crashes: u64, seed: u64) -> bool {
        let by_time = self.time.map_or(0.0, |time| self.began.elapsed().div_duration_f64(time));
        let by_count = self.crashes.map_or(0.0, |most| crashes as f64 / most as f64);
        let share = by_time.max(by_count).min(1.0);
        self.progress.show(format_args!(
            "{:.0}%: {} so far, at seed {seed}",
            100.0 * share,
            count(crashes, "crash")
        ));
        crashes > 0 && (share >= 1.0 || self.is_interrupted.load(Ordering::Relaxed))
    }

    /// Clears the progress, and returns the seconds that the test took.
    pub(super) fn finish(self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }
}
