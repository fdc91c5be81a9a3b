//! The bytes of a part, from its first until it has been sent.
//!
//! A part must have 5 MiB, and scores of files can be open. So all the parts of a process share two
//! allowances of memory: one while they fill, past which they wait in a nameless file, and one while
//! they are sent, for which the writer waits.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use object_store::PutPayload;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The least that S3 allows. Some servers also want all but the last to be alike.
const PART_BYTES: usize = 5 << 20;

const CHUNK_BYTES: usize = 64 << 10;

/// In chunks. The one that a part is filling is not counted.
static FILLING: Semaphore = Semaphore::const_new((6 << 20) / CHUNK_BYTES);
static SENDING: Semaphore = Semaphore::const_new(3 * PART_BYTES / CHUNK_BYTES + 16);

/// Its bytes are those of `file`, then of `chunks`, then of `last`.
#[derive(Default)]
pub(super) struct Part {
    file: Option<File>,
    bytes_in_file: usize,
    chunks: Vec<Vec<u8>>,
    permits: Vec<SemaphorePermit<'static>>,
    last: Vec<u8>,
}

impl Part {
    pub(super) fn len(&self) -> usize {
        self.bytes_in_file + self.chunks.len() * CHUNK_BYTES + self.last.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() == PART_BYTES
    }

    /// Takes some of `bytes`. It must not be full.
    pub(super) fn write(&mut self, bytes: &[u8], buffer_dir: &Path) -> io::Result<usize> {
        if self.last.len() == CHUNK_BYTES {
            match FILLING.try_acquire() {
                Ok(permit) => {
                    self.permits.push(permit);
                    self.chunks.push(std::mem::replace(&mut self.last, Vec::with_capacity(CHUNK_BYTES)));
                }
                // Of the kind that makes one file wait, since those that have memory can go on and free it.
                Err(_) => self.spill(buffer_dir).map_err(|error| {
                    let cause =
                        format!("cannot buffer in {}: {error}; set fs.s3a.buffer.dir", buffer_dir.display());
                    io::Error::new(ErrorKind::QuotaExceeded, cause)
                })?,
            }
        }
        let taken = bytes.len().min(CHUNK_BYTES - self.last.len());
        if self.last.len() + taken > self.last.capacity() {
            self.last.reserve_exact((self.last.len() + taken).next_power_of_two() - self.last.len());
        }
        self.last.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn spill(&mut self, buffer_dir: &Path) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                none.insert(fs::create_dir_all(buffer_dir).and_then(|()| tempfile::tempfile_in(buffer_dir))?)
            }
        };
        self.chunks.iter().chain([&self.last]).try_for_each(|chunk| file.write_all(chunk))?;
        self.bytes_in_file = self.len();
        self.chunks.clear();
        self.permits.clear();
        self.last.clear();
        Ok(())
    }

    /// Waits until there is memory to send it from.
    pub(super) async fn admit(&mut self) -> SemaphorePermit<'static> {
        let permit = SENDING.acquire_many(self.len().div_ceil(CHUNK_BYTES) as u32).await;
        self.permits.clear();
        permit.expect("it is never closed")
    }

    /// In chunks, since it is by them that a request is seen to move.
    pub(super) fn into_payload(self) -> io::Result<PutPayload> {
        let mut front = vec![0; self.bytes_in_file];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut front, 0))?;
        let front = Bytes::from(front);
        let front =
            (0..front.len()).step_by(CHUNK_BYTES).map(|start| front.slice(start..start + CHUNK_BYTES));
        let back = self.chunks.into_iter().chain([self.last]).filter(|chunk| !chunk.is_empty());
        Ok(front.chain(back.map(Bytes::from)).collect())
    }
}
