//! Draws a flow: each channel between its sources and its sinks.

use flumen_component::Printable;
use flumen_export::Policy;

use super::{Plan, PlannedChannel};

pub(super) fn draw(plan: &Plan) -> String {
    let width = |names: &mut dyn Iterator<Item = &String>| {
        names.map(|name| shown(name).chars().count()).max().unwrap_or(0)
    };
    let source_width = width(&mut plan.sources.iter().map(|source| &source.name));
    let channel_width = width(&mut plan.channels.iter().map(|channel| &channel.name));
    let mut picture = String::new();
    for channel in &plan.channels {
        let sources: Vec<_> = plan.sources_of(&channel.name).map(|source| shown(&source.name)).collect();
        let sinks = sinks(channel);
        for row in 0..sources.len().max(sinks.len()).max(1) {
            let inlet = branch(row, sources.len(), ["───>", "─┬─>", "─┤  ", "─┘  "]);
            let outlet = branch(row, sinks.len(), ["───>", "─┬─>", " ├─>", " └─>"]);
            let name = if row == 0 { shown(&channel.name) } else { String::new() };
            let [source, sink] = [&sources, &sinks].map(|names| names.get(row).map_or("", String::as_str));
            picture +=
                format!("  {source:source_width$} {inlet} {name:channel_width$} {outlet} {sink}").trim_end();
            picture.push('\n');
        }
    }
    picture
}

/// Their names, those of a group together and in its order, with their parts in it.
fn sinks(channel: &PlannedChannel) -> Vec<String> {
    let width = channel.sinks.iter().map(|sink| shown(&sink.name).chars().count()).max().unwrap_or(0);
    let mut rows = Vec::new();
    for (name, group) in &channel.groups {
        for (rank, sink) in group.sinks.iter().enumerate() {
            let part = match (group.policy, rank) {
                (Policy::Failover { .. }, 0) => ", preferred".to_owned(),
                (Policy::Failover { .. }, _) => format!(", standby {rank}"),
                _ => String::new(),
            };
            rows.push(format!(
                "{:width$}  group {}: {}{part}",
                shown(sink),
                shown(name),
                group.policy.name()
            ));
        }
    }
    let others = channel.sinks.iter().filter(|sink| channel.group_of(&sink.name).is_none());
    rows.extend(others.map(|sink| shown(&sink.name)));
    rows
}

fn shown(name: &str) -> String {
    Printable(name).to_string()
}

fn branch(row: usize, count: usize, [only, first, middle, last]: [&'static str; 4]) -> &'static str {
    match row {
        _ if row >= count => "    ",
        0 if count == 1 => only,
        0 => first,
        _ if row + 1 < count => middle,
        _ => last,
    }
}
