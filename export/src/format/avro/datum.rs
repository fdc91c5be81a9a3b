//! Bodies that are encoded in Avro already, and which schema each has.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result, anyhow};
use flumen_component::{Environment, Kind, Section, join_keys, settings};
use flumen_wal::{Event, Events};

use super::Settings;
use super::schema::{MAX_SCHEMA_BYTES, Schema};
use crate::format::{Container, Serializer, Verdict, first_run};
use crate::store::{Root, Store, split_uri};

const LITERAL_HEADER: &str = "flume.avro.schema.literal";
const URL_HEADER: &str = "flume.avro.schema.url";

/// The text of the schemas that are kept parsed.
const MAX_CACHED_BYTES: usize = 1 << 20;

settings! {
    struct SchemaSettings {
        /// The schema of events that bring none: a local file, or one on the sink's own HDFS.
        url: Option<String> = "schemaURL",
    }
}

pub(in crate::format) const DATUM: Kind<Box<dyn Serializer>> = Kind {
    names: &["avro_datum", "org.apache.flume.sink.hdfs.AvroEventSerializer$Builder"],
    about: "An Avro file of the bodies, each an encoded datum of the schema in its header \
            `flume.avro.schema.literal`, or else in `schemaURL`.",
    keys: join_keys![Settings::KEYS, SchemaSettings::KEYS],
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Serializer>> {
    let (settings, url) = (Settings::checked(section), SchemaSettings::read(section)?.url);
    let file = match url {
        Some(url) => Some(SchemaFile::new(url, section, environment)?),
        None => {
            let fate = format_args!("events with no {LITERAL_HEADER} header become dead letters");
            let advice =
                format_args!("a {URL_HEADER} header is never fetched, so set this key to the same URL");
            section.warn("schemaURL", format_args!("is not set, so {fate}; {advice}"));
            None
        }
    };
    Some(Box::new(AvroDatum { settings: settings?, file, literals: Mutex::default() }))
}

pub(in crate::format) struct AvroDatum {
    settings: Settings,
    file: Option<SchemaFile>,
    literals: Mutex<Literals>,
}

/// What has come of the schemas in headers, by their text.
#[derive(Default)]
struct Literals {
    parsed: BTreeMap<String, Found>,
    bytes: usize,
}

/// An event's schema, or why it has none.
type Found = Result<Arc<Schema>, String>;

struct SchemaFile {
    url: String,
    /// For a file on HDFS, absent until the sink lends its own.
    store: Option<Arc<dyn Store>>,
    schema: OnceLock<Arc<Schema>>,
}

impl SchemaFile {
    fn new(url: String, section: &mut Section<'_>, environment: &Environment) -> Option<Self> {
        let store = match split_uri(&url) {
            ("hdfs", ..) => None,
            ("" | "file", "" | "localhost", path) if path.starts_with('/') => {
                Some(Root::Local.store(&environment.disk, None))
            }
            _ => {
                let advice = "is not file:///path or hdfs://; copy the schema to such a place";
                return section.refuse("schemaURL", format_args!("{url:?} {advice}"));
            }
        };
        let file = Self { url, store, schema: OnceLock::new() };
        match file.store.as_ref().map(|_| file.load()) {
            Some(Err(error)) if error.is::<std::io::Error>() => {
                section.warn("schemaURL", format_args!("{error:#}; events wait until it can be read"))
            }
            Some(Err(error)) => return section.refuse("schemaURL", format_args!("{error:#}")),
            _ => {}
        }
        Some(file)
    }

    fn load(&self) -> Result<()> {
        if self.schema.get().is_none() {
            let context = || format!("cannot read the schema {}", self.url);
            let store = self.store.as_ref().with_context(context)?;
            let text = store.read(split_uri(&self.url).2, MAX_SCHEMA_BYTES as u64).with_context(context)?;
            let schema = Schema::parse(str::from_utf8(&text).with_context(context)?);
            let schema = schema.map_err(|cause| anyhow!("{} is no Avro schema: {cause}", self.url))?;
            self.schema.get_or_init(|| Arc::new(schema));
        }
        Ok(())
    }
}

impl AvroDatum {
    /// Reads a schema on HDFS through the sink's store, and so with its identity and deadlines.
    pub(in crate::format) fn borrow_store(
        &mut self,
        root: &Root,
        store: &Arc<dyn Store>,
    ) -> Result<(), String> {
        let Some(file) = self.file.as_mut().filter(|file| file.store.is_none()) else { return Ok(()) };
        let (own, named) = (root.to_string(), format!("hdfs://{}", split_uri(&file.url).1));
        if !own.starts_with("hdfs://")
            || ![&*own, own.trim_end_matches(":8020"), "hdfs://"].contains(&&*named)
        {
            return Err(format!("{:?} is not on {own}, where the sink writes; use a local copy", file.url));
        }
        file.store = Some(Arc::clone(store));
        Ok(())
    }

    /// As [`Format::judge`](crate::format::Format::judge). It fails while `schemaURL` cannot be read.
    pub(in crate::format) fn judge<'a>(&self, events: Events<'a>) -> Result<(Events<'a>, Verdict)> {
        self.file.iter().try_for_each(SchemaFile::load)?;
        let mut last = None;
        Ok(first_run(events, |event| {
            last.take_if(|_| !events.share_all_headers());
            let schema = last.get_or_insert_with(|| self.schema_of(event)).as_ref().map_err(String::clone)?;
            match schema.encoding.describes(event.body()) {
                true => Ok(schema.shape),
                false => Err("the body is not one Avro datum of its schema".to_owned()),
            }
        }))
    }

    pub(in crate::format) fn container(&self, first: Event<'_>) -> Arc<dyn Container> {
        self.settings.container(Arc::clone(&self.schema_of(first).expect("the event was judged").text))
    }

    pub(in crate::format) fn schema_bytes(&self, event: Event<'_>) -> usize {
        self.schema_of(event).map_or(0, |schema| schema.text.len())
    }

    fn schema_of(&self, event: Event<'_>) -> Found {
        let configured =
            |file: &SchemaFile| Ok(Arc::clone(file.schema.get().expect("judging has loaded it")));
        match (event.header(URL_HEADER), event.header(LITERAL_HEADER), &self.file) {
            (Some(url), _, Some(file)) if url == file.url => configured(file),
            (_, Some(literal), _) => self.parse_literal(literal),
            (Some(_), ..) => {
                Err(format!("{URL_HEADER} is never fetched, and differs from serializer.schemaURL"))
            }
            (.., Some(file)) => configured(file),
            _ => Err(format!("the event has no {LITERAL_HEADER}, and serializer.schemaURL is not set")),
        }
    }

    fn parse_literal(&self, text: &str) -> Found {
        let mut literals = self.literals.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = literals.parsed.get(text) {
            return found.clone();
        }
        let found = Schema::parse(text).map(Arc::new);
        let form_bytes = found.as_ref().map_or(0, |schema| schema.encoding.canonical_form().len());
        // Even the shortest has a cost.
        let bytes = text.len().max(form_bytes).max(1 << 10);
        if literals.bytes + bytes > MAX_CACHED_BYTES {
            *literals = Literals::default();
        }
        let found = found.map_err(|cause| format!("{LITERAL_HEADER} is no Avro schema: {cause:.200}"));
        literals.bytes += bytes;
        literals.parsed.insert(text.to_owned(), found.clone());
        found
    }
}

impl Serializer for AvroDatum {
    fn write(&self, event: Event<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(event.body());
    }
}
