//! Syncs and closes files in the background, several at once.
//!
//! That can take half a second on HDFS, where the NameNode has to hear from the DataNodes first.
//! Meanwhile the sink writes the next file. Files come out in the order in which they went in.

use std::collections::VecDeque;
use std::{io, mem};

use anyhow::{Context, Error};
use flumen_host::thread::{self, JoinHandle};

use super::commit::Intent;
use super::policy::Size;

/// A file that has all its events.
pub(super) struct Ended {
    /// Its bucket.
    pub key: String,
    pub intent: Intent,
    pub size: Size,
}

#[derive(Default)]
pub(super) struct Closer {
    max_closing: usize,
    closing: VecDeque<(Ended, io::Result<JoinHandle<io::Result<()>>>)>,
    synced: Vec<Ended>,
    /// Without an error, a file that is void only because an earlier one of its bucket is.
    failed: Vec<(Ended, Option<Error>)>,
}

impl Closer {
    pub(super) fn new(max_closing: usize) -> Self {
        Self { max_closing, ..Self::default() }
    }

    pub(super) fn close(&mut self, file: Ended, finish: impl FnOnce() -> io::Result<()> + Send + 'static) {
        if self.closing.len() >= self.max_closing {
            self.wait_for_oldest();
        }
        self.closing.push_back((file, thread::spawn("close", finish)));
    }

    /// Takes the files that are synced and those that have failed, after waiting for all if `waits`.
    pub(super) fn collect(&mut self, waits: bool) -> (Vec<Ended>, Vec<(Ended, Option<Error>)>) {
        // After a failure, which of the later files are void must be settled at once.
        while self.closing.front().is_some_and(|(_, thread)| {
            waits || !self.failed.is_empty() || thread.as_ref().map_or(true, JoinHandle::is_finished)
        }) {
            self.wait_for_oldest();
        }
        (mem::take(&mut self.synced), mem::take(&mut self.failed))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.closing.is_empty()
    }

    pub(super) fn closing(&self) -> impl Iterator<Item = &Ended> {
        self.closing.iter().map(|(file, _)| file)
    }

    pub(super) fn is_closing_for(&self, key: &str) -> bool {
        self.closing().any(|file| file.key == key)
    }

    fn wait_for_oldest(&mut self) {
        let Some((file, thread)) = self.closing.pop_front() else { return };
        let closed = thread.and_then(|thread| thread.join().expect("closing does not panic"));
        match closed.with_context(|| format!("cannot finish {}{}", file.intent.root, file.intent.in_use)) {
            Ok(()) if self.failed.iter().all(|(earlier, _)| earlier.key != file.key) => {
                self.synced.push(file)
            }
            closed => self.failed.push((file, closed.err())),
        }
    }
}
