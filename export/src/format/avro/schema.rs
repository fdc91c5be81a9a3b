//! The schema of a file. Bytes that are no datum of it would spoil the rest of their block.

use std::sync::Arc;

use flumen_wire::avro;
use xxhash_rust::xxh3::xxh3_128;

use crate::format::Shape;

pub(super) const MAX_SCHEMA_BYTES: usize = 1 << 20;

pub(super) struct Schema {
    pub text: Arc<str>,
    /// The same for texts that differ only in their layout.
    pub shape: Shape,
    pub encoding: avro::Schema,
}

impl Schema {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(format!("it has over {MAX_SCHEMA_BYTES} bytes"));
        }
        let encoding = avro::Schema::parse(text)?;
        Ok(Self { text: encoding.text().into(), shape: xxh3_128(encoding.text().as_bytes()), encoding })
    }
}
