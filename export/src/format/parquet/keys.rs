//! The keys of a Parquet format.

use flumen_component::{Environment, Section, Value, Zone, settings};

use super::{Delimiter, ExtraFields, Options, PageCodec, Parquet, Schema, TimestampType};
use crate::format::codec::{Codec, CodecName};

const DEFAULT_SCHEMA: &str = "offset bigint from offset, timestamp timestamp from time, \
                              headers map<string,string> from headers, body binary from body";

const SCHEMA: &str = "hdfs.parquet.schema";

settings! {
    pub(in crate::format) struct Settings {
        /// The [columns](parquet.md), such as `id bigint, name string`. Unset: `offset`, `timestamp`, `headers` and `body`.
        schema: Option<Schema> = "hdfs.parquet.schema",
        /// What separates the fields of a body: signs, `tab` or `space`. Unset: bodies are JSON.
        delimiter: Option<Delimiter> = "hdfs.parquet.delimiter",
        /// A delimited field may be in double quotes, as in CSV.
        has_quotes: bool = "hdfs.parquet.quotes" or "true",
        /// What comes of a body with a field that has no column. Unset: `ignore` for JSON, `refuse` if delimited.
        extra_fields: Option<ExtraFields> = "hdfs.parquet.extraFields",
        /// The zone of times that state none. Unset: the agent's.
        zone: Option<Zone> = "hdfs.parquet.timeZone",
        /// How timestamps are stored. Hive before version 4 needs `int96`.
        timestamp_type: TimestampType = "hdfs.parquet.timestampType" or "micros",
    }
}

impl PageCodec {
    pub(in crate::format) fn named(name: Option<CodecName>) -> Result<Self, String> {
        match name.map_or(Some(Codec::Snappy), |name| name.0) {
            None => Ok(Self::None),
            Some(Codec::Snappy) => Ok(Self::Snappy),
            Some(Codec::Gzip) => Ok(Self::Gzip),
            Some(Codec::Zstd) => Ok(Self::Zstd),
            Some(_) => Err("Parquet is compressed with snappy, gzip, zstd or none".into()),
        }
    }
}

impl Settings {
    fn build(self, codec: PageCodec, environment: &Environment) -> Result<Parquet, String> {
        let Self { schema, delimiter, has_quotes, extra_fields, zone, timestamp_type } = self;
        let schema = schema.unwrap_or_else(|| Schema::parse(DEFAULT_SCHEMA).expect("it is valid"));
        // One field too many shifts all later ones, as when a comma is not in quotes.
        let usual = if delimiter.is_some() { ExtraFields::Refuse } else { ExtraFields::Ignore };
        let (extra_fields, zone) =
            (extra_fields.unwrap_or(usual), zone.as_ref().unwrap_or(&environment.zone).0.clone());
        Parquet::new(&schema, Options { delimiter, has_quotes, extra_fields, zone, timestamp_type, codec })
    }
}

impl Parquet {
    pub(in crate::format) fn read(
        section: &mut Section<'_>,
        codec: Option<PageCodec>,
        environment: &Environment,
    ) -> Option<Self> {
        let settings = Settings::read(section)?;
        if settings.delimiter.is_some() && !section.is_set(SCHEMA) {
            section.refuse::<()>("hdfs.parquet.delimiter", format_args!("needs {SCHEMA}"));
        }
        if settings.schema.as_ref().is_some_and(|schema| !schema.has_body()) {
            section.warn(SCHEMA, "no column takes anything from the body");
        }
        section.check(SCHEMA, settings.build(codec?, environment))
    }

    /// With what a command line can say, and defaults for the rest.
    pub(in crate::format) fn named(
        schema: Option<&str>,
        delimiter: Option<&str>,
        codec: PageCodec,
        environment: &Environment,
    ) -> Result<Self, String> {
        let settings = Settings {
            schema: schema.map(Schema::parse).transpose()?,
            delimiter: delimiter.map(Delimiter::parse).transpose()?,
            has_quotes: true,
            extra_fields: None,
            zone: None,
            timestamp_type: TimestampType::Micros,
        };
        settings.build(codec, environment)
    }
}
