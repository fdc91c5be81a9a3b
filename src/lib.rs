//! Flumen's command line, its configuration, and the wiring of the agent.
//!
//! A program that adds types to the registries, such as [`ingest::SOURCES`], and then calls [`main`] is an
//! agent that has them too.

pub mod config;

mod agent;
mod avro_client;
mod channel;
mod cli;
mod control;
mod crash_test;
mod launcher;
mod memory;
mod monitor;
mod plan;
mod progress;
mod reference;
mod status;
mod time;
mod tools;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use flumen_component::{Printable, Problem, Severity};
use flumen_ingest::Misconfigured;
use tracing::level_filters::LevelFilter;

use cli::{AgentOptions, Cli, Command};
use plan::{Invalid, Process, Setup};
pub use reference::reference;
pub use time::parse_time;
use words::print;
pub use {
    flumen_component as component, flumen_export as export, flumen_ingest as ingest, flumen_wal as wal,
};

/// Runs the command line. Exits with 1 for a failure at run time, and 2 for bad usage or configuration.
pub fn main() -> ExitCode {
    memory::return_large_buffers();
    // A limit on the size of files is then an error like any other, and not the end of the process.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::<AtomicBool>::default());
    let Err(error) = run() else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {}", Printable(format_args!("{error:#}")));
    ExitCode::from(if error.is::<Invalid>() || error.is::<Misconfigured>() { 2 } else { 1 })
}

fn run() -> Result<()> {
    let (Cli { launcher, command }, mut properties) = Cli::from_env();
    properties.insert("java.class.path".into(), launcher.classpath.join(":"));
    let properties = launcher::apply_flume_env(launcher.conf.as_deref(), properties)?;
    let (process, is_dry_run) = (Process { conf_dir: launcher.conf, properties }, launcher.dry_run);
    if !matches!(command, Command::CrashTest(_)) {
        log_to_stderr(log_level(&process));
    }
    match command {
        Command::Version => print(format_args!("Flumen {}\n", env!("CARGO_PKG_VERSION"))),
        Command::Agent { options, drain } if !is_dry_run => agent::run(options, process, drain),
        Command::Agent { options, .. } | Command::Check { options } => check(&options, &process),
        Command::Replay(options) => tools::replay(options, &process),
        Command::Export(options) => tools::export(options, &process, is_dry_run),
        Command::Status(options) => tools::status(options, &process),
        Command::Cursor(options) => tools::cursor(options, &process, is_dry_run),
        Command::DeadLetters(options) => tools::dead_letters(options, &process, is_dry_run),
        Command::Verify(options) => tools::verify(options.targets(&process)?),
        Command::Repair(options) => tools::repair(options.targets(&process)?, is_dry_run),
        Command::Append { .. } | Command::AvroClient(_) | Command::CrashTest(_) if is_dry_run => {
            Err(Invalid("this command has no dry run".into()).into())
        }
        Command::Append { options, format } => tools::append(&options.target(&process)?, format),
        Command::AvroClient(options) => avro_client::run(options, &process),
        Command::CrashTest(options) => crash_test::run(options),
    }
}

/// The flow and the notes are its result. Warnings and errors go where an agent's do.
fn check(options: &AgentOptions, process: &Process) -> Result<()> {
    monitor::Address::of(process, true)?;
    let mut notes = String::new();
    let mut setup = Setup::load(options, process)?;
    setup.environment.is_check = true;
    let plan = setup.plan(Severity::Note, |problem| match problem.severity {
        Severity::Note => notes += &format!("{problem}\n"),
        _ => show(problem),
    })?;
    print(format_args!("{plan}{}{notes}", if notes.is_empty() { "" } else { "\n" }))
}

fn show(problem: &Problem) {
    let _ = writeln!(io::stderr(), "{problem}");
}

/// From Flume's `-Dflume.root.logger=WARN,console`. Below `INFO` there is only the chatter of libraries.
fn log_level(process: &Process) -> LevelFilter {
    let logger = process.properties.get("flume.root.logger").and_then(|logger| logger.split(',').next());
    logger
        .map(str::trim)
        .filter(|level| !level.is_empty())
        .and_then(|level| level.parse().ok())
        .unwrap_or(LevelFilter::INFO)
        .min(LevelFilter::INFO)
}

fn log_to_stderr(level: LevelFilter) {
    let format = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    format.with_writer(io::stderr).log_internal_errors(false).init();
}
