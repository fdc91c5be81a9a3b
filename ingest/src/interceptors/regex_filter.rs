//! The `regex_filter` interceptor.

use flumen_component::{Kind, settings};

use super::{Interceptor, Verdict};
use crate::Event;
use crate::pattern::Search;

settings! {
    struct RegexFilter {
        /// Is searched for anywhere in the body.
        regex: Search = "regex" or ".*",
        /// Drops the events that match, instead of those that do not.
        excludes: bool = "excludeEvents" or "false",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["regex_filter", "org.apache.flume.interceptor.RegexFilteringInterceptor$Builder"],
    about: "Keeps or drops the events whose bodies match.",
    keys: RegexFilter::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(RegexFilter::read(section)?)),
};

impl Interceptor for RegexFilter {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        match self.regex.is_found(event.body()) {
            Ok(is_found) if is_found == self.excludes => Verdict::Drop,
            Ok(_) => Verdict::Keep,
            Err(cause) => cause.into(),
        }
    }
}
