//! The `static` interceptor.

use flumen_component::{Kind, settings};

use super::{Interceptor, Verdict};
use crate::Event;

settings! {
    struct StaticHeader {
        /// The header to set.
        header: String = "key" or "key",
        /// Its value.
        value: String = "value" or "value",
        /// Leaves the header alone if the event has it.
        preserves: bool = "preserveExisting" or "true",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["static", "org.apache.flume.interceptor.StaticInterceptor$Builder"],
    about: "Sets a header to a fixed value.",
    keys: StaticHeader::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(StaticHeader::read(section)?)),
};

impl Interceptor for StaticHeader {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        if !(self.preserves && event.headers.get(&self.header).is_some()) {
            event.headers.set(&self.header, &self.value);
        }
        Verdict::Keep
    }

    fn is_uniform(&self) -> bool {
        true
    }
}
