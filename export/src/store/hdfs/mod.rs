//! HDFS, through our copy of `hdfs-native`. `vendor/README.md` lists that client's defects.

mod avoided;
pub(super) mod cluster;
mod connection;
mod error;
pub(super) mod keys;
pub(super) mod login;
mod security;
pub(super) mod site;
mod upload;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use flumen_host::disk::Purpose;
use hdfs_native::{Client, HdfsError};

use super::{DEFAULT_CALL_TIMEOUT, Store, Upload, or_absent, split};
use avoided::AvoidedNodes;
use cluster::Cluster;
use connection::Connection;
use upload::HdfsUpload;

pub(super) struct Hdfs {
    cluster: Arc<Cluster>,
    call_timeout: Duration,
    link: Mutex<Link>,
    avoided_nodes: AvoidedNodes,
}

#[derive(Default)]
struct Link {
    connection: Option<Arc<Connection>>,
    /// Each puts another NameNode first. The client would wait for a frozen one beyond any deadline.
    timeouts: usize,
    /// When the last open that failed ended, and why.
    failure: Option<(Instant, io::Error)>,
}

impl Link {
    /// Those who were waiting while an open failed share its error, or each would take as long again.
    fn connect(
        &mut self,
        asked_at: Instant,
        open: impl FnOnce(usize) -> io::Result<Connection>,
    ) -> io::Result<Arc<Connection>> {
        if let Some(retired) = self.connection.take_if(|connection| connection.driver.is_retired()) {
            self.timeouts += usize::from(retired.driver.has_timed_out());
        }
        if let Some(connection) = &self.connection {
            return Ok(Arc::clone(connection));
        }
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        if let Some((_, error)) = self.failure.as_ref().filter(|(failed_at, _)| asked_at < *failed_at) {
            return Err(copy(error));
        }
        let connection =
            open(self.timeouts).inspect_err(|error| self.failure = Some((Instant::now(), copy(error))))?;
        Ok(Arc::clone(self.connection.insert(Arc::new(connection))))
    }
}

impl Hdfs {
    pub(super) fn new(cluster: Arc<Cluster>, call_timeout: Option<Duration>) -> Self {
        let call_timeout = call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT);
        Self { cluster, call_timeout, link: Mutex::default(), avoided_nodes: AvoidedNodes::default() }
    }

    fn connection(&self) -> io::Result<Arc<Connection>> {
        let asked_at = Instant::now();
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        link.connect(asked_at, |turn| Connection::open(&self.cluster, turn, self.call_timeout))
    }

    fn call<T>(&self, call: impl AsyncFnOnce(&Client) -> Result<T, HdfsError>) -> io::Result<T> {
        let Connection { client, driver } = &*self.connection()?;
        driver.wait(call(client))
    }
}

impl Store for Hdfs {
    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        Ok(Box::new(HdfsUpload::create(path, self.connection()?, self.avoided_nodes.clone())?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(async |client| client.rename(from, to, false).await)
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        or_absent(self.call(async |client| client.get_file_info(path).await.map(|_| true)))
    }

    fn read(&self, path: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
        let Connection { client, driver } = &*self.connection()?;
        let file = driver.wait(client.read(path))?;
        match file.file_length() {
            0 => Ok(Vec::new()),
            length if length as u64 > max_bytes => {
                Err(io::Error::other(format!("it has over {max_bytes} bytes")))
            }
            length => Ok(driver.wait(file.read_range(0, length))?.into()),
        }
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        or_absent(self.call(async |client| client.delete(path, false).await.map(drop)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        // The listing comes in pages, and the deadline is for each page, not for a large folder.
        let connection = self.connection()?;
        let (statuses, mut names) = (connection.client.list_status_iter(folder, false), Vec::new());
        while let Some(status) = connection.driver.wait(async { statuses.next().await.transpose() })? {
            names.push(split(&status.path).1.to_owned());
        }
        Ok(names)
    }

    /// The NameNode syncs its edit log before it answers.
    fn sync_folder(&self, _: &str, _: Purpose) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_open_answers_those_who_were_waiting_and_nobody_later() {
        let (mut link, earlier) = (Link::default(), Instant::now() - Duration::from_millis(1));
        let mut fail = |asked_at, cause: &str| {
            let error = link.connect(asked_at, |_| Err(io::Error::new(io::ErrorKind::TimedOut, cause))).err();
            error.map(|error| (error.kind(), error.to_string())).unwrap()
        };
        let first = fail(earlier, "first");
        assert_eq!(fail(earlier, "second"), first);
        assert_eq!(fail(Instant::now(), "third").1, "third");
    }
}
