//! Gathers a file's bytes into blocks, and has those compressed on other cores, in order.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::{io, mem};

use flumen_host::sim;

use super::workers;

/// All blocks that are being filled share this much. So the more files are open, the smaller their blocks.
const SHARED_BYTES: usize = 4 << 20;
const MIN_BLOCK_BYTES: usize = 64 << 10;

/// A smaller block is not worth handing over. A larger one has a huge event, and a queue of those would be too much.
const BACKGROUND_BYTES: RangeInclusive<usize> = 32 << 10..=4 << 20;

static FILLING: AtomicUsize = AtomicUsize::new(0);

/// The blocks of one file. Each comes out as a `T`.
pub(super) struct Blocks<T> {
    /// The one that is being filled.
    pub buffer: Vec<u8>,
    max_bytes: usize,
    share: Option<Share>,
    /// Where those that have ended will arrive.
    packed: VecDeque<Receiver<io::Result<T>>>,
}

impl<T: Send + 'static> Blocks<T> {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { buffer: Vec::new(), max_bytes, share: Some(Share::take()), packed: VecDeque::new() }
    }

    /// The size at which a block should end.
    pub(super) fn limit(&self) -> usize {
        (SHARED_BYTES / FILLING.load(Ordering::Relaxed).max(1)).max(MIN_BLOCK_BYTES).min(self.max_bytes)
    }

    /// Ends the block, and has it packed. That waits for a core if it `is_costly`.
    pub(super) fn end(
        &mut self,
        is_costly: bool,
        pack: impl FnOnce(&[u8]) -> io::Result<T> + Send + 'static,
    ) {
        let ((sender, receiver), limit) = (mpsc::sync_channel(1), self.limit());
        self.packed.push_back(receiver);
        // Simulated threads cannot wait for real ones.
        if is_costly && BACKGROUND_BYTES.contains(&self.buffer.len()) && !sim::is_running() {
            let theirs = sender.clone();
            let task = Box::new(move |block: &[u8]| drop(theirs.send(pack(block))));
            if let Err(error) = workers::submit(mem::take(&mut self.buffer), task) {
                drop(sender.send(Err(error)));
            }
            self.buffer = workers::spare(limit);
        } else {
            drop(sender.send(pack(&self.buffer)));
            self.buffer.clear();
            self.buffer.shrink_to(2 * limit);
        }
    }

    /// The next block of the file, if it is packed by now, or if `waits`.
    pub(super) fn next(&mut self, waits: bool) -> io::Result<Option<T>> {
        let Some(oldest) = self.packed.front() else { return Ok(None) };
        let packed = match if waits { oldest.recv().map_err(TryRecvError::from) } else { oldest.try_recv() } {
            Ok(packed) => packed,
            Err(TryRecvError::Empty) => return Ok(None),
            Err(TryRecvError::Disconnected) => Err(io::Error::other("the compressor panicked")),
        };
        self.packed.pop_front();
        packed.map(Some)
    }

    /// Leaves its share of the buffers to other files.
    pub(super) fn close(&mut self) {
        self.share = None;
        self.buffer.shrink_to_fit();
    }
}

/// Counts in [`FILLING`] while it lives.
struct Share;

impl Share {
    fn take() -> Self {
        FILLING.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        FILLING.fetch_sub(1, Ordering::Relaxed);
    }
}
