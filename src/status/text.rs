//! A status, for a terminal.

use flumen_component::{Printable, Zone};
use jiff::Timestamp;

use super::{Channel, Sink, Source, Status};
use crate::time::show_time;
use crate::words::{self, count, size, span};

/// Of a source's files, those that are furthest behind.
const SHOWN_FILES: usize = 5;

struct Page<'a> {
    text: String,
    zone: &'a Zone,
    now: Timestamp,
}

impl Status {
    pub(crate) fn to_text(&self, zone: &Zone) -> String {
        let mut page = Page { text: String::new(), zone, now: self.time };
        if self.problems.is_empty() {
            page.text += "all is flowing\n";
        }
        self.problems.iter().for_each(|problem| page.text += &format!("problem: {}\n", Printable(problem)));
        self.warnings.iter().for_each(|warning| page.text += &format!("warning: {}\n", Printable(warning)));
        self.sources.iter().for_each(|source| page.source(source));
        for channel in &self.channels {
            page.channel(channel);
            self.sinks.iter().filter(|sink| sink.channel == channel.name).for_each(|sink| page.sink(sink));
        }
        page.text
    }
}

impl Page<'_> {
    fn heading(&mut self, text: String) {
        self.text += &format!("\n{}\n", Printable(text));
    }

    fn row(&mut self, label: &str, text: String) {
        self.text += &format!("  {label:17}{}\n", Printable(text));
    }

    fn time(&self, time: Timestamp) -> String {
        format!(
            "{} ({} ago)",
            show_time(time, self.zone),
            span((self.now.as_second() - time.as_second()).max(0) as u64)
        )
    }

    fn source(&mut self, Source { name, origin, channels, unread_bytes, files }: &Source) {
        self.heading(format!("source {name}: {origin} -> {}", channels.join(" ")));
        if !files.is_empty() {
            self.row(
                "lag",
                format!("{} unread in {}", size(*unread_bytes), count(files.len() as u64, "file")),
            );
        }
        for file in files.iter().take(SHOWN_FILES) {
            self.row(
                "",
                format!("{} at byte {}, {} unread", file.path, file.position, size(file.unread_bytes)),
            );
        }
    }

    fn channel(&mut self, channel: &Channel) {
        let Channel { name, log, cursor_offset, backlog_events, dead_letters, lost_events, .. } = channel;
        self.heading(format!("channel {name}: log in {log}"));
        let kept = words::offsets(&(channel.first_offset..channel.next_offset));
        let since = channel.first_time.map(|time| format!(", since {}", self.time(time))).unwrap_or_default();
        self.row("replay reaches", format!("{kept}{since}"));
        let (events, bytes, age) =
            (count(*backlog_events, "event"), size(channel.backlog_bytes), span(channel.backlog_seconds));
        self.row(
            "backlog",
            match backlog_events {
                0 => "none".into(),
                _ => format!("{events} from offset {cursor_offset}, {bytes} on disk, {age} old"),
            },
        );
        let full = channel
            .seconds_until_full
            .map(|seconds| format!("; full in {} if nothing is delivered", span(seconds)));
        self.row(
            "disk",
            format!(
                "{} used, room for {} more{}",
                size(channel.disk_bytes),
                size(channel.room_bytes),
                full.unwrap_or_default()
            ),
        );
        self.row(
            "dead letters",
            if *dead_letters == 0 {
                "none".into()
            } else {
                format!("{dead_letters}; see flumen dead-letters")
            },
        );
        self.row(
            "damage",
            if *lost_events == 0 {
                "none known".into()
            } else {
                format!("{} lost; see flumen verify", count(*lost_events, "event"))
            },
        );
    }

    fn sink(&mut self, sink: &Sink) {
        let Sink { name, channel, destination, last_success, last_error, stalled_since, .. } = sink;
        self.heading(format!("sink {name}: {channel} -> {destination}"));
        if sink.standby {
            self.row("stands by", "a sink of a higher priority works".into());
        }
        self.row("complete through", self.time(sink.complete_through));
        self.row("last success", last_success.map_or("none".into(), |time| self.time(time)));
        self.row(
            "last error",
            last_error
                .as_ref()
                .map_or("none".into(), |error| format!("{}: {}", self.time(error.time), error.cause)),
        );
        if let Some(since) = stalled_since {
            self.row("stalled since", self.time(*since));
        }
    }
}
