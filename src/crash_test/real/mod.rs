//! Kills real agents, on the user's own file system, while their input grows and rotates.

mod child;

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use flumen_host::disk::OsDisk;
use rustix::process::Signal;

use super::application::Application;
use super::audit::Audit;
use super::budget::Budget;
use super::scenario::{Scenario, Sink};
use crate::words::print;
pub(super) use child::Role;
use child::STEPS;

/// Each round has an agent of its own, and ends with a drain and an audit.
const KILLS_PER_ROUND: usize = 2 * STEPS.len();

const LONGEST_RANDOM_LIFE: Duration = Duration::from_millis(250);

/// An agent that has not reached its step by then is killed where it is.
const LONGEST_LIFE: Duration = Duration::from_secs(5);

/// Only a bound on hanging.
const DRAIN_PATIENCE: Duration = Duration::from_secs(300);

/// The same in the test and in its children.
fn scenario(root: &Path, seed: u64) -> Scenario {
    Scenario::draw(root, &[&[Sink::Hdfs], &[Sink::FileRoll, Sink::Hdfs]], &mut Rng::with_seed(seed))
}

#[derive(Default)]
struct Tally {
    at_random: u64,
    at_step: [u64; STEPS.len()],
    audit: Audit,
}

impl Tally {
    fn kills(&self) -> u64 {
        self.at_random + self.at_step.iter().sum::<u64>()
    }
}

pub(super) fn run(dir: &Path, first_seed: u64, mut budget: Budget) -> Result<()> {
    let dir = dir.canonicalize().with_context(|| format!("cannot use {}", dir.display()))?;
    ensure!(dir.to_str().is_some(), "{} is not UTF-8, so no configuration can name it", dir.display());
    let scratch = dir.join(format!("flumen-crash-test-{:016x}", flumen_host::random()));
    let (mut tally, mut outcome, mut seed) = (Tally::default(), Ok(()), first_seed);
    while outcome.is_ok() && !budget.is_spent(tally.kills(), seed) {
        fs::create_dir(&scratch).with_context(|| format!("cannot create {}", scratch.display()))?;
        outcome = round(&scratch, seed, &mut tally, &mut budget)
            .with_context(|| format!("the test failed, and its files are kept in {}", scratch.display()));
        seed = seed.wrapping_add(1);
        if outcome.is_ok() {
            fs::remove_dir_all(&scratch).with_context(|| format!("cannot remove {}", scratch.display()))?;
        }
    }
    let (seconds, kills) = (budget.finish(), tally.kills());
    let steps = tally.at_step.iter().filter(|kills| **kills > 0).count();
    print(format_args!(
        "kills     {kills} in {seconds:.0} s: {} at random, and {} at {steps} of the {} steps of a commit\n{}",
        tally.at_random,
        kills - tally.at_random,
        STEPS.len(),
        tally.audit
    ))?;
    outcome
}

fn round(root: &Path, seed: u64, tally: &mut Tally, budget: &mut Budget) -> Result<()> {
    let (scenario, mut application, mut rng) =
        (scenario(root, seed), Application::default(), Rng::with_seed(!seed));
    scenario.prepare(&OsDisk)?;
    for kill in 0..KILLS_PER_ROUND {
        let (role, life) = match kill % 2 {
            0 => (Role::DiesAt { step: kill / 2, occurrence: rng.u8(..2) }, LONGEST_LIFE),
            _ => (Role::Runs, LONGEST_RANDOM_LIFE.mul_f64(rng.f64())),
        };
        let mut agent = Agent::start(root, seed, role)?;
        let ended = agent.wait(life, || Ok(application.step(&OsDisk, &scenario, 20, &mut rng)?))?;
        match (ended, role) {
            (None, _) => tally.at_random += 1,
            (Some(status), Role::DiesAt { step, .. }) if status.signal() == Some(Signal::KILL.as_raw()) => {
                tally.at_step[step] += 1;
            }
            (Some(status), _) => bail!("an agent ended by itself ({status}); see agent.log"),
        }
        if budget.is_spent(tally.kills(), seed) {
            break;
        }
    }
    application.finish(&OsDisk, &scenario)?;
    let drained = Agent::start(root, seed, Role::Drains)?.wait(DRAIN_PATIENCE, || Ok(()))?;
    ensure!(drained.is_some_and(|status| status.success()), "the last agent did not drain; see agent.log");

    tally.audit += scenario.audit(&OsDisk, &application.ledger)?;
    tally.audit.verdict()?;
    for dir in scenario.log_dirs() {
        if let Some(damage) = flumen_wal::verify(&dir, std::sync::Arc::new(OsDisk), |_, _| {})?.damage.first()
        {
            bail!("{damage}");
        }
    }
    Ok(())
}

/// A child process. Dropping it is `kill -9`.
struct Agent(Child);

impl Agent {
    fn start(root: &Path, seed: u64, role: Role) -> Result<Self> {
        let log = fs::File::options().append(true).create(true).open(root.join("agent.log"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["crash-test", "--seed", &seed.to_string(), "--child", &role.to_string(), "--dir"])
            .arg(root);
        // In a group of its own, so that Ctrl-C ends the test and not the agent.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        Ok(Self(command.spawn().context("cannot start an agent")?))
    }

    /// `None` if it still runs after `patience`.
    fn wait(
        &mut self,
        patience: Duration,
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<Option<ExitStatus>> {
        let began = Instant::now();
        loop {
            meanwhile()?;
            std::thread::sleep(patience.saturating_sub(began.elapsed()).min(Duration::from_millis(5)));
            let status = self.0.try_wait()?;
            if status.is_some() || began.elapsed() >= patience {
                return Ok(status);
            }
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
