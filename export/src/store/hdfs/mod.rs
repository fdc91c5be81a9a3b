//! HDFS, through `hdfs-native`. All that is done about that crate's defects is here:
//!
//! - `close` does not make DataNodes sync, and `hsync` covers only the current block. So writes
//!   are split at block ends, with an `hsync` at each and one after the last byte.
//! - Writes and `hsync` can hang, so every call has a deadline.
//! - Each writer queues up to 12 MiB for DataNodes that stall. So the more files are open, the more
//!   often each waits for an `hsync`.
//! - It can panic when two DataNodes fail at once, which counts as a failed call.
//! - A writer that fails or is dropped leaks its tasks and sockets, and only ending their runtime
//!   frees them. So each client has a runtime of its own, and both are replaced after that.

pub(super) mod keys;

use std::io::{self, ErrorKind, Write};
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use flumen_host::disk::Purpose;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use tokio::runtime::Runtime;

use super::{Store, Upload, or_absent, split};

const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// One call sends this much at the most, so that a slow link does not run into the deadline.
const CHUNK_BYTES: usize = 128 << 10;

/// What all open files together may have queued, and what one can.
const MAX_QUEUED_BYTES: u64 = 24 << 20;
const WRITER_QUEUE_BYTES: u64 = 12 << 20;

pub(super) struct Hdfs {
    url: String,
    conf_dir: Option<String>,
    call_timeout: Duration,
    connection: Mutex<Option<Arc<Connection>>>,
}

struct Connection {
    client: Client,
    /// Present until dropped.
    runtime: Option<Runtime>,
    call_timeout: Duration,
    /// As the first file got it. Later ones ask for the same, which saves a call for each.
    block_bytes: OnceLock<u64>,
    /// Shared with each file while it is being written, to count those.
    writing: Arc<()>,
    /// Files that are open go on, and the last one to end takes the runtime with it.
    is_retired: AtomicBool,
}

impl Hdfs {
    pub(super) fn new(url: String, conf_dir: Option<String>, call_timeout: Option<Duration>) -> Self {
        Self {
            url,
            conf_dir,
            call_timeout: call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT),
            connection: Mutex::default(),
        }
    }

    fn connection(&self) -> io::Result<Arc<Connection>> {
        let mut current = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|connection| connection.is_retired.load(Ordering::Relaxed));
        if let Some(connection) = &*current {
            return Ok(Arc::clone(connection));
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("hdfs")
            .enable_all()
            .build()?;
        let authority = self.url.trim_start_matches("hdfs://");
        let overrides = [
            // An observer may answer with a state from before our own rename.
            (
                format!("dfs.client.failover.proxy.provider.{authority}"),
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
            ),
            // Retrying is the sink's job, and the client's minutes of it would hide the cause.
            ("dfs.client.failover.max.attempts".to_owned(), "3"),
        ];
        let mut builder = ClientBuilder::new()
            .with_url(&self.url)
            .with_config(overrides)
            .with_io_runtime(runtime.handle().clone());
        if let Some(conf_dir) = &self.conf_dir {
            builder = builder.with_config_dir(conf_dir);
        }
        Ok(Arc::clone(current.insert(Arc::new(Connection {
            client: builder.build().map_err(to_io_error)?,
            runtime: Some(runtime),
            call_timeout: self.call_timeout,
            block_bytes: OnceLock::new(),
            writing: Arc::default(),
            is_retired: AtomicBool::new(false),
        }))))
    }

    fn call<T>(&self, call: impl AsyncFnOnce(&Client) -> Result<T, HdfsError>) -> io::Result<T> {
        let connection = self.connection()?;
        connection.wait(call(&connection.client))
    }
}

