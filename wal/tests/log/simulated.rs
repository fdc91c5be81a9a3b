//! A log on the simulated machine, where a test can crash it, spoil it and wait at no cost.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flumen_host::sim::{self, SimDisk};
use flumen_wal::disk::{self, Access, Disk, Operation, Tap};
use flumen_wal::{Log, Options, Reader, Report};

pub const DIR: &str = "/data/log";

pub fn simulate(test: impl FnOnce() + 'static) {
    sim::run(1, Duration::MAX, test).unwrap();
}

pub fn options(disk: &SimDisk) -> Options {
    Options { disk: Arc::new(disk.clone()), ..crate::options() }
}

pub fn open(disk: &SimDisk) -> Log {
    Log::open(Path::new(DIR), options(disk)).unwrap()
}

pub fn outside_reader(disk: &SimDisk) -> Reader {
    Reader::open(Path::new(DIR), Arc::new(disk.clone())).unwrap()
}

pub fn verify(disk: &SimDisk) -> Report {
    flumen_wal::verify(Path::new(DIR), Arc::new(disk.clone()), |_, _| {}).unwrap()
}

pub fn segments(disk: &SimDisk) -> Vec<PathBuf> {
    let files = disk.list(Path::new(DIR)).unwrap().into_iter().map(|name| Path::new(DIR).join(name));
    let mut segments: Vec<_> = files.filter(|path| path.to_str().unwrap().ends_with("seg")).collect();
    segments.sort();
    segments
}

pub fn read(disk: &SimDisk, path: &Path) -> Vec<u8> {
    disk::read_file(disk, path, u64::MAX).unwrap()
}

pub fn write(disk: &SimDisk, path: &Path, bytes: &[u8]) {
    disk::replace_file(disk, path, bytes, Access::Owner, "test").unwrap();
}

/// The end of a file's bytes that are not zero.
pub fn content_end(disk: &SimDisk, path: &Path) -> usize {
    read(disk, path).iter().rposition(|byte| *byte != 0).unwrap() + 1
}

/// Runs `work`, and returns the disk as it was before each call that changed it, with what `note` gave then.
pub fn moments<T: Send + 'static>(
    disk: &SimDisk,
    note: impl Fn() -> T + Send + Sync + 'static,
    work: impl FnOnce(Options),
) -> Vec<(SimDisk, T)> {
    let moments = Arc::new(Mutex::new(Vec::new()));
    let (theirs, source) = (Arc::clone(&moments), disk.clone());
    let tap = Tap::new(disk.clone(), move |call| {
        if !call.is_done && !matches!(call.operation, Operation::Look | Operation::Read) {
            theirs.lock().unwrap().push((source.after_kill(0), note()));
        }
        Ok(())
    });
    work(Options { disk: Arc::new(tap), ..crate::options() });
    std::mem::take(&mut moments.lock().unwrap())
}
