//! The story of a failure: the disk calls and log lines of the lives that led to it.

use std::cell::RefCell;
use std::fmt::{self, Write as _};
use std::io;

thread_local! {
    /// Simulated threads share one real thread, and so this. `None` unless it was asked for.
    static STORY: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub(super) fn enable() {
    struct Teller;
    impl io::Write for Teller {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            tell(format_args!("{}", String::from_utf8_lossy(line).trim()));
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    STORY.set(Some(String::new()));
    tracing_subscriber::fmt().with_writer(|| Teller).with_target(false).without_time().init();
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
