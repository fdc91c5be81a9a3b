//! What both sides speak: the encodings that sources read and sinks write.

pub mod avro;
pub mod kafka;
pub mod tls;

mod headers;
mod varint;

pub use headers::{Headers, MAX_HEADERS};
