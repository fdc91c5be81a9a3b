//! Compares the files that agents have delivered with the ledger.

use std::ops::AddAssign;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use flumen_host::disk::{self, Disk, Kind};

use super::ledger::{Ledger, parse_line};

/// Counts of lines, and a description of the first thing that was wrong.
#[derive(Debug, Clone, Default)]
pub(super) struct Audit {
    pub lines: u64,
    pub lost: u64,
    pub repeated: u64,
    pub torn: u64,
    pub complaint: Option<String>,
}

impl Audit {
    /// Every line that is owed must be in the final files under `out` once, and nothing else be there.
    pub(super) fn of(disk: &dyn Disk, out: &Path, ledger: &Ledger) -> io::Result<Self> {
        let mut audit = Self::default();
        let mut seen = ledger.0.each_ref().map(|stream| vec![false; stream.issued as usize]);
        for path in files_under(disk, out)? {
            let (bytes, name) = (disk::read_file(disk, &path, u64::MAX)?, path.display());
            if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
                audit.complain(|| format!("{name} is left in use"));
                continue;
            }
            if bytes.is_empty() {
                audit.complain(|| format!("{name} is empty"));
            }
            for line in bytes.split_inclusive(|byte| *byte == b'\n') {
                let start = || String::from_utf8_lossy(&line[..line.len().min(24)]);
                match parse_line(line).and_then(|(stream, number)| seen[stream].get_mut(number as usize)) {
                    Some(is_seen @ false) => (*is_seen, audit.lines) = (true, audit.lines + 1),
                    Some(true) => {
                        audit.repeated += 1;
                        audit.complain(|| format!("{name} repeats the line that begins {:?}", start()));
                    }
                    None => {
                        audit.torn += 1;
                        audit.complain(|| format!("{name} has a torn line that begins {:?}", start()));
                    }
                }
            }
        }
        for (index, (stream, seen)) in ledger.0.iter().zip(seen).enumerate() {
            for number in stream.owed.iter().cloned().flatten().filter(|number| !seen[*number as usize]) {
                audit.lost += 1;
                audit.complain(|| {
                    format!("{} lacks line {number} of {}", out.display(), super::ledger::STREAMS[index])
                });
            }
        }
        Ok(audit)
    }

    pub(super) fn complain(&mut self, complaint: impl FnOnce() -> String) {
        self.complaint.get_or_insert_with(complaint);
    }
}

/// In the order of their paths.
pub(super) fn files_under(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut names, mut files) = (disk.list(dir)?, Vec::new());
    names.sort();
    for path in names.into_iter().map(|name| dir.join(name)) {
        if disk.stat(&path)?.kind == Kind::Folder {
            files.append(&mut files_under(disk, &path)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

impl AddAssign for Audit {
    fn add_assign(&mut self, other: Self) {
        self.lines += other.lines;
        self.lost += other.lost;
        self.repeated += other.repeated;
        self.torn += other.torn;
        self.complaint = self.complaint.take().or(other.complaint);
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lines, lost, repeated, torn, .. } = self;
        writeln!(f, "lines     {lines}\nlost      {lost}\nrepeated  {repeated}\ntorn      {torn}")
    }
}

#[cfg(test)]
mod tests {
    use flumen_host::disk::Access;
    use flumen_host::sim::SimDisk;

    use super::*;
    use crate::crash_test::ledger::write_line;

    /// Of ten lines that were issued, the first five are owed.
    fn audit(name: &str, numbers: &[u64], extra: &str) -> (u64, u64, u64, bool) {
        let (disk, mut ledger, mut bytes) = (SimDisk::new(0), Ledger::default(), Vec::new());
        ledger.0[0].issue(10);
        ledger.0[0].owe(0..5);
        numbers.iter().for_each(|number| write_line(&mut bytes, 0, *number));
        bytes.extend(extra.as_bytes());
        disk.create(Path::new(name), Access::Owner).unwrap().write_at(&bytes, 0).unwrap();
        let Audit { lost, repeated, torn, complaint, .. } =
            Audit::of(&disk, Path::new("/"), &ledger).unwrap();
        (lost, repeated, torn, complaint.is_some())
    }

    #[test]
    fn each_kind_of_fault_is_counted() {
        assert_eq!(audit("/a", &[0, 1, 2, 3, 4, 7], ""), (0, 0, 0, false));
        assert_eq!(audit("/a", &[0, 1, 4], ""), (2, 0, 0, true));
        assert_eq!(audit("/a", &[0, 1, 2, 3, 4, 7, 7, 0], ""), (0, 2, 0, true));
        assert_eq!(audit("/a", &[0, 1, 2, 3, 4, 10], "web 5 "), (0, 0, 2, true));
        assert_eq!(audit("/.a", &[0, 1, 2, 3, 4], ""), (5, 0, 0, true));
    }
}
