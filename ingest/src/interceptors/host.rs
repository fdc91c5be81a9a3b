//! The `host` interceptor.

use flumen_component::{HostName, Kind, settings};

use super::{Interceptor, Verdict};
use crate::Event;

settings! {
    struct Host {
        /// The header to set.
        header: String = "hostHeader" or "host",
        /// The host's address. With `false`, its qualified name.
        uses_address: bool = "useIP" or "true",
        /// Leaves the header alone if the event has it.
        preserves: bool = "preserveExisting" or "false",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["host", "org.apache.flume.interceptor.HostInterceptor$Builder"],
    about: "Sets a header to the agent's host, which is looked up at the first event.",
    keys: Host::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(Host::read(section)?)),
};

impl Interceptor for Host {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        if !(self.preserves && event.headers.get(&self.header).is_some()) {
            let name = if self.uses_address { HostName::Address } else { HostName::Qualified };
            event.headers.set(&self.header, name.resolve());
        }
        Verdict::Keep
    }

    fn is_uniform(&self) -> bool {
        true
    }
}
