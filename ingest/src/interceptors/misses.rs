//! Warnings about events that go on without a header, a minute apart at least.

use std::fmt::Display;
use std::time::Duration;

use flumen_component::{Printable, Section};
use flumen_host::Instant;

const PAUSE: Duration = Duration::from_secs(60);

/// More than any date has. What is longer is something else, and may be private.
const MAX_QUOTED_BYTES: usize = 48;

pub(super) struct Misses {
    interceptor: String,
    warned_at: Option<Instant>,
    unreported: u64,
}

impl Misses {
    pub(super) fn of(section: &Section<'_>) -> Self {
        Self { interceptor: section.name().to_owned(), warned_at: None, unreported: 0 }
    }

    pub(super) fn unreadable_time(&mut self, header: &str, text: &[u8]) {
        let text = text[..text.len().min(MAX_QUOTED_BYTES)].escape_ascii();
        self.note(header, format_args!("cannot read \"{text}\" as a time"));
    }

    pub(super) fn note(&mut self, header: &str, cause: impl Display) {
        if self.warned_at.is_some_and(|warned_at| warned_at.elapsed() < PAUSE) {
            self.unreported += 1;
            return;
        }
        let others = match std::mem::take(&mut self.unreported) {
            0 => String::new(),
            count => format!(" ({count} more since the last warning)"),
        };
        let interceptor = &self.interceptor;
        tracing::warn!("{}", Printable(format_args!("{interceptor} does not set {header}: {cause}{others}")));
        self.warned_at = Some(Instant::now());
    }
}
