//! Crashes the real agent on a simulated machine.
//!
//! A seed decides a run: its configuration, its input, its faults, the order of its threads, and
//! what each power cut leaves. A crash is a copy of the disk, taken just before a call that would
//! change it. Another agent recovers and drains that copy, and may be crashed in its turn.
//!
//! | Part | Job |
//! |---|---|
//! | [`run`](self::run) | One seed: a chain of lives, and the checks of their crashes |
//! | [`life`] | One agent from start to stop, and the crashes that it could have had |
//! | [`weather`], [`actors`] | The faults of a life; and the programs around the agent |
//! | [`operator`] | Its plans, and their reloads |
//! | [`rot`] | Damage to a log at rest |
//! | [`trace`] | The story of a failure |

mod actors;
mod life;
mod operator;
mod rot;
mod run;
mod trace;
mod weather;

use std::panic::{self, AssertUnwindSafe};

use anyhow::{Result, anyhow, bail};
use flumen_host::disk::Purpose;

use super::audit::Audit;
use super::budget::Budget;
use crate::words::print;
use run::Run;

/// Every sync that a simulated agent and its commands make. A run that meets another one fails, so
/// that none goes untested.
pub(super) const SYNCS: [Purpose; 28] = [
    "new-folder",
    "found-folder",
    "group",
    "segment-head",
    "segment-name",
    "segment-removal",
    "reserve-taken",
    "packed",
    "packed-name",
    "checkpoint",
    "checkpoint-name",
    "recovered-tail",
    "recovered-names",
    "read-tail",
    "read-name",
    "kept-copy",
    "kept-name",
    "repaired-name",
    "position-file",
    "position-marker",
    "in-use-file",
    "in-use-name",
    "final-name",
    "void-removal",
    "roll-file",
    "roll-name",
    "roll-tail",
    "roll-removal",
];

#[derive(Default)]
struct Tally {
    power_cuts: u64,
    kills: u64,
    during_recovery: u64,
    flipped_bits: u64,
    bad_sectors: u64,
    audit: Audit,
}

pub(super) fn run(
    first_seed: u64,
    mut budget: Budget,
    suppressed: Option<Purpose>,
    traces: bool,
) -> Result<()> {
    trace::begin(traces);
    let (mut tally, mut seed) = (Tally::default(), first_seed);
    let outcome = loop {
        let run = AssertUnwindSafe(|| Run::new(seed, suppressed, &mut tally).complete());
        let outcome = panic::catch_unwind(run).unwrap_or_else(|_| Err(anyhow!("it panicked")));
        if outcome.is_err() || budget.is_spent(tally.power_cuts + tally.kills, seed) {
            break outcome;
        }
        seed = seed.wrapping_add(1);
    };
    let Tally { power_cuts, kills, during_recovery, flipped_bits, bad_sectors, audit } = tally;
    let (seconds, crashes) = (budget.finish(), power_cuts + kills);
    if outcome.is_err() {
        print(trace::story())?;
    }
    print(format_args!(
        "seeds     {first_seed} to {seed} in {seconds:.0} s\n\
         crashes   {crashes}: {power_cuts} power cuts and {kills} kills, {during_recovery} of them during recovery\n\
         damage    {flipped_bits} flipped bits and {bad_sectors} bad sectors\n{audit}"
    ))?;
    let Err(error) = outcome else {
        return suppressed
            .map_or(Ok(()), |sync| print(format_args!("the sync {sync} has not been missed yet\n")));
    };
    let suppress = suppressed.map(|sync| format!(" --suppress {sync}")).unwrap_or_default();
    bail!(
        "{error:#}. To replay this: flumen crash-test --simulate --seed {seed} --crashes 1{suppress} --trace"
    )
}
