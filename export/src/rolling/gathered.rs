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
    /// Hundreds of buffers that grew in turn would leave twice their size in holes.
    pub(super) fn new(store: &Arc<dyn Store>, path: &str, expected_bytes: usize) -> Self {
        Self { store: Arc::clone(store), path: path.to_owned(), bytes: Vec::with_capacity(expected_bytes) }
    }
}

impl Write for Gathered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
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
