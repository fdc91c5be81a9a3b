//! The `remove_header` interceptor.

use flumen_component::{Environment, Kind, Section, settings};

use super::{Interceptor, Verdict};
use crate::Event;
use crate::pattern::{Groups, Pattern, Replacement, Search};

settings! {
    struct Settings {
        /// A header to remove.
        name: Option<String> = "withName",
        /// More headers to remove.
        list: Option<String> = "fromList",
        /// What stands between the names of `fromList`.
        separator: Search = "fromListSeparator" or r"\s*,\s*",
        /// Removes each header whose whole name it matches.
        matching: Option<Pattern> = "matching",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["remove_header", "org.apache.flume.interceptor.RemoveHeaderInterceptor$Builder"],
    about: "Removes headers.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, _: &Environment) -> Option<Box<dyn Interceptor>> {
    let Settings { name, list, separator, matching } = Settings::read(section)?;
    if name.is_none() && list.is_none() && matching.is_none() {
        section.warn("withName", "is not set, nor is fromList or matching, so nothing is removed");
    }
    let (list, mut lines) = (list.unwrap_or_default(), Vec::new());
    let line_feed = Replacement::parse("\n", &separator).expect("it names no group");
    let split = separator.replace_all(list.as_bytes(), &line_feed, &mut Groups::default(), &mut lines);
    let list = if section.check("fromListSeparator", split)? {
        String::from_utf8_lossy(&lines)
    } else {
        list.into()
    };
    Some(Box::new(RemoveHeader { names: list.lines().map(str::to_owned).chain(name).collect(), matching }))
}

struct RemoveHeader {
    names: Vec<String>,
    matching: Option<Pattern>,
}

impl Interceptor for RemoveHeader {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        let mut verdict = Verdict::Keep;
        event.headers.retain(|name| {
            let matches = self.matching.as_ref().map_or(Ok(false), |pattern| pattern.try_matches(name));
            let matches = matches.inspect_err(|cause| verdict = (*cause).into()).unwrap_or(false);
            !matches && !self.names.iter().any(|unwanted| unwanted == name)
        });
        verdict
    }

    fn is_uniform(&self) -> bool {
        true
    }
}
