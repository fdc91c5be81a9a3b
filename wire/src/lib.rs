//! What both sides speak: the encodings that sources read and sinks write.

pub mod avro;
