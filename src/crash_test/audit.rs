//! Compares the files that agents have delivered with the ledger.

use std::ops::AddAssign;
use std::path::{Path, PathBuf};
use std::{fmt, io, mem};

use flumen_host::disk::{self, Disk, Kind};

use super::ledger::{Ledger, STREAMS, parse_line};
use super::scenario::FILE_STREAMS;

/// Counts of lines, and what was wrong first.
#[derive(Debug, Clone, Default)]
pub(super) struct Audit {
    pub lines: u64,
    pub lost: u64,
    pub repeated: u64,
    pub torn: u64,
    /// Other than a loss.
    pub complaint: Option<String>,
    first_loss: Option<String>,
}

impl Audit {
    /// Every line that is owed must be in the final files under `out` once, and nothing else be there.
    /// Within a file, the lines of the streams that are `ordered` must rise.
    pub(super) fn of(
        disk: &dyn Disk,
        out: &Path,
        ledger: &Ledger,
        ordered: [bool; STREAMS.len()],
    ) -> io::Result<Self> {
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
            let bucket = STREAMS[..FILE_STREAMS]
                .iter()
                .position(|stream| path.parent().is_some_and(|dir| dir.ends_with(stream)));
            let mut last = [0; STREAMS.len()];
            for line in bytes.split_inclusive(|byte| *byte == b'\n') {
                let known = parse_line(line).filter(|(stream, number)| *number < ledger.0[*stream].issued);
                let fault = match known {
                    None => {
                        audit.torn += 1;
                        "is torn"
                    }
                    Some((stream, number)) if mem::replace(&mut seen[stream][number as usize], true) => {
                        audit.repeated += 1;
                        "is a repeat"
                    }
                    Some((stream, number)) => {
                        audit.lines += 1;
                        match mem::replace(&mut last[stream], number) > number && ordered[stream] {
                            true => "is out of order",
                            false
                                if stream < FILE_STREAMS && bucket.is_some_and(|bucket| bucket != stream) =>
                            {
                                "is in the wrong folder"
                            }
                            false => continue,
                        }
                    }
                };
                let start = String::from_utf8_lossy(&line[..line.len().min(24)]);
                audit.complain(|| format!("in {name}, the line that begins {start:?} {fault}"));
            }
        }
        for (index, (stream, seen)) in ledger.0.iter().zip(seen).enumerate() {
            for number in stream.owed.iter().cloned().flatten().filter(|number| !seen[*number as usize]) {
                audit.lost += 1;
                audit.first_loss.get_or_insert_with(|| {
                    format!("{} lacks line {number} of {}", out.display(), STREAMS[index])
                });
            }
        }
        Ok(audit)
    }

    /// Fails with the first thing that was wrong.
    pub(super) fn verdict(&self) -> anyhow::Result<()> {
        self.first_loss
            .as_ref()
            .or(self.complaint.as_ref())
            .map_or(Ok(()), |fault| Err(anyhow::anyhow!("{fault}")))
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
        self.first_loss = self.first_loss.take().or(other.first_loss);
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
        let audit = Audit::of(&disk, Path::new("/"), &ledger, [true; 3]).unwrap();
        (audit.lost, audit.repeated, audit.torn, audit.verdict().is_err())
    }

    #[test]
    fn each_kind_of_fault_is_counted() {
        assert_eq!(audit("/a", &[0, 1, 2, 3, 4, 7], ""), (0, 0, 0, false));
        assert_eq!(audit("/a", &[0, 1, 4], ""), (2, 0, 0, true));
        assert_eq!(audit("/a", &[0, 1, 2, 3, 4, 7, 7, 0], ""), (0, 2, 0, true));
        assert_eq!(audit("/a", &[0, 1, 2, 3, 4, 10], "web 5 "), (0, 0, 2, true));
        assert_eq!(audit("/a", &[0, 1, 2, 4, 3], ""), (0, 0, 0, true));
        assert_eq!(audit("/.a", &[0, 1, 2, 3, 4], ""), (5, 0, 0, true));
    }
}
