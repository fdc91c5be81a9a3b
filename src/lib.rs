//! Flumen's command line, its configuration, and the wiring of the agent.

pub mod config;

mod agent;
mod channel;
mod cli;
mod crash_test;
mod launcher;
mod memory;
mod plan;
mod progress;
mod reference;
mod tools;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use flumen_component::{Printable, Problem, Severity};
use flumen_ingest::Misconfigured;

use cli::{Cli, Command};
use plan::{Invalid, Setup};
pub use reference::reference;
use words::print;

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
    let (Cli { launcher, command }, properties) = Cli::from_env();
    let load = |options| {
        let properties = launcher::apply_flume_env(launcher.conf.as_deref(), properties)?;
        Ok(Setup::load(options, launcher.conf.clone(), &properties)?)
    };
    match command {
        Command::Version => print(format_args!("Flumen {}\n", env!("CARGO_PKG_VERSION"))),
        Command::Agent { options, drain } if !launcher.dryrun => {
            let setup = load(options)?;
            agent::serve(setup.plan(show)?, &|| Ok(setup.plan(|_| {})?), drain)
        }
        Command::Agent { options, .. } | Command::Check { options } => print(load(options)?.plan(show)?),
        Command::Verify(options) => tools::verify(options.targets(load)?),
        Command::Repair { options, dry_run } => {
            tools::repair(options.targets(load)?, dry_run || launcher.dryrun)
        }
        Command::Append(_) | Command::CrashTest(_) if launcher.dryrun => {
            Err(Invalid("this command has no dry run".into()).into())
        }
        Command::Append(options) => tools::append(options.targets(load)?),
        Command::CrashTest(options) => crash_test::run(options),
    }
}

fn show(problem: &Problem) {
    let _ = writeln!(io::stderr(), "{problem}");
}

fn show_errors(problem: &Problem) {
    if problem.severity == Severity::Error {
        show(problem);
    }
}

fn log_to_stderr() {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
}
