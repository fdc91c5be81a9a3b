//! The first match of a regular expression in an event's body, or in one of its headers.

use crate::pattern::{Groups, Search, TooCostly};
use crate::{Event, Headers};

pub(super) struct Extraction {
    search: Search,
    header: Option<String>,
    groups: Groups,
    /// A copy, since the headers change while it is read.
    header_value: String,
}

/// What was searched, and where the groups are in it.
pub(super) struct Found<'a>(&'a [u8], &'a Groups);

impl<'a> Found<'a> {
    pub(super) fn group(&self, group: usize) -> Option<&'a [u8]> {
        self.0.get(self.1.get(group)?)
    }
}

impl Extraction {
    pub(super) fn new(search: Search, header: Option<String>) -> Self {
        Self { search, header, groups: Groups::default(), header_value: String::new() }
    }

    pub(super) fn group_count(&self) -> usize {
        self.search.group_count()
    }

    pub(super) fn reads_header(&self) -> bool {
        self.header.is_some()
    }

    /// The match, beside the event's headers.
    pub(super) fn find<'a>(
        &'a mut self,
        event: &'a mut Event<'_>,
    ) -> Result<Option<(Found<'a>, &'a mut Headers)>, TooCostly> {
        let (mut text, headers) = event.parts();
        if let Some(name) = &self.header {
            let Some(value) = headers.get(name) else { return Ok(None) };
            value.clone_into(&mut self.header_value);
            text = self.header_value.as_bytes();
        }
        Ok(self.search.captures(text, &mut self.groups)?.then_some((Found(text, &self.groups), headers)))
    }
}