impl Connection {
    fn wait<T>(&self, call: impl Future<Output = Result<T, HdfsError>>) -> io::Result<T> {
        let runtime = self.runtime.as_ref().expect("present until dropped");
        let timed = async { tokio::time::timeout(self.call_timeout, call).await };
        let error = match panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(timed))) {
            Ok(Ok(answer)) => return answer.map_err(to_io_error),
            Ok(Err(_)) => {
                io::Error::new(ErrorKind::TimedOut, format!("no answer within {:?}", self.call_timeout))
            }
            Err(_) => io::Error::other("the HDFS client panicked"),
        };
        self.is_retired.store(true, Ordering::Relaxed);
        Err(error)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Store for Hdfs {
    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        let connection = self.connection()?;
        let known = connection.block_bytes.get().copied();
        let options = WriteOptions { block_size: known, ..WriteOptions::default() };
        let writer = connection.wait(connection.client.create(path, options))?;
        let block_bytes = match known {
            Some(known) => known,
            None => {
                let status = connection.wait(connection.client.get_file_info(path))?;
                let given = status.blocksize.filter(|bytes| *bytes > 0);
                let given = given.ok_or_else(|| io::Error::other("the NameNode gave no block size"))?;
                *connection.block_bytes.get_or_init(|| given)
            }
        };
        let path = path.to_owned();
        Ok(Box::new(HdfsUpload {
            writer,
            path,
            buffer: Vec::new(),
            block_bytes,
            sent_bytes: 0,
            synced_bytes: 0,
            writing: Some(Arc::clone(&connection.writing)),
            is_closed: false,
            connection,
        }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(async |client| client.rename(from, to, false).await)
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        or_absent(self.call(async |client| client.get_file_info(path).await.map(|_| true)))
    }

    fn read(&self, path: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
        let file = self.call(async |client| client.read(path).await)?;
        match file.file_length() {
            0 => Ok(Vec::new()),
            length if length as u64 > max_bytes => {
                Err(io::Error::other(format!("it has over {max_bytes} bytes")))
            }
            length => Ok(self.call(async |_| file.read_range(0, length).await)?.into()),
        }
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        or_absent(self.call(async |client| client.delete(path, false).await.map(drop)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        // The listing comes in pages, and the deadline is for each page, not for a large folder.
        let connection = self.connection()?;
        let (statuses, mut names) = (connection.client.list_status_iter(folder, false), Vec::new());
        while let Some(status) = connection.wait(async { statuses.next().await.transpose() })? {
            names.push(split(&status.path).1.to_owned());
        }
        Ok(names)
    }

    /// The NameNode syncs its edit log before it answers.
    fn sync_folder(&self, _: &str, _: Purpose) -> io::Result<()> {
        Ok(())
    }
}

struct HdfsUpload {
    writer: FileWriter,
    path: String,
    buffer: Vec<u8>,
    block_bytes: u64,
    sent_bytes: u64,
    synced_bytes: u64,
    writing: Option<Arc<()>>,
    is_closed: bool,
    /// Last, so that the runtime outlives the writer.
    connection: Arc<Connection>,
}

impl Write for HdfsUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let left_in_block = self.block_bytes - self.sent_bytes % self.block_bytes;
        let limit = left_in_block.min(CHUNK_BYTES as u64) as usize;
        let taken = bytes.len().min(limit - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        if self.buffer.len() == limit {
            self.flush()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.buffer.is_empty() {
            let chunk = Bytes::from(mem::take(&mut self.buffer));
            self.sent_bytes += self.connection.wait(self.writer.write_bytes(chunk))? as u64;
            let share = MAX_QUEUED_BYTES / (Arc::strong_count(&self.connection.writing) as u64 - 1).max(1);
            let is_over_share = share < WRITER_QUEUE_BYTES && self.sent_bytes - self.synced_bytes >= share;
            if is_over_share || self.sent_bytes.is_multiple_of(self.block_bytes) {
                self.sync()?;
            }
        }
        Ok(())
    }
}

impl HdfsUpload {
    fn sync(&mut self) -> io::Result<()> {
        if self.synced_bytes < self.sent_bytes {
            self.connection.wait(self.writer.hsync())?;
            self.synced_bytes = self.sent_bytes;
        }
        Ok(())
    }
}

impl Upload for HdfsUpload {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush()?;
        self.sync()?;
        self.writing = None;
        let connection = Arc::clone(&self.connection);
        connection.wait(self.writer.close())?;
        self.is_closed = true;
        match connection.wait(connection.client.get_file_info(&self.path))?.length as u64 {
            length if length == self.sent_bytes => Ok(()),
            length => {
                Err(io::Error::other(format!("it has {length} bytes where {} were sent", self.sent_bytes)))
            }
        }
    }
}

impl Drop for HdfsUpload {
    fn drop(&mut self) {
        if !self.is_closed {
            self.connection.is_retired.store(true, Ordering::Relaxed);
        }
    }
}

fn to_io_error(error: HdfsError) -> io::Error {
    let kind = match &error {
        // The client has no type for this, and its version is pinned.
        HdfsError::OperationFailed(text) if text.contains("erasure-coded") => {
            let advice =
                "erasure-coded files cannot be synced; run hdfs ec -setPolicy -replicate on the folder";
            return io::Error::new(ErrorKind::Unsupported, advice);
        }
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        HdfsError::PermissionDenied(_) => ErrorKind::PermissionDenied,
        HdfsError::RPCError(class, _) => match class.rsplit(['.', '$']).next() {
            Some("DSQuotaExceededException" | "NSQuotaExceededException") => ErrorKind::QuotaExceeded,
            Some("QuotaByStorageTypeExceededException" | "MaxDirectoryItemsExceededException") => {
                ErrorKind::QuotaExceeded
            }
            Some("ParentNotDirectoryException") => ErrorKind::NotADirectory,
            Some("InvalidPathException" | "PathComponentTooLongException") => ErrorKind::InvalidFilename,
            _ => ErrorKind::Other,
        },
        _ => ErrorKind::Other,
    };
    // What follows the first line is the server's stack trace.
    io::Error::new(kind, error.to_string().lines().next().unwrap_or_default())
}
