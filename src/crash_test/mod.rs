//! `flumen crash-test`: crashes whole agents, and audits what they deliver.
//!
//! | Part | Job |
//! |---|---|
//! | [`scenario`] | An agent's configuration, drawn from a seed |
//! | [`application`], [`ledger`] | The input, and the model of what must come out |
//! | [`audit`] | What did come out, against that model |
//! | [`real`] | Child processes on the user's file system, and `kill -9` |
//! | [`simulated`] | The same agent on a simulated machine, and power cuts |

mod application;
mod audit;
mod budget;
mod ledger;
mod real;
mod scenario;
mod simulated;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args};
use jiff::SignedDuration;

use budget::Budget;

const DEFAULT_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("mode").required(true).args(["dir", "simulate"]))]
pub(crate) struct Options {
    /// Kills real agents in a scratch folder under DIR, which is removed if all goes well
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Cuts the power of simulated agents, and touches no file
    #[arg(long)]
    simulate: bool,
    /// Stops after about this long, such as 90s or 10m [default: 30s, without --crashes or --suppress]
    #[arg(long, value_name = "SPAN", value_parser = span)]
    time: Option<Duration>,
    /// Stops after at least this many crashes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    crashes: Option<u64>,
    /// The first seed; each run takes the next [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Makes the simulated disk ignore one kind of sync, and runs until the test fails for it
    #[arg(long, value_name = "SYNC", conflicts_with = "dir", value_parser = PossibleValuesParser::new(simulated::SYNCS))]
    suppress: Option<String>,
    /// Prints the disk calls and log lines that led to a simulated failure
    #[arg(long, conflicts_with = "dir")]
    trace: bool,
    /// Makes this process one of the agents of a test.
    #[arg(long, hide = true, requires_all = ["dir", "seed"], value_parser = real::Role::parse)]
    child: Option<real::Role>,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse().map(SignedDuration::from_secs).or_else(|_| text.parse::<SignedDuration>());
    span.ok().and_then(|span| span.try_into().ok()).ok_or("write a span such as 90s, 10m or 2h")
}

pub(crate) fn run(options: Options) -> Result<()> {
    let Options { dir, time, crashes, seed, suppress, trace, child, .. } = options;
    let seed = seed.unwrap_or(flumen_host::random() % 1_000_000_000);
    let time = time.or((crashes.is_none() && suppress.is_none()).then_some(DEFAULT_TIME));
    match (dir, child) {
        (Some(dir), Some(role)) => role.play(&dir, seed),
        (Some(dir), None) => real::run(&dir, seed, Budget::new(time, crashes)?),
        (None, _) => {
            let suppressed = simulated::SYNCS.into_iter().find(|sync| Some(*sync) == suppress.as_deref());
            simulated::run(seed, Budget::new(time, crashes)?, suppressed, trace)
        }
    }
}
