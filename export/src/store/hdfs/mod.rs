//! HDFS, through our copy of `hdfs-native`. `vendor/README.md` lists that client's defects.

mod avoided;
pub(super) mod cluster;
mod connection;
mod error;
pub(super) mod keys;
pub(super) mod login;
mod security;
mod site;
mod upload;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use flumen_host::disk::Purpose;
use hdfs_native::{Client, HdfsError};

use super::{Store, Upload, or_absent, split};
use avoided::AvoidedNodes;
use cluster::Cluster;
use connection::Connection;
use upload::HdfsUpload;

const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30);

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
}

impl Hdfs {
    pub(super) fn new(cluster: Arc<Cluster>, call_timeout: Option<Duration>) -> Self {
        let call_timeout = call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT);
        Self { cluster, call_timeout, link: Mutex::default(), avoided_nodes: AvoidedNodes::default() }
    }

    fn connection(&self) -> io::Result<Arc<Connection>> {
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(retired) = link.connection.take_if(|connection| connection.driver.is_retired()) {
            link.timeouts += usize::from(retired.driver.has_timed_out());
        }
        if let Some(connection) = &link.connection {
            return Ok(Arc::clone(connection));
        }
        let connection = Connection::open(&self.cluster, link.timeouts, self.call_timeout)?;
        Ok(Arc::clone(link.connection.insert(Arc::new(connection))))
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
