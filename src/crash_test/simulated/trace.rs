//! The story of a failure: the disk calls and log lines of the lives that led to it.

use std::cell::RefCell;
use std::fmt::{self, Write as _};
use std::io;

use tracing::Event;
use tracing_subscriber::Registry;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};

thread_local! {
    /// Simulated threads share one real thread, and so this. `None` unless it was asked for.
    static STORY: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The agent's log is on whether it is kept or not: what a line looks at can change who runs next.
pub(super) fn begin(is_kept: bool) {
    STORY.set(is_kept.then(String::new));
    tracing_subscriber::fmt().with_writer(io::sink).event_format(Teller).init();
}

struct Teller;

impl FormatEvent<Registry, DefaultFields> for Teller {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, DefaultFields>,
        _: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        STORY.with_borrow_mut(|story| {
            let Some(story) = story else { return Ok(()) };
            write!(story, "{} ", event.metadata().level())?;
            context.format_fields(Writer::new(story), event)?;
            writeln!(story)
        })
    }
}

pub(super) fn tell(line: fmt::Arguments<'_>) {
    STORY.with_borrow_mut(|story| story.as_mut().map(|story| writeln!(story, "{line}")));
}

/// So far.
pub(super) fn story() -> String {
    STORY.with_borrow(|story| story.clone().unwrap_or_default())
}

/// Goes back to an earlier point of the story.
pub(super) fn resume(earlier: &str) {
    STORY.with_borrow_mut(|story| story.as_mut().map(|story| earlier.clone_into(story)));
}
