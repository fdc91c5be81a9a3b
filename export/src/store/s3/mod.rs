//! S3 and the servers that speak its protocol.
//!
//! There is no rename. A file in use is a multipart upload to its final name, however small it is:
//! nobody sees it before it is completed, and unlike a plain `PUT` it can be completed only once.
//!
//! | Part | Job |
//! |---|---|
//! | `location`, `settings`, `keys` | What the user has written |
//! | `endpoint`, `credentials`, `security`, `bucket` | What follows from that, without the network |
//! | `http`, `client`, `fault` | The calls |
//! | `part`, `upload`, `completion` | The life of a file |

mod bucket;
mod client;
mod completion;
mod credentials;
mod endpoint;
mod fault;
mod http;
mod keys;
mod location;
mod part;
mod security;
mod settings;
mod upload;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flumen_component::Printable;
use flumen_host::disk::Purpose;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{Handle, Runtime};

use super::{Fate, Store, Upload, or_absent, split};
use bucket::Access;
pub(crate) use bucket::Bucket;
use client::{Client, Result};
pub(crate) use completion::Parts;
use completion::State;
use fault::Fault;
use http::lock;
pub(crate) use keys::S3_KEYS;
pub(super) use keys::own_keys;
pub(crate) use location::Location;
use upload::S3Upload;

/// An upload can have 10,000 parts, which is 48 GiB. These leave room for what a format adds.
pub(crate) const MAX_BODY_BYTES: u64 = 8 << 30;
pub(crate) const MAX_EVENTS: u64 = 32 << 20;

const MAX_ABORTING: usize = 16;

/// What is stored beside an intent: the path and the parts of its file, and of its index.
pub(crate) type Uploads = Vec<(String, Parts)>;

/// Our uploads by their paths, until they are aborted or forgotten.
type States = Arc<Mutex<HashMap<String, State>>>;

pub(crate) struct S3 {
    /// Or why there is none.
    access: std::result::Result<Access, String>,
    /// Made for the first call.
    connection: Mutex<Option<Arc<Connection>>>,
    uploads: States,
}

/// A client, and the threads that its requests run on.
struct Connection {
    client: Arc<Client>,
    uploads: States,
    buffer_dir: PathBuf,
    /// Present until dropped.
    runtime: Option<Runtime>,
}

impl S3 {
    fn new(access: std::result::Result<Access, String>) -> Self {
        Self { access, connection: Mutex::default(), uploads: States::default() }
    }

    fn connection(&self) -> Result<Arc<Connection>> {
        let mut connection = lock(&self.connection);
        if let Some(connection) = &*connection {
            return Ok(Arc::clone(connection));
        }
        let access = self.access.as_ref().map_err(|cause| Fault::new(ErrorKind::Other, cause))?;
        let client = Arc::new(Client::new(access)?);
        // Two, so that one part is hashed while others are sent.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("s3")
            .enable_all()
            .build();
        let runtime = Some(runtime.map_err(|error| Fault::new(ErrorKind::Other, error))?);
        let (uploads, buffer_dir) = (Arc::clone(&self.uploads), access.buffer_dir.clone());
        Ok(Arc::clone(connection.insert(Arc::new(Connection { client, uploads, buffer_dir, runtime }))))
    }

    fn call<T>(&self, call: impl AsyncFnOnce(&Client) -> Result<T>) -> io::Result<T> {
        let connection = self.connection()?;
        connection.wait(call(&connection.client))
    }

    /// How long a request of an earlier run is taken to be on its way, at the most.
    pub(crate) fn call_timeout(&self) -> Duration {
        self.access.as_ref().map_or(Duration::ZERO, |access| access.call_timeout)
    }

    /// Aborts the uploads whose paths begin with `start` and are `is_void`. It needs no ids.
    pub(crate) fn abort_uploads(&self, start: &str, is_void: impl Fn(&str) -> bool) -> io::Result<()> {
        or_absent(self.call(async |client| {
            let uploads = client.uploads(start).await?;
            let voided = stream::iter(uploads.iter().filter(|upload| is_void(&upload.path)));
            voided
                .map(|upload| client.abort(&upload.path, &upload.id))
                .buffer_unordered(MAX_ABORTING)
                .try_collect()
                .await
        }))
    }

    /// Completes the finished uploads to `paths`, for a caller that does not try again.
    pub(crate) fn complete_or_fail(&self, paths: &[&str]) -> io::Result<()> {
        for (path, fate) in paths.iter().zip(self.complete(paths)) {
            self.forget(path);
            match fate? {
                Fate::Renamed => {}
                Fate::Void(cause) => return Err(io::Error::other(format!("{}: {cause}", split(path).1))),
                Fate::Unconfirmed => return Err(io::Error::other(format!("{} is gone", split(path).1))),
            }
        }
        Ok(())
    }
}

impl Store for S3 {
    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        client::key(path)?;
        Ok(Box::new(S3Upload::begin(path, self.connection()?)?))
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::Error::new(ErrorKind::Unsupported, "S3 has no rename"))
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        self.call(async |client| Ok(client.mark_of(path).await?.is_some()))
    }

    fn read(&self, path: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
        self.call(async |client| client.read(path, max_bytes).await)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        or_absent(self.call(async |client| client.remove(path).await))
    }

    /// Aborts the upload. It never removes an object, since that has its final name.
    fn discard(&self, path: &str) -> io::Result<()> {
        let state = lock(&self.uploads).get(path).cloned();
        let aborted = match state {
            Some(State::Open { id } | State::Whole { parts: Parts { id, .. }, .. }) => {
                self.call(async |client| client.abort(path, &id).await)
            }
            Some(State::Settled(_)) => Ok(()),
            None => self.abort_uploads(path, |found| found == path),
        };
        match aborted {
            // Events must not wait for a right that only tidying needs.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                tracing::warn!(
                    "{}",
                    Printable(format_args!("an upload to {path} may stay unfinished: {error}"))
                );
            }
            aborted => aborted?,
        }
        self.forget(path);
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.call(async |client| client.list(folder).await)
    }

    /// What S3 has answered is durable.
    fn sync_folder(&self, _: &str, _: Purpose) -> io::Result<()> {
        Ok(())
    }

    fn as_s3(&self) -> Option<&S3> {
        Some(self)
    }
}

impl Connection {
    fn handle(&self) -> &Handle {
        self.runtime.as_ref().expect("present until dropped").handle()
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T>>) -> io::Result<T> {
        Ok(self.handle().block_on(call)?)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
