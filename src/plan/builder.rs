//! Builds an agent's components from their keys, and checks the wiring between them.

use std::collections::BTreeSet;

use flumen_component::{Claim, MAX_PROBLEMS, Names, Place, Problem, Registry, Section, Severity, nearest};
use flumen_export::{Cap, PROCESSORS, SINKS};
use flumen_ingest::{Routing, SOURCES};

use super::{Invalid, Keys, Plan, PlannedChannel, PlannedSink, PlannedSource, Setup, groups, kafka, traps};
use crate::channel::CHANNELS;
use crate::config::KINDS;

pub(super) struct Builder<'a> {
    setup: &'a Setup,
    problems: &'a mut Vec<Problem>,
    claims: Vec<Claim>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(setup: &'a Setup, problems: &'a mut Vec<Problem>) -> Self {
        Self { setup, problems, claims: Vec::new() }
    }

    /// The plan is whole only if no error was reported.
    pub(super) fn build(mut self) -> Result<Plan, Invalid> {
        let [channel_names, source_names, sink_names, group_names] =
            ["channels", "sources", "sinks", "sinkgroups"].map(|kind| self.configured(kind));

        let mut channels = Vec::new();
        for name in &channel_names {
            if let Some((channel, keys, ())) = self.component("channels", name, &CHANNELS, |_| Some(())) {
                let dir = self.setup.log_dir(name, &channel)?;
                let (sinks, groups) = Default::default();
                channels.push(PlannedChannel { name: name.clone(), keys, dir, channel, sinks, groups });
            }
        }

        let reads_kafka =
            !sink_names.is_empty() && channels.iter().any(|planned| planned.channel.kafka.is_some());
        self.check_agent_keys(!source_names.is_empty() || reads_kafka, !sink_names.is_empty());

        let (mut sources, environment) = (Vec::new(), &self.setup.environment);
        for name in source_names {
            let wiring = |section: &mut Section<'_>| {
                let channels = wired_channels(section, "channels", &channel_names);
                Routing::read(section, channels.as_deref(), environment).zip(channels)
            };
            if let Some((source, keys, (routing, channels))) =
                self.component("sources", &name, &SOURCES, wiring)
            {
                sources.push(PlannedSource { name, keys, source, channels, routing, after: None });
            }
        }
        for name in &sink_names {
            let wiring = |section: &mut Section<'_>| {
                let cap = Cap::read(section);
                match &wired_channels(section, "channel", &channel_names)?[..] {
                    [only] => Some((only.clone(), cap)),
                    _ => section.refuse("channel", "a sink takes from one channel; add a sink for each"),
                }
            };
            if let Some((sink, keys, (channel, cap))) = self.component("sinks", name, &SINKS, wiring)
                && let Some(planned) = channels.iter_mut().find(|planned| planned.name == channel)
            {
                planned.sinks.push(PlannedSink { name: name.clone(), keys, sink, channel, cap });
            }
        }
        kafka::expand(&mut channels, &mut sources);
        for name in group_names {
            let mut section = self.section(format!("{}.sinkgroups.{name}.", self.setup.agent));
            let Some(kind) = PROCESSORS.find(&mut section, "processor.type", Some("default")) else {
                continue;
            };
            if let Some(group) = kind.configure(&mut section, environment) {
                groups::place(&name, &group, &sink_names, &mut channels, &mut section);
                section.finish();
            }
        }

        let plan = Plan {
            agent: self.setup.agent.clone(),
            zone: self.setup.environment.zone.clone(),
            channels,
            sources,
        };
        // With a component missing, the wiring would look wrong.
        if self.problems.iter().all(|problem| problem.severity != Severity::Error) {
            traps::report(&plan, &std::mem::take(&mut self.claims), &mut self.agent_section());
        }
        Ok(plan)
    }

    fn section(&mut self, prefix: String) -> Section<'_> {
        let entries = &self.setup.entries;
        let first = entries
            .range(prefix.clone()..)
            .take_while(|(key, _)| key.starts_with(&prefix))
            .map(|(_, entry)| &entry.place)
            .min();
        let anchor =
            first.cloned().unwrap_or_else(|| Place { file: self.setup.first_file().into(), line: 1 });
        Section::new(prefix, entries, anchor, self.problems)
    }

    fn agent_section(&mut self) -> Section<'_> {
        self.section(format!("{}.", self.setup.agent))
    }

    /// The names of one kind that are both listed and configured.
    fn configured(&mut self, kind: &str) -> Vec<String> {
        let mut section = self.agent_section();
        let Names(mut listed) = section.get(kind).flatten().unwrap_or_default();
        let keys = section.keys_under(&format!("{kind}."));
        let name_in =
            |key: &'_ String| key[kind.len() + 1..].split('.').next().unwrap_or_default().to_owned();
        let configured: BTreeSet<_> = keys.iter().map(name_in).collect();

        let mut reported = BTreeSet::new();
        for (key, name) in
            keys.iter().map(|key| (key, name_in(key))).filter(|(_, name)| !listed.contains(name))
        {
            if reported.len() < MAX_PROBLEMS && reported.insert(name.clone()) {
                section.warn(
                    key,
                    format_args!(
                        "{name} is not listed in {kind}, so its keys are ignored{}",
                        nearest(&name, &listed)
                    ),
                );
            }
        }
        listed.retain(|name| {
            if name.contains(['.', '/', '\0']) {
                section
                    .refuse::<()>(kind, format_args!("{name:?} cannot be a name, which has no dot or slash"));
            } else if !configured.contains(name) {
                section.warn(
                    kind,
                    format_args!("{name} has no keys, and is ignored{}", nearest(name, &reported)),
                );
            }
            configured.contains(name)
        });
        listed
    }

    fn check_agent_keys(&mut self, has_sources: bool, has_sinks: bool) {
        let mut section = self.agent_section();
        if !has_sources && !has_sinks {
            section.refuse::<()>("sources", "the agent has neither a source nor a sink");
        } else if !has_sources {
            section.warn("sources", "the agent has no source, so it only delivers what its logs hold");
        }
        for key in section.keys_under("") {
            let kind = key.split('.').next().unwrap_or(&key);
            if !KINDS.contains(&kind) {
                section.warn(&key, format_args!("unknown key, ignored{}", nearest(kind, KINDS)));
            }
        }
    }

    /// Builds one component, and reads with `wiring` the keys that all of its kind have.
    fn component<T, W>(
        &mut self,
        kind: &str,
        name: &str,
        registry: &Registry<T>,
        wiring: impl FnOnce(&mut Section<'_>) -> Option<W>,
    ) -> Option<(T, Keys, W)> {
        let (setup, prefix) = (self.setup, format!("{}.{kind}.{name}.", self.setup.agent));
        let mut section = self.section(prefix.clone());
        let wired = wiring(&mut section);
        let found = registry.find(&mut section, "type", None)?;
        let component = found.configure(&mut section, &setup.environment);
        let mut keys = section.keys_under("");
        keys.retain(|key| found.ignores(key).is_none());
        let claims = section.finish();
        self.claims.extend(claims);
        let with_value = |key: String| (key.clone(), setup.entries[&format!("{prefix}{key}")].value.clone());
        Some((component?, keys.into_iter().map(with_value).collect(), wired?))
    }
}

/// The channels that `key` names. One that is unknown is an error: running without it would lose its events.
fn wired_channels(section: &mut Section<'_>, key: &str, known: &[String]) -> Option<Vec<String>> {
    let Some(Names(names)) = section.get(key)? else {
        return section.refuse(key, format_args!("must be set; the channels are: {}", known.join(" ")));
    };
    match names.iter().find(|name| !known.contains(name)) {
        Some(unknown) => section.refuse(
            key,
            format_args!("{unknown} is not a listed and configured channel{}", nearest(unknown, known)),
        ),
        None => Some(names),
    }
}
