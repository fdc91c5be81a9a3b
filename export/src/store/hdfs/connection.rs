//! One client of a cluster, on a runtime of its own, and the deadline of its calls.
//!
//! The client keeps tasks and sockets for as long as their runtime lives. So after any failure that is
//! not a NameNode's answer both are replaced, which also reads Hadoop's files and the keytab again.

use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hdfs_native::{Client, ClientBuilder, HdfsError};
use tokio::runtime::{Handle, Runtime};

use super::cluster::Cluster;
use super::error::{is_answer, to_io_error};

pub(super) struct Connection {
    pub client: Client,
    /// Last, so that it outlives the client.
    pub driver: Driver,
}

/// Runs a client's calls.
pub(super) struct Driver {
    /// Present until dropped.
    runtime: Option<Runtime>,
    call_timeout: Duration,
    /// Files that are open go on, and the last one to end takes the runtime with it.
    is_retired: AtomicBool,
    has_timed_out: AtomicBool,
}

impl Connection {
    /// Logs in. Each `turn` tries another NameNode first.
    pub(super) fn open(cluster: &Cluster, turn: usize, call_timeout: Duration) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("hdfs")
            .enable_all()
            .build()?;
        let (cluster, handle) = (cluster.clone(), runtime.handle().clone());
        // On another thread, since the KDC and the name server may be silent too.
        let building = runtime.spawn_blocking(move || {
            let builder = ClientBuilder::new()
                .with_url(format!("hdfs://{}", cluster.authority))
                // A folder with no files, or it would read Hadoop's again in its own way.
                .with_config_dir("/dev/null")
                .with_config(cluster.client_settings(turn).map_err(io::Error::other)?)
                .with_io_runtime(handle);
            cluster.login.apply(builder)?.build()
        });
        let (is_retired, has_timed_out) = Default::default();
        let driver = Driver { runtime: Some(runtime), call_timeout, is_retired, has_timed_out };
        Ok(Self { client: driver.wait(async { building.await.map_err(io::Error::other)? })?, driver })
    }
}

impl Driver {
    pub(super) fn handle(&self) -> &Handle {
        self.runtime.as_ref().expect("present until dropped").handle()
    }

    pub(super) fn wait<T>(&self, call: impl Future<Output = Result<T, HdfsError>>) -> io::Result<T> {
        let timed = async { tokio::time::timeout(self.call_timeout, call).await };
        // The client asserts on what servers send.
        let error = match panic::catch_unwind(AssertUnwindSafe(|| self.handle().block_on(timed))) {
            Ok(Ok(Ok(answer))) => return Ok(answer),
            Ok(Ok(Err(error))) if is_answer(&error) => return Err(to_io_error(error)),
            Ok(Ok(Err(error))) => to_io_error(error),
            Ok(Err(_)) => {
                self.has_timed_out.store(true, Ordering::Relaxed);
                io::Error::new(ErrorKind::TimedOut, format!("no answer within {:?}", self.call_timeout))
            }
            Err(_) => io::Error::other("the HDFS client panicked"),
        };
        self.is_retired.store(true, Ordering::Relaxed);
        Err(error)
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.has_timed_out.load(Ordering::Relaxed)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
