//! The `json_headers` interceptor.

use flumen_component::{Environment, Family, Kind, Section, settings};

use super::json::{Finder, MAX_PATHS, Path};
use super::misses::Misses;
use super::{Interceptor, Verdict};
use crate::Event;

settings! {
    struct Settings {
        /// The field that sets this header, such as `user.id` or `tags.0`. One that is missing or null sets nothing.
        fields: Family<Path> = "fields.<header>",
        /// Leaves a header alone if the event has it.
        preserves: bool = "preserveExisting" or "false",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["json_headers"],
    about: "Sets headers to fields of a JSON body. Any other event goes on unchanged.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, _: &Environment) -> Option<Box<dyn Interceptor>> {
    let Settings { fields: Family(fields), preserves } = Settings::read(section)?;
    if !(1..=MAX_PATHS).contains(&fields.len()) {
        let message = format_args!("must be set for 1 to {MAX_PATHS} headers, as in fields.user = user.id");
        return section.refuse("fields.<header>", message);
    }
    let (headers, paths) = fields.into_iter().unzip();
    Some(Box::new(JsonHeaders {
        headers,
        finder: Finder::new(paths),
        preserves,
        misses: Misses::of(section),
    }))
}

struct JsonHeaders {
    headers: Vec<String>,
    finder: Finder,
    preserves: bool,
    misses: Misses,
}

impl Interceptor for JsonHeaders {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        let (body, headers) = event.parts();
        if let Err(cause) = self.finder.search(body) {
            self.misses.note("its headers", cause);
            return Verdict::Keep;
        }
        for (index, header) in self.headers.iter().enumerate() {
            if let Some(text) = self.finder.text(index, body)
                && !(self.preserves && headers.get(header).is_some())
            {
                headers.set(header, &String::from_utf8_lossy(text));
            }
        }
        Verdict::Keep
    }
}
