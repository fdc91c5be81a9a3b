//! The types of source, one in each file.

pub(crate) mod netcat;
pub(crate) mod taildir;
