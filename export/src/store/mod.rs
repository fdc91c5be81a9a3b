//! The file systems that rolling files are written to.
//!
//! Paths are absolute within their store. An error's [`io::ErrorKind`] says whether it concerns
//! one path or the whole store.

mod appender;
mod hdfs;
mod local;
mod root;
pub(crate) mod s3;
mod uri;

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use flumen_host::disk::Purpose;

pub(crate) use appender::Appender;
pub(crate) use hdfs::keys::{CLUSTER_KEYS, locate};
pub(crate) use root::Root;
pub(crate) use uri::split_uri;

const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) trait Store: Send + Sync {
    /// Creates a file, and its folders. Fails if the name is taken.
    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>>;
    /// Fails if `to` is taken. After any other error, the rename may have happened.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn exists(&self, path: &str) -> io::Result<bool>;
    /// The content of a file of up to `max_bytes`.
    fn read(&self, path: &str, max_bytes: u64) -> io::Result<Vec<u8>>;
    /// Removes a file, if it is there.
    fn remove(&self, path: &str) -> io::Result<()>;
    /// Gives up a file that is in use, if it is there.
    fn discard(&self, path: &str) -> io::Result<()> {
        self.remove(path)
    }
    /// The names in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Makes the folder's creates, renames and removals durable.
    fn sync_folder(&self, folder: &str, purpose: Purpose) -> io::Result<()>;
    /// There a file is created under its final name, and completed in place of a rename.
    fn as_s3(&self) -> Option<&s3::S3> {
        None
    }
}

/// How a rename, or the completion of an upload, came out.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Renamed,
    /// The file was never under its final name, and is gone.
    Void(&'static str),
    /// The file is gone. A reader may have taken it from its final name, or a cleaner removed it before.
    Unconfirmed,
}

/// A file that is being written. `flush` frees its buffers, and promises nothing.
/// After an error it can only be dropped.
pub(crate) trait Upload: Write + Send {
    /// Syncs every byte and closes the file.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// Whether other folders of the same store may well work.
pub(crate) fn concerns_one_path(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| is_about_one_path(error.kind()))
}

fn is_about_one_path(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(
        kind,
        PermissionDenied
            | QuotaExceeded
            | NotADirectory
            | IsADirectory
            | InvalidFilename
            | AlreadyExists
            | Unsupported
            | ResourceBusy
    )
}

/// Whether the path can never be written, however often that is tried.
pub(crate) fn is_refused_for_good(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::InvalidFilename)
}

/// Takes a folder that is not there, or cannot be, for one with nothing in it.
pub(crate) fn or_absent<T: Default>(result: io::Result<T>) -> io::Result<T> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(T::default()),
        other => other,
    }
}

/// The folder that holds `path`, and the name in it.
pub(crate) fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => ("/", path),
    }
}
