//! Flumen's command line, its configuration, and the wiring of the agent.

pub mod config;

mod agent;
mod channel;
mod cli;
mod launcher;
mod memory;
mod plan;
mod reference;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use flumen_component::Printable;
use flumen_ingest::Misconfigured;

use cli::{Cli, Command};
use plan::{Invalid, Setup};
pub use reference::reference;

/// Runs the command line. Exits with 1 for a failure at run time, and 2 for bad usage or configuration.
pub fn main() -> ExitCode {
    memory::return_large_buffers();
    let Err(error) = run() else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {}", Printable(format_args!("{error:#}")));
    ExitCode::from(if error.is::<Invalid>() || error.is::<Misconfigured>() { 2 } else { 1 })
}

fn run() -> Result<()> {
    let (Cli { launcher, command }, properties) = Cli::from_env();
    let (options, drains) = match command {
        Command::Version => return print(&format!("Flumen {}\n", env!("CARGO_PKG_VERSION"))),
        Command::Agent { options, drain } => (options, Some(drain).filter(|_| !launcher.dryrun)),
        Command::Check { options } => (options, None),
    };
    let properties = launcher::apply_flume_env(launcher.conf.as_deref(), properties)?;
    let setup = Setup::load(options, launcher.conf, &properties)?;
    let plan = setup.plan(|problem| drop(writeln!(io::stderr(), "{problem}")))?;
    let Some(drains) = drains else { return print(&plan.to_string()) };

    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    match agent::run(&setup, plan, drains)? {
        Some(summary) => print(&format!("{summary}\n")),
        None => Ok(()),
    }
}

/// A closed pipe ends quietly.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
