//! The `timestamp` interceptor.

use flumen_component::{Kind, settings};

use super::{Interceptor, Verdict};
use crate::Event;

settings! {
    struct Timestamp {
        /// The header to set.
        header: String = "headerName" or "timestamp",
        /// Leaves the header alone if the event has it.
        preserves: bool = "preserveExisting" or "false",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["timestamp", "org.apache.flume.interceptor.TimestampInterceptor$Builder"],
    about: "Sets a header to the time at which the event was read, in milliseconds since 1970.",
    keys: Timestamp::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(Timestamp::read(section)?)),
};

impl Interceptor for Timestamp {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        if !(self.preserves && event.headers.get(&self.header).is_some()) {
            event.headers.set(&self.header, itoa::Buffer::new().format(event.time_ms));
        }
        Verdict::Keep
    }

    fn is_uniform(&self) -> bool {
        true
    }
}
