//! Puts a sink group on the channels of its sinks.

use flumen_component::{Section, nearest};
use flumen_export::Group;

use super::PlannedChannel;

/// `section` is the group's, and `known` are the sinks that are listed and configured.
pub(super) fn place(
    name: &str,
    group: &Group,
    known: &[String],
    channels: &mut [PlannedChannel],
    section: &mut Section<'_>,
) {
    for sink in &group.sinks {
        if !known.contains(sink) {
            let hint = nearest(sink, known);
            section.warn(
                "sinks",
                format_args!("{sink} is not a listed and configured sink, and is ignored{hint}"),
            );
        } else if let Some((other, _)) = channels.iter().find_map(|channel| channel.group_of(sink)) {
            section
                .refuse::<()>("sinks", format_args!("{sink} is in {other} too; a sink can be in one group"));
        }
    }
    let mut spanned = Vec::new();
    for channel in channels {
        let is_here = |sink: &&String| channel.sinks.iter().any(|planned| planned.name == **sink);
        let sinks: Vec<_> = group.sinks.iter().filter(is_here).cloned().collect();
        if !sinks.is_empty() {
            channel.groups.push((name.to_owned(), Group { sinks, policy: group.policy }));
            spanned.push(channel.name.as_str());
        }
    }
    if spanned.len() > 1 {
        section.warn(
            "sinks",
            format_args!(
                "take from different channels ({}), and a sink can stand in only for those of its own; \
                 each channel is delivered by its own sinks",
                spanned.join(" ")
            ),
        );
    }
}
