//! What both sides speak: the encodings that sources read and sinks write.

pub mod avro;
pub mod deflate;
pub mod json;
pub mod kafka;
pub mod rpc;
pub mod tls;

mod headers;
mod thrift;
mod varint;

pub use headers::{Headers, MAX_HEADERS};
