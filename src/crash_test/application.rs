//! The programs whose files are tailed: they write numbered lines, in pieces, and rotate.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use flumen_host::disk::{self, Access, Disk};
use serde::Deserialize;

use super::ledger::{Ledger, STREAMS, write_line};
use super::scenario::{FILE_STREAMS, Rotation, Scenario};

const PURPOSE: &str = "application";

#[derive(Debug, Clone, Default)]
pub(super) struct Application {
    pub ledger: Ledger,
    files: [Written; FILE_STREAMS],
}

#[derive(Debug, Clone, Default)]
struct Written {
    generation: u64,
    /// The end of a line whose beginning is in the file.
    rest: Vec<u8>,
}

/// An entry of Flume's position file.
#[derive(Deserialize)]
pub(super) struct Position {
    inode: u64,
    pos: u64,
    file: PathBuf,
}

impl Application {
    /// Writes up to `most_lines` to one of the files, and now and then rotates that.
    pub(super) fn step(
        &mut self,
        disk: &dyn Disk,
        scenario: &Scenario,
        most_lines: u64,
        rng: &mut Rng,
    ) -> io::Result<()> {
        let stream = rng.usize(..FILE_STREAMS);
        let numbers = self.ledger.0[stream].issue(rng.u64(1..=most_lines));
        let mut text = std::mem::take(&mut self.files[stream].rest);
        numbers.clone().for_each(|number| write_line(&mut text, stream, number));
        self.ledger.0[stream].owe(numbers);

        // What is rotated before an agent's very first start is history, and not shipped.
        let rotates = scenario.rotation != Rotation::Never
            && rng.u8(..6) == 0
            && disk.stat(&scenario.position_file()).is_ok();
        if !rotates && rng.u8(..4) == 0 {
            self.files[stream].rest = text.split_off(text.len() - rng.usize(1..10));
        }
        let path = file_of(scenario, stream);
        append(disk, &path, &text)?;
        tracing::info!(
            "the application has written up to line {} of {}",
            self.ledger.0[stream].issued - 1,
            STREAMS[stream]
        );
        if rotates {
            self.files[stream].generation += 1;
            let old = path.with_added_extension(self.files[stream].generation.to_string());
            if scenario.rotation == Rotation::CopyAndTruncate {
                append(disk, &old, &disk::read_file(disk, &path, u64::MAX)?)?;
                disk.edit(&path)?.truncate(0)?;
            } else {
                disk.rename(&path, &old)?;
            }
            append(disk, &path, b"")?;
            tracing::info!("the application has rotated it to {}", old.display());
        }
        if scenario.rotation == Rotation::RenameAndDelete {
            delete_acknowledged(disk, scenario)?;
        }
        disk.sync_dir(&scenario.input_dir(), PURPOSE)
    }

    /// What a power cut does to programs that do not sync: their files lose their last lines, which
    /// the agent may have read or not. Less than a KiB would not be known for the same file.
    pub(super) fn lose_ends(
        &mut self,
        disk: &dyn Disk,
        scenario: &Scenario,
        rng: &mut Rng,
    ) -> io::Result<()> {
        for (stream, file) in self.files.iter_mut().enumerate() {
            let path = file_of(scenario, stream);
            let text = disk::read_file(disk, &path, u64::MAX).unwrap_or_default();
            let starts = (1024..text.len()).rev().filter(|at| text[at - 1] == b'\n');
            let Some(cut) = starts.take(rng.usize(..20)).last() else { continue };
            let lost = text[cut..].split_inclusive(|byte| *byte == b'\n').count();
            self.ledger.0[stream].forgive(lost as u64);
            file.rest.clear();
            disk.edit(&path)?.truncate(cut as u64)?;
            append(disk, &path, b"")?;
            tracing::info!("the application has lost the last {lost} lines of {}", STREAMS[stream]);
        }
        Ok(())
    }

    /// Ends the lines that it has begun.
    pub(super) fn finish(&mut self, disk: &dyn Disk, scenario: &Scenario) -> io::Result<()> {
        for (stream, file) in self.files.iter_mut().enumerate().filter(|(_, file)| !file.rest.is_empty()) {
            append(disk, &file_of(scenario, stream), &std::mem::take(&mut file.rest))?;
        }
        Ok(())
    }
}

fn file_of(scenario: &Scenario, stream: usize) -> PathBuf {
    scenario.input_dir().join(format!("{}.log", STREAMS[stream]))
}

fn append(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = match disk.edit(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => disk.create(path, Access::Owner),
        opened => opened,
    }?;
    file.write_at(bytes, disk.stat(path)?.len)?;
    file.sync(PURPOSE)
}

/// Empty if there is no position file yet. One that is there must be whole.
pub(super) fn positions(disk: &dyn Disk, scenario: &Scenario) -> io::Result<Vec<Position>> {
    match disk::read_file(disk, &scenario.position_file(), u64::MAX) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        bytes => serde_json::from_slice(&bytes?)
            .map_err(|error| io::Error::other(format!("the position file is torn: {error}"))),
    }
}

fn delete_acknowledged(disk: &dyn Disk, scenario: &Scenario) -> io::Result<()> {
    for Position { inode, pos, file } in positions(disk, scenario)? {
        let is_rotated = file.extension().is_some_and(|extension| extension != "log");
        if is_rotated && disk.stat(&file).is_ok_and(|stat| (stat.inode, stat.len) == (inode, pos)) {
            disk.remove(&file)?;
            tracing::info!("the application has deleted {}", file.display());
        }
    }
    Ok(())
}
