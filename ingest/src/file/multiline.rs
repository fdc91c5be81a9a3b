//! Events of several lines, such as stack traces.

use flumen_component::{Section, settings};

use crate::pattern::Search;

settings! {
    pub(crate) struct MultilineKeys {
        /// A line in which this is found begins an event, and the others join the one before. Not in Flume.
        start: Option<Search> = "multiline.start",
        /// Or: a line in which this is found joins the event before. Not in Flume.
        continuation: Option<Search> = "multiline.continuation",
        /// An event ends after this many lines, or once it has as many bytes as the longest line could.
        max_lines: usize = "multiline.maxLines" or "10000",
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Multiline {
    search: Search,
    finds_starts: bool,
    pub max_lines: usize,
}

impl Multiline {
    pub(crate) fn read(section: &mut Section<'_>) -> Option<Option<Self>> {
        let MultilineKeys { start, continuation, max_lines } = MultilineKeys::read(section)?;
        if start.is_some() && continuation.is_some() {
            return section
                .refuse("multiline.continuation", "cannot be used with multiline.start; remove one");
        }
        if max_lines == 0 {
            return section.refuse("multiline.maxLines", "must be 1 or more");
        }
        let finds_starts = start.is_some();
        Some(start.or(continuation).map(|search| Self { search, finds_starts, max_lines }))
    }

    /// A line that is too costly to search begins an event.
    pub(super) fn begins_event(&self, line: &[u8]) -> bool {
        self.search.is_found(line).ok().is_none_or(|is_found| is_found == self.finds_starts)
    }
}
