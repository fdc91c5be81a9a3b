//! Wiring that is valid, and unlikely to be what was meant.

use flumen_component::{Claim, Section};

use super::Plan;

/// `section` is the agent's, whose name `claims` begin with.
pub(super) fn report(plan: &Plan, claims: &[Claim], section: &mut Section<'_>) {
    for channel in &plan.channels {
        let name = &channel.name;
        if channel.sinks.is_empty() {
            section.warn("channels", format_args!("no sink takes from {name}, so its events only pile up"));
        } else if !plan.sources.is_empty() && plan.sources_of(name).next().is_none() {
            section.warn(
                "channels",
                format_args!("no source feeds {name}, so it only delivers what its log holds"),
            );
        }
        for sink in &channel.sinks {
            let Some(file) = sink.sink.blueprint().and_then(|blueprint| blueprint.local_example()) else {
                continue;
            };
            if let Some(source) = plan.sources_of(name).find(|source| source.source.would_read(&file)) {
                let message = format!(
                    "{} reads the files that {} writes, so events go round for ever",
                    source.name, sink.name
                );
                section.warn(&format!("sinks.{}.type", sink.name), message);
            }
        }
        let [first, others @ ..] = &channel.sinks[..] else { continue };
        let group = channel.group_of(&first.name);
        if let Some(other) = others.iter().find(|other| {
            other.sink.destination() != first.sink.destination()
                && group.is_none_or(|(_, group)| !group.sinks.contains(&other.name))
        }) {
            section.note(
                &format!("sinks.{}.channel", other.name),
                format_args!("{} takes from {name} too, so each gets only some of its events; for copies, give each sink a channel", first.name),
            );
        }
    }
    for (index, Claim { key, thing }) in claims.iter().enumerate() {
        if let Some(earlier) = claims[..index].iter().find(|earlier| earlier.thing == *thing) {
            section.warn(
                &key[plan.agent.len() + 1..],
                format_args!("{} has {thing} too; give each its own", earlier.key),
            );
        }
    }
}
