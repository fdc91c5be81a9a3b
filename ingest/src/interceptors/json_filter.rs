//! The `json_filter` interceptor.

use flumen_component::{Kind, choice, settings};

use super::{Interceptor, Verdict, json};
use crate::Event;

choice! {
    enum Fate { DeadLetter = "dead_letter", Drop = "drop" }
}

settings! {
    struct JsonFilter {
        /// What becomes of the other events.
        invalid: Fate = "invalid" or "dead_letter",
        /// Takes only objects. With `false`, a line such as `42` or `[]` is JSON too.
        wants_object: bool = "requireObject" or "false",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["json_filter"],
    about: "Keeps the events whose body is one JSON value, in UTF-8.",
    keys: JsonFilter::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(JsonFilter::read(section)?)),
};

impl Interceptor for JsonFilter {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        let is_unwanted = self.wants_object && !event.body().trim_ascii_start().starts_with(b"{");
        match (json::validate(event.body()), self.invalid) {
            (Ok(()), _) if !is_unwanted => Verdict::Keep,
            (_, Fate::Drop) => Verdict::Drop,
            (Ok(()), Fate::DeadLetter) => Verdict::Refuse("the body is not a JSON object".into()),
            (Err(cause), Fate::DeadLetter) => Verdict::Refuse(cause.to_string()),
        }
    }
}
