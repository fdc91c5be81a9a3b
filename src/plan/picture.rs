//! Draws a flow: each channel between its sources and its sinks.

use flumen_component::Printable;

use super::Plan;

pub(super) fn draw(plan: &Plan) -> String {
    let width = |names: &mut dyn Iterator<Item = &String>| {
        names.map(|name| shown(name).chars().count()).max().unwrap_or(0)
    };
    let source_width = width(&mut plan.sources.iter().map(|source| &source.name));
    let channel_width = width(&mut plan.channels.iter().map(|channel| &channel.name));
    let mut picture = String::new();
    for channel in &plan.channels {
        let sources: Vec<_> = plan.sources_of(&channel.name).map(|source| shown(&source.name)).collect();
        let sinks: Vec<_> = channel.sinks.iter().map(|sink| shown(&sink.name)).collect();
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
