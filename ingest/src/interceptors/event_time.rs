//! The `event_time` interceptor.

use flumen_component::{DatePattern, Environment, Kind, Section, Zone, settings};

use super::extraction::Extraction;
use super::json::{Finder, Path};
use super::misses::Misses;
use super::{Interceptor, Verdict, standard_time};
use crate::Event;
use crate::pattern::Search;

settings! {
    struct Settings {
        /// Takes the time from this field of a JSON body, such as `meta.time`.
        json_field: Option<Path> = "jsonField",
        /// Takes the time from its first group, or from the whole match if it has none.
        regex: Option<Search> = "regex",
        /// `regex` searches this header, such as the file's name, instead of the body.
        source_header: Option<String> = "header",
        /// In Joda-Time's syntax. Unset: ISO 8601, or seconds, milli-, micro- or nanoseconds since 1970.
        pattern: Option<DatePattern> = "pattern",
        /// The zone of times that have no offset. Unset: the agent's.
        zone: Option<Zone> = "timeZone",
        /// The header to set.
        header: String = "headerName" or "timestamp",
        /// Leaves the header alone if the event has it.
        preserves: bool = "preserveExisting" or "false",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["event_time"],
    about: "Sets a header to the time that the event states, in milliseconds since 1970. \
            An event without a readable time goes on unchanged.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Interceptor>> {
    let keys = (section.is_set("jsonField"), section.is_set("regex"), section.is_set("header"));
    let settings = Settings::read(section)?;
    let place = match keys {
        (true, false, false) => Place::Json(Finder::new(vec![settings.json_field?])),
        (false, true, _) => Place::Match(Box::new(Extraction::new(settings.regex?, settings.source_header))),
        (true, true, _) => return section.refuse("regex", "cannot be set with jsonField; remove one"),
        (true, false, true) => {
            return section.refuse("header", "is what regex searches; the one to set is headerName");
        }
        (false, false, true) => return section.refuse("regex", "must be set; .+ takes the whole header"),
        (false, false, false) => return section.refuse("jsonField", "or regex must say where the time is"),
    };
    Some(Box::new(EventTime {
        place,
        pattern: settings.pattern,
        zone: settings.zone.unwrap_or_else(|| environment.zone.clone()),
        header: settings.header,
        preserves: settings.preserves,
        misses: Misses::of(section),
    }))
}

enum Place {
    Json(Finder),
    Match(Box<Extraction>),
}

struct EventTime {
    place: Place,
    pattern: Option<DatePattern>,
    zone: Zone,
    header: String,
    preserves: bool,
    misses: Misses,
}

impl Interceptor for EventTime {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        if self.preserves && event.headers.get(&self.header).is_some() {
            return Verdict::Keep;
        }
        let now_ms = event.time_ms;
        let text = match &mut self.place {
            Place::Json(finder) => match finder.search(event.body()) {
                Ok(()) => finder.text(0, event.body()).ok_or("jsonField is not in the body"),
                Err(_) => Err("the body is not JSON"),
            },
            Place::Match(extraction) => {
                let group = extraction.group_count().min(1);
                match extraction.find(event) {
                    Ok(found) => {
                        found.and_then(|(found, _)| found.group(group)).ok_or("regex does not match")
                    }
                    Err(cause) => return cause.into(),
                }
            }
        };
        let read = |text| match &self.pattern {
            Some(pattern) => pattern.read_ms(text, &self.zone.0, Some(now_ms)),
            None => standard_time::read_ms(text, &self.zone.0),
        };
        match text.map(|text| read(text).ok_or(text)) {
            Ok(Ok(time_ms)) => event.headers.set(&self.header, itoa::Buffer::new().format(time_ms)),
            Ok(Err(text)) => self.misses.unreadable_time(&self.header, text),
            Err(cause) => self.misses.note(&self.header, cause),
        }
        Verdict::Keep
    }

    fn is_uniform(&self) -> bool {
        matches!(&self.place, Place::Match(extraction) if extraction.reads_header())
    }
}
