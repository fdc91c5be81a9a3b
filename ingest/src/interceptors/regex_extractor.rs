//! The `regex_extractor` interceptor.

use flumen_component::{DatePattern, Environment, Family, Kind, Section, Value, Zone, settings};

use super::extraction::Extraction;
use super::misses::Misses;
use super::{Interceptor, Verdict};
use crate::Event;
use crate::pattern::Search;

settings! {
    struct Settings {
        /// Is searched for anywhere. Without a match the event goes on unchanged.
        regex: Search = "regex",
        /// Searches this header instead of the body.
        header: Option<String> = "header",
        /// With `true`, searches the header that `extractorHeaderKey` names.
        has_header_key: bool = "extractorHeader" or "false",
        /// The same as `header`, if `extractorHeader` is `true`.
        header_key: Option<String> = "extractorHeaderKey",
        /// A name for each group, in their order.
        serializers: String = "serializers",
        /// `.name` is the header that the group sets. `.type` is `default`, or `millis` for a date in
        /// the Joda-Time pattern `.pattern`, which becomes milliseconds since 1970.
        _serializer_keys: Family<String> = "serializers.<name>",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["regex_extractor", "org.apache.flume.interceptor.RegexExtractorInterceptor$Builder"],
    about: "Sets headers to the groups of the first match.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Interceptor>> {
    let settings = Settings::read(section)?;
    let header = match (settings.header, settings.has_header_key, settings.header_key) {
        (Some(_), true, _) => return section.refuse("extractorHeader", "does the job of header; remove one"),
        (None, true, None) => {
            return section.refuse("extractorHeaderKey", "must be set with extractorHeader");
        }
        (None, true, header) | (header, false, _) => header,
    };
    let read = |name| section.within(&format!("serializers.{name}."), Serializer::read);
    let serializers: Vec<_> = settings.serializers.split_whitespace().map(read).collect();
    let (groups, count) = (settings.regex.group_count(), serializers.len());
    if groups < count {
        section.warn("serializers", format_args!("lists {count}, but the groups of regex number {groups}"));
    }
    Some(Box::new(RegexExtractor {
        extraction: Extraction::new(settings.regex, header),
        serializers: serializers.into_iter().collect::<Option<_>>()?,
        zone: environment.zone.clone(),
        misses: Misses::of(section),
    }))
}

struct Serializer {
    header: String,
    date: Option<DatePattern>,
}

settings! {
    struct SerializerKeys {
        /// The header to set.
        header: String = "name",
        /// How its value is made.
        kind: SerializerKind = "type" or "default",
    }
}

enum SerializerKind {
    PassThrough,
    Millis,
}

impl Value for SerializerKind {
    const TYPE: &'static str = "default, millis";

    fn parse(text: &str) -> Result<Self, String> {
        let class = text.strip_prefix("org.apache.flume.interceptor.RegexExtractorInterceptor");
        match class.unwrap_or(text).to_ascii_lowercase().as_str() {
            "default" | "passthroughserializer" => Ok(Self::PassThrough),
            "millis" | "millisserializer" => Ok(Self::Millis),
            _ => Err(format!("{text:?} is not one of {}; a lua interceptor can do other jobs", Self::TYPE)),
        }
    }
}

impl Serializer {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        let (keys, pattern) = (SerializerKeys::read(section), section.get::<DatePattern>("pattern"));
        let SerializerKeys { header, kind } = keys?;
        let date = match (kind, pattern?) {
            (SerializerKind::PassThrough, None) => None,
            (SerializerKind::PassThrough, Some(_)) => {
                section.warn("pattern", "has no effect unless type is millis");
                None
            }
            (SerializerKind::Millis, None) => return section.refuse("pattern", "must be set"),
            (SerializerKind::Millis, Some(pattern)) => {
                if !pattern.has_any("yYx") {
                    let advice = "an event_time interceptor takes the present one";
                    section.warn(
                        "pattern",
                        format_args!("has no year, so as in Flume it is 2000 or 1970; {advice}"),
                    );
                }
                Some(pattern)
            }
        };
        Some(Self { header, date })
    }
}

struct RegexExtractor {
    extraction: Extraction,
    serializers: Vec<Serializer>,
    zone: Zone,
    misses: Misses,
}

impl Interceptor for RegexExtractor {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        let (found, headers) = match self.extraction.find(event) {
            Ok(Some(found)) => found,
            Ok(None) => return Verdict::Keep,
            Err(cause) => return cause.into(),
        };
        for (index, Serializer { header, date }) in self.serializers.iter().enumerate() {
            let Some(text) = found.group(index + 1) else { continue };
            match date.as_ref().map(|date| date.read_ms(text, &self.zone.0, None)) {
                None => headers.set(header, &String::from_utf8_lossy(text)),
                Some(Some(time_ms)) => headers.set(header, itoa::Buffer::new().format(time_ms)),
                Some(None) => self.misses.unreadable_time(header, text),
            }
        }
        Verdict::Keep
    }

    fn is_uniform(&self) -> bool {
        self.extraction.reads_header()
    }
}
