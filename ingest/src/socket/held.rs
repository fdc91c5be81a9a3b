//! Input that cannot be stored yet, since its line or request has not ended.
//!
//! Thousands of senders may each be in the middle of a long one. Making them wait for memory would
//! let a slow one starve the rest, so what does not fit goes into a file that has no name.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

/// For all connections of a source together.
const MEMORY_BYTES: usize = 4 << 20;
const DISK_BYTES: usize = 1 << 30;

/// What a connection may have of each, whatever the others have taken.
const OWN_MEMORY_BYTES: usize = 1 << 10;
const OWN_DISK_BYTES: usize = 256 << 10;

/// What the connections of a source hold in all.
pub(crate) struct Allowance {
    dir: PathBuf,
    in_memory: Cell<usize>,
    on_disk: Cell<usize>,
}

impl Allowance {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self { dir, in_memory: Cell::new(0), on_disk: Cell::new(0) }
    }
}

/// The bytes in the file, and then those in memory.
pub(crate) struct Held {
    allowance: Rc<Allowance>,
    file: Option<File>,
    file_len: usize,
    memory: Vec<u8>,
}

impl Held {
    pub(crate) fn new(allowance: &Rc<Allowance>) -> Self {
        Self { allowance: Rc::clone(allowance), file: None, file_len: 0, memory: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.file_len + self.memory.len()
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Allowance { dir, in_memory, on_disk } = &*self.allowance;
        let unwritten = self.memory.len() + bytes.len();
        if unwritten <= OWN_MEMORY_BYTES
            || self.file.is_none() && in_memory.get() + bytes.len() <= MEMORY_BYTES
        {
            self.memory.extend_from_slice(bytes);
            in_memory.update(|all| all + bytes.len());
            return Ok(());
        }
        if self.file_len + unwritten > OWN_DISK_BYTES && on_disk.get() + unwritten > DISK_BYTES {
            let message = format!("the senders have over {} MiB unfinished", DISK_BYTES >> 20);
            return Err(io::Error::new(ErrorKind::QuotaExceeded, message));
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(dir)?),
        };
        file.write_all_at(&self.memory, self.file_len as u64)?;
        file.write_all_at(bytes, (self.file_len + self.memory.len()) as u64)?;
        self.file_len += unwritten;
        on_disk.update(|all| all + unwritten);
        in_memory.update(|all| all - std::mem::take(&mut self.memory).len());
        Ok(())
    }

    /// All that it holds, followed by `last`. It is empty then, whatever the result.
    pub(crate) fn take(&mut self, last: &[u8]) -> io::Result<Vec<u8>> {
        let mut all = Vec::with_capacity(self.len() + last.len());
        all.resize(self.file_len, 0);
        let read = self.file.as_ref().map_or(Ok(()), |file| file.read_exact_at(&mut all, 0));
        all.extend_from_slice(&self.memory);
        all.extend_from_slice(last);
        self.clear();
        read.map(|()| all)
    }

    pub(crate) fn clear(&mut self) {
        self.allowance.in_memory.update(|all| all - std::mem::take(&mut self.memory).len());
        self.allowance.on_disk.update(|all| all - std::mem::take(&mut self.file_len));
        self.file = None;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_held_comes_back_whole_and_memory_stays_bounded() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let allowance = Rc::new(Allowance::new(dir.path().to_owned()));
        let mut holders: Vec<_> = (0..20).map(|_| (Held::new(&allowance), Vec::new())).collect();
        for step in 0..1000 {
            let (held, model) = &mut holders[rng.usize(..20)];
            let bytes = vec![step as u8; [3, 700, 90_000][rng.usize(..3)]];
            held.push(&bytes).unwrap();
            model.extend(bytes);
            assert!(allowance.in_memory.get() <= MEMORY_BYTES + 20 * OWN_MEMORY_BYTES);
        }
        assert!(allowance.on_disk.get() > 0 && dir.path().read_dir().unwrap().count() == 0);
        assert!(
            holders.iter_mut().all(|(held, model)| held.take(b"!").unwrap() == [&model[..], b"!"].concat())
        );
        assert_eq!((allowance.in_memory.get(), allowance.on_disk.get()), (0, 0));
    }
}
