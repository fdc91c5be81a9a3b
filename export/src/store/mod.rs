//! The file systems that rolling files are written to.
//!
//! Paths are absolute within their store. An error's [`io::ErrorKind`] says whether it concerns
//! one path or the whole store.

mod appender;
mod hdfs;
mod local;
mod root;
mod uri;

use std::io::{self, ErrorKind, Write};

use flumen_host::disk::Purpose;

pub(crate) use appender::Appender;
pub(crate) use hdfs::keys::{CLUSTER_KEYS, locate};
pub(crate) use root::Root;
pub(crate) use uri::split_uri;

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
    /// The names in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Makes the folder's creates, renames and removals durable.
    fn sync_folder(&self, folder: &str, purpose: Purpose) -> io::Result<()>;
}

/// A file that is being written. `flush` frees its buffers, and promises nothing.
/// After an error it can only be dropped.
pub(crate) trait Upload: Write + Send {
    /// Syncs every byte and closes the file.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// Whether other folders of the same store may well work.
pub(crate) fn concerns_one_path(error: &anyhow::Error) -> bool {
    use ErrorKind::{
        AlreadyExists, InvalidFilename, IsADirectory, NotADirectory, PermissionDenied, QuotaExceeded,
        Unsupported,
    };
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(
        kind,
        Some(
            PermissionDenied
                | QuotaExceeded
                | NotADirectory
                | IsADirectory
                | InvalidFilename
                | AlreadyExists
                | Unsupported
        )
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
