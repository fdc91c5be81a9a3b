//! Completes uploads, and finds out what became of one whose completion has had no clear answer.
//!
//! An upload can be completed only once. So to send that request again, even beside one that a killed
//! process has left on its way, never makes a second object.

use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::client::Result;
use super::fault::Fault;
use super::http::lock;
use super::{Connection, S3};
use crate::store::{Fate, is_about_one_path};

const MAX_COMPLETING: usize = 16;

/// All that it takes to complete an upload, in this run or another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Parts {
    pub(super) id: String,
    /// The object will have this in its metadata.
    pub(super) mark: String,
    pub(super) etags: Vec<String>,
}

/// What is known of an upload of ours.
#[derive(Clone)]
pub(super) enum State {
    Open {
        id: String,
    },
    Whole {
        parts: Parts,
        /// No completion of it has been sent, in this run or another.
        is_untried: bool,
        /// Since when neither it nor its object has been there.
        gone_since: Option<Instant>,
    },
    Settled(Fate),
}

impl S3 {
    /// What must be stored before the finished upload to `path` is completed.
    pub(super) fn parts(&self, path: &str) -> Option<Parts> {
        match lock(&self.uploads).get(path)? {
            State::Whole { parts, .. } => Some(parts.clone()),
            State::Open { .. } | State::Settled(_) => None,
        }
    }

    /// Takes up an upload of an earlier run.
    pub(crate) fn adopt(&self, path: &str, parts: &Parts) {
        let state = || State::Whole { parts: parts.clone(), is_untried: false, gone_since: None };
        lock(&self.uploads).entry(path.to_owned()).or_insert_with(state);
    }

    /// For once its fate has been acted on.
    pub(crate) fn forget(&self, path: &str) {
        lock(&self.uploads).remove(path);
    }

    /// Completes finished uploads, several at once. After an error, call it again for that path.
    pub(crate) fn complete(&self, paths: &[&str]) -> Vec<io::Result<Fate>> {
        let connection = match self.connection() {
            Ok(connection) => connection,
            Err(fault) => return paths.iter().map(|_| Err(fault.clone().into())).collect(),
        };
        // What fails the whole bucket spares the rest their wait.
        let outage = Mutex::new(None::<Fault>);
        let complete = async |path: &str| {
            lock(&outage).clone().map_or(Ok(()), Err)?;
            let settled = connection.client.persist(|| connection.settle(path)).await;
            if let Some(fault) = settled.as_ref().err().filter(|fault| !is_about_one_path(fault.kind)) {
                *lock(&outage) = Some(fault.clone());
            }
            settled
        };
        let fates = stream::iter(paths).map(|path| complete(path)).buffered(MAX_COMPLETING);
        connection.handle().block_on(fates.map(|fate| fate.map_err(io::Error::from)).collect())
    }
}

impl Connection {
    async fn settle(&self, path: &str) -> Result<Fate> {
        let state = lock(&self.uploads).get(path).cloned();
        let (parts, was_untried, gone_since) = match state {
            Some(State::Whole { parts, is_untried, gone_since }) => (parts, is_untried, gone_since),
            Some(State::Settled(fate)) => return Ok(fate),
            Some(State::Open { .. }) | None => {
                return Err(Fault::new(ErrorKind::Other, "its upload is not known"));
            }
        };
        let note = |state| drop(lock(&self.uploads).insert(path.to_owned(), state));
        let tried = |gone_since| State::Whole { parts: parts.clone(), is_untried: false, gone_since };
        note(tried(gone_since));

        let fate = match self.client.complete(path, &parts.id, &parts.etags).await {
            Ok(()) => Fate::Renamed,
            Err(fault) => match self.look(path, &parts, fault).await? {
                Finding::Ours => Fate::Renamed,
                Finding::Taken => Fate::Void("another object has taken its name"),
                Finding::Gone if was_untried => Fate::Void("another program has aborted its upload"),
                // An earlier completion may be at work, with the upload gone and the object not yet there.
                Finding::Gone
                    if gone_since.is_none_or(|since| since.elapsed() < self.client.call_timeout) =>
                {
                    note(tried(gone_since.or(Some(Instant::now()))));
                    return Err(Fault::new(
                        ErrorKind::ResourceBusy,
                        "its upload is gone, and its object is not there yet",
                    ));
                }
                Finding::Gone => Fate::Unconfirmed,
            },
        };
        note(State::Settled(fate));
        if !matches!(fate, Fate::Renamed) {
            // At the worst it stays until the bucket's own rules remove it.
            let _ = self.client.abort(path, &parts.id).await;
        }
        Ok(fate)
    }

    /// Finds out what a failed completion means. Gives `fault` back if only another try can tell.
    async fn look(&self, path: &str, parts: &Parts, fault: Fault) -> Result<Finding> {
        let is_taken = fault.code == "PreconditionFailed" || fault.kind == ErrorKind::AlreadyExists;
        let is_gone = matches!(&*fault.code, "NoSuchUpload" | "InvalidPart" | "EntityTooSmall");
        // At once after a lost reply too, since a reader may soon take the object away.
        if !is_taken && !is_gone && !fault.is_passing {
            return Err(fault);
        }
        let is_unfinished = async || {
            Ok::<_, Fault>(self.client.uploads(path).await?.iter().any(|upload| upload.id == parts.id))
        };
        match self.client.mark_of(path).await? {
            Some(mark) if mark == parts.mark => Ok(Finding::Ours),
            Some(_) if is_taken && is_unfinished().await? => Ok(Finding::Taken),
            // Ours may have been there before it.
            Some(_) if is_taken => Ok(Finding::Gone),
            _ if is_gone => Ok(Finding::Gone),
            _ => Err(fault),
        }
    }
}

enum Finding {
    Ours,
    /// The name is another's, and our upload has never been completed.
    Taken,
    /// The upload can no longer be completed, and no object of it is there.
    Gone,
}
