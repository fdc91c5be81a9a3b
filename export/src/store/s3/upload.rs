//! A file that is being written to S3: an upload to its final name, which nobody can read yet.

use std::cell::Cell;
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

use super::Connection;
use super::client::{Client, Result};
use super::completion::{Parts, State};
use super::fault::Fault;
use super::http::lock;
use super::part::Part;
use crate::store::Upload;

pub(super) struct S3Upload {
    path: String,
    /// A part's ETag is empty while it is in flight.
    parts: Parts,
    filling: Part,
    /// Each gives its index and its ETag. Dropping them ends their requests.
    in_flight: JoinSet<Result<(usize, String)>>,
    connection: Arc<Connection>,
}

impl S3Upload {
    pub(super) fn begin(path: &str, connection: Arc<Connection>) -> io::Result<Self> {
        let (client, mark) = (&connection.client, format!("{:016x}", flumen_host::random()));
        let is_in_doubt = Cell::new(false);
        let begun = connection.wait(client.persist(|| async {
            let begun = client.begin(path, &mark).await;
            begun.inspect_err(|fault| is_in_doubt.update(|was| was || !fault.has_no_effect))
        }));
        if is_in_doubt.get() {
            abort_twins(&connection, path, begun.as_ref().ok());
        }
        let id = begun?;
        lock(&connection.uploads).insert(path.to_owned(), State::Open { id: id.clone() });
        let (parts, filling, in_flight) =
            (Parts { id, mark, etags: Vec::new() }, Part::default(), JoinSet::new());
        Ok(Self { path: path.to_owned(), parts, filling, in_flight, connection })
    }

    /// Puts the part that was filling in flight.
    fn send(&mut self) -> io::Result<()> {
        let (mut part, asked_at) = (mem::take(&mut self.filling), Instant::now());
        let permit = self.connection.handle().block_on(part.admit());
        self.connection.client.check_since(asked_at)?;
        while let Some(sent) = self.in_flight.try_join_next() {
            self.note(sent?)?;
        }
        let (client, path, id) =
            (Arc::clone(&self.connection.client), self.path.clone(), self.parts.id.clone());
        let index = self.parts.etags.len();
        self.parts.etags.push(String::new());
        let send = async move {
            let unread =
                |error| Fault::new(ErrorKind::Other, format_args!("cannot read a buffered part: {error}"));
            let etag = client.put_part(&path, &id, index, part.into_payload().map_err(unread)?).await;
            drop(permit);
            Ok((index, etag?))
        };
        self.in_flight.spawn_on(send, self.connection.handle());
        Ok(())
    }

    fn note(&mut self, sent: Result<(usize, String)>) -> io::Result<()> {
        let (index, etag) = sent?;
        self.parts.etags[index] = etag;
        Ok(())
    }
}

/// A request whose reply was lost may have begun an upload, or may still. So this looks now if the
/// server answers, and once more later. A failure leaves an upload without parts.
fn abort_twins(connection: &Connection, path: &str, own_id: Option<&String>) {
    async fn abort(client: &Client, path: &str, own_id: Option<&String>) -> Result<()> {
        let uploads = client.uploads(path).await?;
        for twin in uploads.iter().filter(|upload| upload.path == path && Some(&upload.id) != own_id) {
            client.abort(path, &twin.id).await?;
        }
        Ok(())
    }
    if own_id.is_some() {
        let _ = connection.wait(abort(&connection.client, path, own_id));
    }
    let (client, path, own_id) = (Arc::clone(&connection.client), path.to_owned(), own_id.cloned());
    connection.handle().spawn(async move {
        for pause in (1..=4).map(|round| round * client.call_timeout) {
            tokio::time::sleep(pause).await;
            if abort(&client, &path, own_id.as_ref()).await.is_ok() {
                break;
            }
        }
    });
}

impl Write for S3Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.filling.write(bytes, &self.connection.buffer_dir)?;
        if self.filling.is_full() {
            self.send()?;
        }
        Ok(taken)
    }

    /// Only a whole part can go.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for S3Upload {
    /// Leaves the upload with all its parts, and ready to be completed.
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.filling.len() > 0 || self.parts.etags.is_empty() {
            self.send()?;
        }
        while let Some(sent) = self.connection.handle().block_on(self.in_flight.join_next()) {
            self.note(sent?)?;
        }
        lock(&self.connection.uploads)
            .insert(self.path, State::Whole { parts: self.parts, is_untried: true, gone_since: None });
        Ok(())
    }
}
