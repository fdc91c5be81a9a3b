//! A small file that is put together in memory, and created only when it is complete.
//!
//! It takes no descriptor or socket meanwhile, so one pass over the log can serve hundreds of buckets.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::BytesMut;

use crate::store::{Store, Upload};

pub(super) struct Gathered {
    store: Arc<dyn Store>,
    path: String,
    bytes: BytesMut,
}

impl Gathered {
    pub(super) fn new(store: &Arc<dyn Store>, path: &str, memory: BytesMut) -> Self {
        Self { store: Arc::clone(store), path: path.to_owned(), bytes: memory }
    }
}

impl Write for Gathered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Gathered {
    fn finish(self: Box<Self>) -> io::Result<()> {
        let mut upload = self.store.create(&self.path)?;
        upload.write_all(&self.bytes)?;
        drop(self);
        upload.finish()
    }
}

/// Takes room for up to `bytes` from an empty buffer.
pub(super) fn carve(memory: &mut BytesMut, bytes: usize) -> BytesMut {
    memory.split_off(memory.capacity().saturating_sub(bytes))
}
