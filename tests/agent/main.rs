//! The real binary, end to end. Tests that need Java or `../shared` are ignored unless asked for.

#[path = "../support/mod.rs"]
mod support;

mod beside_flume;
mod channels;
mod check;
mod command_line;
mod configuration;
mod crash_test;
mod crowds;
mod cursor;
mod dead_letters;
mod docs;
mod exec;
mod export;
mod file_roll;
mod formats;
mod generators;
mod groups;
mod hdfs;
mod hdfs_configuration;
mod hdfs_delivery;
mod hdfs_outages;
mod hdfs_security;
mod http;
mod interceptors;
mod kills;
mod log_commands;
mod look_alikes;
mod loop_device;
mod migrating;
mod monitoring;
mod netcat;
mod positions;
mod reload;
mod replay;
mod rolling;
mod rotation;
mod scenarios;
mod selectors;
mod spooldir;
mod status;
mod syslog;
mod tail_options;
mod tailing;
mod tiers;
