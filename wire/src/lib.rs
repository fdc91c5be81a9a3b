//! What both sides speak: the encodings that sources read and sinks write.

pub mod avro;

mod headers;
mod varint;

pub use headers::{Headers, MAX_HEADERS};
pub mod tls;
