//! The real binary, end to end. Tests that need Java or `../shared` are ignored unless asked for.

#[path = "../support/mod.rs"]
mod support;

mod channels;
mod command_line;
mod configuration;
mod crash_test;
mod docs;
mod file_roll;
mod hdfs;
mod kills;
mod log_commands;
mod look_alikes;
mod loop_device;
mod netcat;
mod positions;
mod rolling;
mod rotation;
mod scenarios;
mod tailing;
