//! A gzip file, read by position as if it were its content.
//!
//! Reading goes forward, and looks back a little and at the head. Those two stay in memory, so that
//! other readers need not know. Any other step back unpacks the file again.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flate2::read::MultiGzDecoder;
use flumen_host::disk::{Followed, Stat, Stream};

const STEP_BYTES: u64 = 64 << 10;
const HEAD_BYTES: usize = 8 << 10;

pub(crate) fn is_named(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

pub(crate) fn has_magic(file: &dyn Followed) -> io::Result<bool> {
    let mut first = [0; 3];
    Ok(file.read_at(&mut first, 0)? == 3 && first == *b"\x1F\x8B\x08")
}

/// Its first use unpacks all of it, so nothing is taken from one that is cut or damaged.
pub(crate) struct Gzip(Mutex<Unpacker>);

struct Unpacker {
    file: Arc<dyn Followed>,
    /// Made when it is needed, since it begins by reading.
    decoder: Option<MultiGzDecoder<Stream<Arc<dyn Followed>>>>,
    len: Option<u64>,
    /// The content begins with so many zeros, as that of a truncated file does, and then with `head`.
    hole: u64,
    head: Vec<u8>,
    /// What was unpacked last.
    window: Vec<u8>,
    window_start: u64,
    longest_read: usize,
}

impl Gzip {
    pub(crate) fn over(file: Box<dyn Followed>) -> Box<dyn Followed> {
        let (decoder, len, hole, head, window, window_start, longest_read) = Default::default();
        Box::new(Self(
            Unpacker { file: file.into(), decoder, len, hole, head, window, window_start, longest_read }
                .into(),
        ))
    }

    fn unpacker(&self) -> MutexGuard<'_, Unpacker> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Unpacker {
    fn len(&mut self) -> io::Result<u64> {
        if self.len.is_none() {
            (self.hole, self.head) = (0, Vec::new());
            self.restart();
            while let step @ 1.. = self.step(u64::MAX)? {
                let new = &self.window[self.window.len() - step..];
                let zeros =
                    if self.head.is_empty() { new.iter().take_while(|byte| **byte == 0).count() } else { 0 };
                self.hole += zeros as u64;
                self.head.extend(new[zeros..].iter().take(HEAD_BYTES - self.head.len()));
            }
            self.len = Some(self.window_end());
        }
        Ok(self.len.unwrap_or_default())
    }

    fn window_end(&self) -> u64 {
        self.window_start + self.window.len() as u64
    }

    fn restart(&mut self) {
        self.decoder = None;
        (self.window_start, self.window) = (0, Vec::new());
    }

    /// Unpacks some more, and forgets what lies well before `wanted`. Returns how much that was.
    fn step(&mut self, wanted: u64) -> io::Result<usize> {
        let kept = (2 * self.longest_read as u64).max(STEP_BYTES);
        let spare = wanted.min(self.window_end()).saturating_sub(self.window_start + kept);
        if spare > kept {
            self.window.drain(..spare as usize);
            self.window_start += spare;
        }
        let decoder =
            self.decoder.get_or_insert_with(|| MultiGzDecoder::new(Stream(Arc::clone(&self.file), 0)));
        decoder.take(STEP_BYTES).read_to_end(&mut self.window).map_err(|error| match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                io::Error::new(ErrorKind::InvalidData, format!("it is not a whole gzip file: {error}"))
            }
            _ => error,
        })
    }

    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let count = self.len()?.saturating_sub(position).min(buffer.len() as u64) as usize;
        let (buffer, end) = (&mut buffer[..count], position + count as u64);
        if count == 0 || end <= self.hole + self.head.len() as u64 {
            let zeros = self.hole.saturating_sub(position).min(count as u64) as usize;
            buffer[..zeros].fill(0);
            let head = self.head.get(position.saturating_sub(self.hole) as usize..).unwrap_or_default();
            buffer[zeros..].copy_from_slice(&head[..count - zeros]);
            return Ok(count);
        }
        self.longest_read = self.longest_read.max(count);
        if position < self.window_start {
            self.restart();
        }
        while self.window_end() < end {
            // After an error the decoder has lost its place.
            if self.step(position).inspect_err(|_| self.len = None)? == 0 {
                return Err(io::Error::new(ErrorKind::InvalidData, "it has changed while it was read"));
            }
        }
        buffer.copy_from_slice(&self.window[(position - self.window_start) as usize..][..count]);
        Ok(count)
    }
}

impl Followed for Gzip {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.unpacker().read_at(buffer, position)
    }

    /// With the length of the content.
    fn stat(&self) -> io::Result<Stat> {
        let unpacker = &mut *self.unpacker();
        Ok(Stat { len: unpacker.len()?, ..unpacker.file.stat()? })
    }

    fn skip_hole(&self, position: u64) -> u64 {
        position.max(self.unpacker().hole)
    }

    fn path(&self) -> io::Result<PathBuf> {
        self.unpacker().file.path()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::write::GzEncoder;
    use flumen_host::disk::{Disk, OsDisk};

    use super::*;

    #[test]
    fn any_read_gives_what_the_content_has_there() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        for (hole, len) in [(0, 0), (0, 100), (70_000, 0), (70_000, 5000), (0, 600_000)] {
            let content: Vec<u8> =
                (0..hole + len).map(|at| if at < hole { 0 } else { rng.u8(1..9) }).collect();
            let member = |part: &[u8]| {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(part).and_then(|()| encoder.finish()).unwrap()
            };
            let (front, back) = content.split_at(content.len() / 3);
            let (path, packed) = (dir.path().join("a.gz"), [member(front), member(back)].concat());
            std::fs::write(&path, &packed).unwrap();
            let file = Gzip::over(OsDisk.follow(&path).unwrap());
            for _ in 0..40 {
                let (at, mut buffer) =
                    (rng.usize(..content.len() + 10), vec![7; [10, 4096, 50_000][rng.usize(..3)]]);
                let read = file.read_at(&mut buffer, at as u64).unwrap();
                let there = content.get(at..).unwrap_or_default();
                assert!(buffer[..read] == there[..there.len().min(buffer.len())], "{hole} {len} {at}");
            }
            std::fs::write(&path, &packed[..packed.len() - 1]).unwrap();
            let cut = Gzip::over(OsDisk.follow(&path).unwrap());
            assert_eq!(cut.read_at(&mut [0], 0).unwrap_err().kind(), ErrorKind::InvalidData);
        }
    }
}
