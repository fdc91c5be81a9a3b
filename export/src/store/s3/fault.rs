//! Sorts the failures of calls by what the sink should do about them.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::iter;

use hyper::StatusCode;
use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};
use roxmltree::{Document, Node};

/// Enough for any message of S3's, and for the title of a proxy's page.
const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Debug, Clone)]
pub(super) struct Fault {
    /// S3's own name for it. Empty if the server has given none.
    pub code: String,
    /// Only S3's own answer gets a kind that speaks of a path.
    pub kind: ErrorKind,
    /// Whether another try at once may well work.
    pub is_passing: bool,
    /// Whether the server is known not to have acted on the request.
    pub has_no_effect: bool,
    text: String,
}

/// The text of an element's child.
pub(super) fn field<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.tag_name().name() == name)?.text()
}

impl Fault {
    pub(super) fn new(kind: ErrorKind, text: impl ToString) -> Self {
        Self { code: String::new(), kind, is_passing: false, has_no_effect: false, text: text.to_string() }
    }

    /// From a reply that is not the one that was asked for, whatever its status.
    pub(super) fn of_reply(status: StatusCode, body: &str) -> Self {
        let document = Document::parse(body.trim_start()).ok();
        let find = |name| document.as_ref().and_then(|document| field(document.root_element(), name));
        let code = find("Code").unwrap_or_default();
        let message = find("Message").unwrap_or(body).trim().lines().next().unwrap_or_default();
        let message = String::from_iter(message.chars().take(MAX_MESSAGE_CHARS));
        let kind = match code {
            "AccessDenied" => ErrorKind::PermissionDenied,
            "NoSuchKey" => ErrorKind::NotFound,
            "KeyTooLongError" => ErrorKind::InvalidFilename,
            "QuotaExceeded" => ErrorKind::QuotaExceeded,
            _ => ErrorKind::Other,
        };
        let is_passing = matches!(status.as_u16(), 429 | 500 | 502..=504)
            || matches!(code, "InternalError" | "SlowDown" | "ServiceUnavailable" | "RequestTimeout");
        let text =
            if code.is_empty() { format!("HTTP {status} {message}") } else { format!("{code}: {message}") };
        Self { code: code.to_owned(), kind, is_passing, has_no_effect: status.is_client_error(), text }
    }

    pub(super) fn of_credentials(error: object_store::Error) -> Self {
        let Self { text, kind, is_passing, .. } = error.into();
        let kind = if kind == ErrorKind::TimedOut { kind } else { ErrorKind::Other };
        Self {
            is_passing,
            has_no_effect: true,
            ..Self::new(kind, format_args!("cannot get credentials: {text}"))
        }
    }
}

impl From<&HttpError> for Fault {
    fn from(error: &HttpError) -> Self {
        let kind =
            if error.kind() == HttpErrorKind::Timeout { ErrorKind::TimedOut } else { ErrorKind::Other };
        let is_passing = error.kind() == HttpErrorKind::Interrupted;
        let has_no_effect = error.kind() == HttpErrorKind::Connect;
        Self { is_passing, has_no_effect, ..Self::new(kind, error.source().unwrap_or(error)) }
    }
}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        let causes = || iter::successors(Some(&error as &(dyn Error + 'static)), |&error| error.source());
        let refusal = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
        match refusal.and_then(|refusal| Some((refusal.status()?, refusal.body().unwrap_or_default()))) {
            Some((status, body)) => Self::of_reply(status, body),
            None => (causes().find_map(|cause| cause.downcast_ref::<HttpError>()))
                .map_or_else(|| Self::new(ErrorKind::Other, &error), Self::from),
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(fault.kind, fault.text)
    }
}
