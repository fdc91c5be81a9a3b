//! The types of sink, one in each file.

pub(crate) mod file_roll;
pub(crate) mod hdfs;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod logger;
pub(crate) mod null;
pub(crate) mod rpc;
