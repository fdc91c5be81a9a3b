//! A file that is being written to HDFS.
//!
//! The last packet of each block makes its DataNodes sync, and is acknowledged only after that. A
//! pipeline that breaks is not mended: the file fails, and the sink writes it again from the log.

use std::io::{self, ErrorKind, Write};
use std::mem;
use std::sync::Arc;

use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};

use super::avoided::{AvoidedNodes, Clue};
use super::connection::Connection;
use crate::store::Upload;

/// One call sends this much at the most, so that a slow link does not run into the deadline.
const CHUNK_BYTES: usize = 128 << 10;

pub(super) struct HdfsUpload {
    writer: FileWriter,
    path: String,
    buffer: Vec<u8>,
    sent_bytes: usize,
    avoided_nodes: AvoidedNodes,
    /// Last, so that the runtime outlives the writer.
    connection: Arc<Connection>,
}

impl HdfsUpload {
    pub(super) fn create(
        path: &str,
        connection: Arc<Connection>,
        avoided_nodes: AvoidedNodes,
    ) -> io::Result<Self> {
        let writer = connection.driver.wait(connection.client.create(path, WriteOptions::default()))?;
        Ok(Self {
            writer,
            path: path.to_owned(),
            buffer: Vec::new(),
            sent_bytes: 0,
            avoided_nodes,
            connection,
        })
    }

    /// Makes a call that may reach DataNodes, and finds those to blame if it fails.
    fn call<T>(&mut self, call: impl AsyncFnOnce(&mut FileWriter) -> Result<T, HdfsError>) -> io::Result<T> {
        let driver = &self.connection.driver;
        self.writer.excluded = self.avoided_nodes.current(driver.handle());
        let mut accused = None;
        let note_place = |error: &HdfsError| {
            if let HdfsError::PipelineError(place, _) = error {
                accused = Some(Clue::Place(*place));
            }
        };
        driver.wait(async { call(&mut self.writer).await.inspect_err(note_place) }).map_err(|error| {
            let suspects = if driver.is_retired() { &self.writer.pipeline[..] } else { &[] };
            let clue = accused.or((error.kind() == ErrorKind::TimedOut).then_some(Clue::TimedOut));
            match self.avoided_nodes.examine(suspects, clue, driver.handle()) {
                Some(finding) => io::Error::other(format!("{error}; {finding}")),
                None => error,
            }
        })
    }
}

impl Write for HdfsUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        if self.buffer.len() == CHUNK_BYTES {
            self.flush()?;
            self.buffer.reserve_exact(CHUNK_BYTES);
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        // The client keeps what does not fill a packet, and would keep the spare room with it.
        let chunk = mem::take(&mut self.buffer).into_boxed_slice();
        if !chunk.is_empty() {
            self.sent_bytes += self.call(async |writer| writer.write_bytes(chunk.into()).await)?;
        }
        Ok(())
    }
}

impl Upload for HdfsUpload {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush()?;
        self.call(async |writer| writer.close().await)?;
        let Connection { client, driver } = &*self.connection;
        match driver.wait(client.get_file_info(&self.path))?.length {
            length if length == self.sent_bytes => Ok(()),
            length => {
                Err(io::Error::other(format!("it has {length} bytes where {} were sent", self.sent_bytes)))
            }
        }
    }
}
