//! A small file that is put together in memory, and created only when it is complete.
//!
//! It takes no descriptor or socket meanwhile, so one pass over the log can serve hundreds of buckets.

use std::io::{self, Write};
use std::sync::Arc;

use crate::store::{Store, Upload};

pub(super) struct Gathered {
    store: Arc<dyn Store>,
    path: String,
    bytes: Vec<u8>,
}

impl Gathered {
    pub(super) fn new(store: &Arc<dyn Store>, path: &str) -> Self {
        Self { store: Arc::clone(store), path: path.to_owned(), bytes: Vec::new() }
    }
}

impl Write for Gathered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Doubling would waste up to half of the pass's memory.
        if self.bytes.capacity() - self.bytes.len() < bytes.len() {
            self.bytes.reserve_exact(bytes.len() + self.bytes.len() / 8);
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Gathered {
    fn finish(self: Box<Self>) -> io::Result<()> {
        let mut upload = self.store.create(&self.path)?;
        upload.write_all(&self.bytes)?;
        upload.finish()
    }
}
