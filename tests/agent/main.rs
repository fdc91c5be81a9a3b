//! The real binary, end to end. Tests that need Java or `../shared` are ignored unless asked for.

#[path = "../support/mod.rs"]
mod support;

mod channels;
mod command_line;
mod configuration;
mod docs;
mod file_roll;
mod hdfs;
mod kills;
mod look_alikes;
mod netcat;
mod positions;
mod rolling;
mod rotation;
mod scenarios;
mod tailing;
