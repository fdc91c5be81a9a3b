//! The `uuid` interceptor.

use flumen_component::{Environment, Kind, Section, settings};
use uuid::Builder;

use super::{Interceptor, Verdict};
use crate::Event;

/// One call to the kernel draws this many.
const IDS_PER_DRAW: usize = 256;

settings! {
    struct Settings {
        /// The header to set.
        header: String = "headerName" or "id",
        /// Leaves the header alone if the event has it.
        preserves: bool = "preserveExisting" or "true",
        /// Goes before each UUID.
        prefix: Option<String> = "prefix",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["uuid", "org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder"],
    about: "Sets a header to a random UUID.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, _: &Environment) -> Option<Box<dyn Interceptor>> {
    Some(Box::new(Uuids { settings: Settings::read(section)?, unused: Vec::new(), value: String::new() }))
}

struct Uuids {
    settings: Settings,
    unused: Vec<[u8; 16]>,
    value: String,
}

impl Uuids {
    fn draw(&mut self) -> Result<[u8; 16], getrandom::Error> {
        if self.unused.is_empty() {
            let mut drawn = [[0; 16]; IDS_PER_DRAW];
            getrandom::fill(drawn.as_flattened_mut())?;
            self.unused.extend(drawn);
        }
        Ok(self.unused.pop().expect("it was filled"))
    }
}

impl Interceptor for Uuids {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        if self.settings.preserves && event.headers.get(&self.settings.header).is_some() {
            return Verdict::Keep;
        }
        let id = match self.draw() {
            Ok(random) => Builder::from_random_bytes(random).into_uuid().hyphenated(),
            Err(error) => return Verdict::Refuse(format!("cannot draw a UUID: {error}")),
        };
        self.value.clear();
        self.value.extend(self.settings.prefix.as_deref());
        self.value.push_str(id.encode_lower(&mut uuid::Uuid::encode_buffer()));
        event.headers.set(&self.settings.header, &self.value);
        Verdict::Keep
    }
}
