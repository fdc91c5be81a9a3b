//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

use jiff::Timestamp;

use super::board::{Shown, View};
use crate::status::Status;

/// The name after `flumen_<kind>_`, the help, and the value if there is one. A counter's name ends in `_total`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

pub(super) fn metrics(view: &View, status: &Status) -> String {
    let mut text = String::new();
    for (name, help, is_so) in [
        ("flumen_healthy", "Whether events flow.", status.problems.is_empty()),
        (
            "flumen_last_reload_successful",
            "Whether the flow is that of the last file that was read.",
            !status.is_reload_refused,
        ),
    ] {
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge\n{name} {}", u8::from(is_so));
    }
    let out = &mut text;
    write(
        out,
        "source",
        &shown(&view.sources),
        &[
            ("events_total", "Events that its channels have taken.", |meter| number(meter.accepted.get())),
            ("filtered_total", "Events that were dropped as configured.", |meter| {
                number(meter.filtered.get())
            }),
            ("repeats_total", "Events that another Flumen sent again, and that were dropped.", |meter| {
                number(meter.repeated.get())
            }),
            ("dead_letters_total", "Events that it has made dead letters.", |meter| {
                number(meter.refused.get())
            }),
            ("skipped_total", "Events that a full optional channel has missed.", |meter| {
                number(meter.skipped.get())
            }),
            ("lost_total", "Datagrams that the kernel dropped, and messages over a limit.", |meter| {
                number(meter.lost.get())
            }),
            ("read_failures_total", "Failures to read its input.", |meter| number(meter.read_failures.get())),
            ("connections", "Open connections.", |meter| number(meter.connections.get())),
        ],
    );
    write(
        out,
        "source",
        &Vec::from_iter(status.sources.iter().map(|source| (&source.name, source))),
        &[("unread_bytes", "What its files have past their positions.", |source| {
            number(source.unread_bytes)
        })],
    );
    write(
        out,
        "channel",
        &shown(&view.channels),
        &[
            ("events_total", "Events that were appended.", |log| number(log.traffic().0)),
            ("syncs_total", "Syncs of its log, which its writers share.", |shown| number(shown.log.syncs())),
            ("fill_ratio", "The backlog's share of the space that it could have.", |shown| {
                Some(shown.log.fill())
            }),
        ],
    );
    write(
        out,
        "channel",
        &Vec::from_iter(status.channels.iter().map(|channel| (&channel.name, channel))),
        &[
            ("backlog_events", "Undelivered events.", |channel| number(channel.backlog_events)),
            ("backlog_bytes", "What they take on the disk.", |channel| number(channel.backlog_bytes)),
            ("backlog_age_seconds", "The age of the oldest.", |channel| number(channel.backlog_seconds)),
            ("disk_bytes", "The size of the log.", |channel| number(channel.disk_bytes)),
            ("room_bytes", "What the backlog can still grow by.", |channel| number(channel.room_bytes)),
            ("until_full_seconds", "How long that lasts if nothing is delivered.", |channel| {
                channel.seconds_until_full.and_then(number)
            }),
            ("first_timestamp_seconds", "How far back a replay reaches.", |channel| {
                channel.first_time.and_then(seconds)
            }),
            ("complete_timestamp_seconds", "The time through which delivery is complete.", |channel| {
                seconds(channel.complete_through)
            }),
            ("dead_letters", "Events that a source or sink has given up on.", |channel| {
                number(channel.dead_letters)
            }),
            ("lost_events", "Events that damage has cost.", |channel| number(channel.lost_events)),
        ],
    );
    write(
        out,
        "sink",
        &shown(&view.sinks),
        &[
            ("events_total", "Events that were delivered.", |meter| number(meter.delivered.get())),
            ("files_total", "Files that were completed.", |meter| number(meter.closed_files.get())),
            ("failures_total", "Failures of its destination.", |meter| number(meter.write_failures.get())),
        ],
    );
    write(
        out,
        "sink",
        &Vec::from_iter(status.sinks.iter().map(|sink| (&sink.name, sink))),
        &[
            ("stalled", "Whether it is failing, in whole or in part.", |sink| {
                number(sink.stalled_since.is_some().into())
            }),
            ("standby", "Whether it stands by for a sink of a higher priority.", |sink| {
                number(sink.standby.into())
            }),
            ("last_success_timestamp_seconds", "When it last delivered.", |sink| {
                sink.last_success.and_then(seconds)
            }),
        ],
    );
    text
}

fn number(value: u64) -> Option<f64> {
    Some(value as f64)
}

fn seconds(time: Timestamp) -> Option<f64> {
    Some(time.as_second() as f64)
}

fn shown<T>(components: &[Shown<T>]) -> Vec<(&String, &T)> {
    components.iter().map(|shown| (&shown.name, &shown.gauges)).collect()
}

fn write<T>(out: &mut String, kind: &str, components: &[(&String, &T)], metrics: &[Metric<T>]) {
    for (name, help, read) in metrics {
        let (name, sort) =
            (format!("flumen_{kind}_{name}"), if name.ends_with("_total") { "counter" } else { "gauge" });
        let _ = writeln!(out, "# HELP {name} {help}\n# TYPE {name} {sort}");
        for (label, value) in
            components.iter().filter_map(|(label, component)| Some((label, read(component)?)))
        {
            // A name has no quote and no line feed.
            let label = label.replace('\\', "\\\\");
            let _ = writeln!(out, r#"{name}{{{kind}="{label}"}} {value}"#);
        }
    }
}
