//! One event on its way from a source to the log. Its buffers serve the next one too.

use std::ops::Range;

/// An event that interceptors can change.
#[derive(Debug, Default)]
pub struct Event<'a> {
    /// Its headers.
    pub headers: Headers,
    /// When its batch was read, in milliseconds since 1970.
    pub time_ms: i64,
    original_body: &'a [u8],
    new_body: Vec<u8>,
    has_new_body: bool,
}

impl<'a> Event<'a> {
    /// An event with no headers.
    pub fn new(body: &'a [u8], time_ms: i64) -> Self {
        Self { original_body: body, time_ms, ..Self::default() }
    }

    /// Makes it the next event of its batch.
    pub fn reset(&mut self, body: &'a [u8], headers: &Headers) {
        (self.original_body, self.has_new_body) = (body, false);
        self.headers.text.clone_from(&headers.text);
        self.headers.spans.clone_from(&headers.spans);
    }

    /// Its bytes, which need not be text.
    pub fn body(&self) -> &[u8] {
        if self.has_new_body { &self.new_body } else { self.original_body }
    }

    /// Replaces its bytes.
    pub fn set_body(&mut self, body: &[u8]) {
        self.new_body.clear();
        self.new_body.extend_from_slice(body);
        self.has_new_body = true;
    }

    /// No less than what it takes in a batch.
    pub(crate) fn bytes(&self) -> usize {
        self.body().len() + self.headers.text.len() + 8 * (self.headers.spans.len() + 1)
    }

    /// Its bytes beside its headers, for setting one from the other.
    pub fn parts(&mut self) -> (&[u8], &mut Headers) {
        (if self.has_new_body { &self.new_body } else { self.original_body }, &mut self.headers)
    }
}

/// Names with their values, in the order in which they were first set.
#[derive(Debug, Clone, Default)]
pub struct Headers {
    text: String,
    spans: Vec<[Range<usize>; 2]>,
}

impl Headers {
    /// The value of one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.find(name).map(|index| &self.text[self.spans[index][1].clone()])
    }

    /// Adds or replaces one.
    pub fn set(&mut self, name: &str, value: &str) {
        let value = self.store(value);
        match self.find(name) {
            Some(index) => self.spans[index][1] = value,
            None => {
                let name = self.store(name);
                self.spans.push([name, value]);
            }
        }
    }

    /// Removes those whose names are not wanted.
    pub fn retain(&mut self, mut is_wanted: impl FnMut(&str) -> bool) {
        self.spans.retain(|[name, _]| is_wanted(&self.text[name.clone()]));
    }

    /// Removes all.
    pub fn clear(&mut self) {
        self.text.clear();
        self.spans.clear();
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        self.spans.iter().map(|[name, value]| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    fn find(&self, wanted: &str) -> Option<usize> {
        let text = self.text.as_bytes();
        self.spans
            .iter()
            .position(|[name, _]| name.len() == wanted.len() && text[name.clone()] == *wanted.as_bytes())
    }

    fn store(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }
}
