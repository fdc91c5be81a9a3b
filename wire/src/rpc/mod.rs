//! How one agent hands events to another: Flume's Avro and Thrift services, and our own.
//!
//! A Flumen opens each connection with an empty batch that bears a mark. Flume ignores the mark. Another
//! Flumen returns it, and from then on the two speak the [native](Dialect::Native) dialect.
//!
//! [`greet`] and [`Caller`] are the sending end, and [`Responder`] is the receiving one.

mod avro;
mod caller;
mod frame;
mod native;
mod responder;
#[cfg(test)]
mod tests;
mod thrift;

use flumen_component::Section;
use tokio::io::{AsyncRead, AsyncWrite};

pub use crate::thrift::Protocol;
pub use caller::{Answers, Caller, greet};
pub use frame::{Deframer, Piece, TooLarge};
pub use native::Stamp;
pub use responder::{Call, Responder};

/// The name of the mark in Avro's metadata.
const MARK: &str = "flumen";

/// Its value: the newest version of the native dialect that the caller has, and in the reply the one chosen.
const NATIVE_VERSION: u8 = 1;

/// What is spoken on a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Avro RPC in Netty's frames.
    Avro,
    /// Thrift in its framed transport.
    Thrift(Protocol),
    /// Compressed and stamped batches, many at a time, answered in order.
    Native,
}

/// What has become of a batch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// It is in the channel.
    Stored,
    /// The channel is full.
    Full,
    /// It will never be taken as it is, for this reason.
    Refused(String),
    /// Flume's word for both, with what else it said.
    Failed(String),
}

/// A connection, under whatever layers it has.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// Stops the start if Thrift's Kerberos mode is asked for. `its_keys` mean nothing without it.
pub fn refuse_kerberos(section: &mut Section<'_>, its_keys: &[&str]) {
    its_keys.iter().for_each(|key| section.ignore(key));
    if section.get("kerberos").flatten() == Some(true) {
        let advice =
            "is not available between agents; use ssl with client-auth at both ends, which also encrypts";
        section.refuse::<()>("kerberos", advice);
    }
}

/// A reply, as the caller reads it.
#[derive(Debug, PartialEq, Eq)]
struct Reply {
    answer: Answer,
    /// Whether it has the mark.
    turns_native: bool,
}

/// A peer's text, cut to what a log line can bear.
fn quote(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(1000)]).into_owned()
}

fn malformed() -> String {
    format!("the request is malformed, or an event has over {} headers", crate::MAX_HEADERS)
}

fn unknown_method(name: &[u8]) -> String {
    format!("{:?} is neither append nor appendBatch", quote(name))
}
