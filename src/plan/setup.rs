//! The configuration as it was loaded.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flumen_component::{Environment, MAX_PROBLEMS, Problem, Severity, nearest};
use flumen_host::disk::OsDisk;
use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::builder::Builder;
use super::process::absolute;
use super::{Invalid, Plan, Process};
use crate::channel::Channel;
use crate::cli::AgentOptions;
use crate::config::{self, Entries, Lookups};

/// Room for a few thousand components.
const MAX_KEYS: usize = 50_000;

#[derive(Clone)]
pub(crate) struct Setup {
    pub agent: String,
    pub(super) entries: Entries,
    pub environment: Environment,
    /// What loading found. Building adds to it.
    problems: Vec<Problem>,
    data_dir: Option<PathBuf>,
    first_file: PathBuf,
}

impl Setup {
    pub(crate) fn load(options: &AgentOptions, process: &Process) -> Result<Self, Invalid> {
        let files = options.files();
        let (mut all, mut problems) = (Entries::new(), Vec::new());
        for file in files {
            config::load(file, false, &mut all, &mut problems)?;
        }
        if all.len() > MAX_KEYS {
            return Err(Invalid(format!("the configuration has over {MAX_KEYS} keys")));
        }
        let agent = choose_agent(&all, options.name.clone(), &files[0])?;

        // A key of another agent is that agent's concern. One of no agent is most likely a slip.
        let agents = config::agents(&all);
        let owner = |key: &str| key.split('.').next().and_then(|owner| agents.get(owner).copied());
        problems.retain(|problem| owner(&problem.key).is_none_or(|owner| owner == agent));
        let references = all.values().flat_map(|entry| entry.value.split("${").skip(1));
        let referenced: HashSet<_> = references.filter_map(|rest| rest.split(['}', ':']).next()).collect();
        let strays = all.iter().filter(|(key, _)| owner(key).is_none() && !referenced.contains(key.as_str()));
        for (key, entry) in strays.take(MAX_PROBLEMS) {
            let message = format!(
                "belongs to no agent, and is ignored{}",
                nearest(key.split('.').next().unwrap_or(key), &agents)
            );
            problems.push(Problem {
                severity: Severity::Warning,
                place: entry.place.clone(),
                key: key.clone(),
                message,
            });
        }

        let variables = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let now = Timestamp::now().to_zoned_datetime(process.zone()?.0);
        let entries = config::substitute(
            &all,
            &agent,
            &Lookups { environment: variables.collect(), system: process.properties.clone(), now },
            &mut problems,
        );

        let components = entries.keys().filter(|key| key.ends_with(".type")).count();
        let environment = process.environment(components)?;
        let data_dir = options.data_dir.as_deref().map(absolute).transpose()?;
        Ok(Self { agent, entries, environment, problems, data_dir, first_file: absolute(&files[0])? })
    }

    /// A configuration of our own for the agent `a`, which nothing in the process's surroundings affects.
    pub(crate) fn of_text(text: &str, data_dir: PathBuf) -> Self {
        let (mut entries, mut problems, first_file) = (Entries::new(), Vec::new(), PathBuf::from("built-in"));
        config::parse(text.as_bytes(), &first_file, &mut entries, &mut problems);
        let environment = Environment::bare(Arc::new(OsDisk), 64);
        Self { agent: "a".into(), entries, environment, problems, data_dir: Some(data_dir), first_file }
    }

    /// Builds the components, and shows each problem of the severity `least` or more, in the order of the file.
    pub(crate) fn plan(&self, least: Severity, show: impl FnMut(&Problem)) -> Result<Plan, Invalid> {
        let mut problems = self.problems.clone();
        let is_error = |problem: &Problem| problem.severity == Severity::Error;
        // Components would only stumble over what could not be read.
        let plan = (!problems.iter().any(is_error)).then(|| Builder::new(self, &mut problems).build());

        problems.sort_by_key(|problem| Reverse(problem.severity));
        let errors = problems.iter().filter(|problem| is_error(problem)).count();
        problems.retain(|problem| problem.severity >= least);
        problems.truncate(MAX_PROBLEMS);
        problems.sort_by(|a, b| a.place.cmp(&b.place));
        problems.iter().for_each(show);
        match (plan, errors) {
            (Some(plan), 0) => plan,
            (_, 1) => Err(Invalid("the configuration has 1 error".into())),
            _ => Err(Invalid(format!("the configuration has {errors} errors"))),
        }
    }

    /// Builds the components of a configuration whose problems are known.
    pub(crate) fn plan_quietly(&self) -> Result<Plan, Invalid> {
        self.plan(Severity::Error, |_| {})
    }

    /// What can be built of a configuration that has errors, if any channel can. It must not be run.
    pub(crate) fn salvage(&self) -> Option<Plan> {
        Builder::new(self, &mut Vec::new()).build().ok().filter(|plan| !plan.channels.is_empty())
    }

    pub(super) fn first_file(&self) -> &Path {
        &self.first_file
    }

    /// Where a channel's log is kept.
    pub(super) fn log_dir(&self, name: &str, channel: &Channel) -> Result<PathBuf, Invalid> {
        let parent = match (&self.data_dir, channel.flume_dirs.first()) {
            (Some(data_dir), _) => data_dir.clone(),
            (None, Some(flume_dir)) => flume_dir.join(format!("flumen-{}", self.agent)),
            (None, None) => self.state_dir()?,
        };
        Ok(parent.join(name))
    }

    /// A folder for this file and agent, however the file's folder is spelt.
    fn state_dir(&self) -> Result<PathBuf, Invalid> {
        let base = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let base = base.or_else(|| Some(self.environment.home.as_ref()?.join(".local/state")));
        let base = base
            .ok_or_else(|| Invalid("there is no home folder to keep the logs in; pass --data-dir".into()))?;
        let folder =
            self.first_file.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
        let file = folder.join(self.first_file.file_name().unwrap_or_default());
        let (stem, digest) =
            (file.file_stem().unwrap_or_default().display(), xxh3_64(file.as_os_str().as_encoded_bytes()));
        Ok(base.join(format!("flumen/{stem}-{digest:016x}/{}", self.agent)))
    }
}

fn choose_agent(all: &Entries, name: Option<String>, file: &Path) -> Result<String, Invalid> {
    let (agents, file) = (config::agents(all), file.display());
    let listed = agents.iter().take(20).copied().collect::<Vec<_>>().join(", ");
    let agent = match (name, agents.first()) {
        (_, None) => {
            return Err(Invalid(format!(
                "{file} has no agent: no key such as a1.sources, a1.channels or a1.sinks"
            )));
        }
        (Some(name), _) if agents.contains(name.as_str()) => name,
        (Some(name), _) => {
            return Err(Invalid(format!(
                "{file} has no agent {name}, only {listed}{}",
                nearest(&name, &agents)
            )));
        }
        (None, Some(only)) if agents.len() == 1 => (*only).to_owned(),
        (None, _) => {
            return Err(Invalid(format!("{file} has several agents; choose one of {listed} with -n")));
        }
    };
    if agent.is_empty() || agent.contains(['/', '\0']) {
        return Err(Invalid(format!(
            "{agent:?} cannot be an agent's name, since a folder is named after it"
        )));
    }
    Ok(agent)
}
