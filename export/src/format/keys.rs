//! The keys that choose a format, which each sink spells in its own way.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use flumen_component::{Environment, Key, Place, Section, Value, choice, join_keys};

use super::codec::{Codec, CodecName};
use super::parquet::{self, PageCodec, Parquet};
use super::sequence::{SequenceFile, WriteFormat};
use super::{AvroDatum, Format, SERIALIZERS, Serializer};
use crate::store::{Root, Store};

choice! {
    enum FileType {
        SequenceFile = "SequenceFile",
        DataStream = "DataStream",
        CompressedStream = "CompressedStream",
        Parquet = "Parquet",
    }
}

pub(crate) struct FormatKeys {
    file_type: &'static str,
    default_file_type: &'static str,
    codec: &'static str,
    write_format: &'static str,
    index: &'static str,
    serializer: &'static str,
    serializer_options: &'static str,
    /// Whether the sink can leave a file unreadable until it ends.
    allows_parquet: bool,
}

pub(crate) const HDFS_KEYS: &[Key] = join_keys![&FormatKeys::HDFS.declared(), parquet::Settings::KEYS];
pub(crate) const FILE_ROLL_KEYS: &[Key] = &FormatKeys::FILE_ROLL.declared();

impl FormatKeys {
    pub(crate) const HDFS: Self = Self {
        file_type: "hdfs.fileType",
        default_file_type: "SequenceFile",
        codec: "hdfs.codeC",
        write_format: "hdfs.writeFormat",
        index: "hdfs.lzopIndex",
        serializer: "serializer",
        serializer_options: "serializer.<key>",
        allows_parquet: true,
    };

    pub(crate) const FILE_ROLL: Self = Self {
        file_type: "sink.fileType",
        default_file_type: "DataStream",
        codec: "sink.codeC",
        write_format: "sink.writeFormat",
        index: "sink.lzopIndex",
        serializer: "sink.serializer",
        serializer_options: "sink.serializer.<key>",
        allows_parquet: false,
    };

    const fn declared(&self) -> [Key; 6] {
        const fn key<T: Value>(name: &'static str, default: Option<&'static str>, help: &'static str) -> Key {
            Key { name, value_type: T::TYPE, default, is_required: false, help }
        }
        let (value_type, codec_help) = match self.allows_parquet {
            true => (
                FileType::TYPE,
                "Compresses a `CompressedStream`, the blocks of a `SequenceFile`, or the columns of `Parquet` (unset: snappy). Hadoop's class names work too.",
            ),
            false => (
                FileType::TYPE.split_at(FileType::TYPE.len() - ", Parquet".len()).0,
                "Compresses a `CompressedStream`, or the blocks of a `SequenceFile`. Hadoop's class names work too.",
            ),
        };
        [
            Key {
                value_type,
                ..key::<FileType>(self.file_type, Some(self.default_file_type), "The [format](formats.md).")
            },
            key::<CodecName>(self.codec, None, codec_help),
            key::<WriteFormat>(
                self.write_format,
                Some("Writable"),
                "The class of a `SequenceFile`'s values.",
            ),
            key::<bool>(
                self.index,
                Some("false"),
                "Writes an `.index` beside each `lzop` file, by which Hadoop splits it. Not in Flume.",
            ),
            key::<String>(
                self.serializer,
                Some("text"),
                "How a stream has each event: one of the serializers below.",
            ),
            key::<String>(self.serializer_options, None, "The serializer's own keys."),
        ]
    }

    /// Reads the format of a sink that writes to this store.
    pub(crate) fn read(
        &self,
        section: &mut Section<'_>,
        root: &Root,
        store: &Arc<dyn Store>,
        environment: &Environment,
    ) -> Option<Format> {
        let (file_type, codec) = (section.get(self.file_type), section.get::<CodecName>(self.codec));
        let has_index = section.get(self.index)?.unwrap_or(false);
        let file_type =
            file_type?.unwrap_or_else(|| FileType::parse(self.default_file_type).expect("it is one"));
        let name = codec?;
        let codec = name.as_ref().and_then(|name| name.0);
        if has_index && codec != Some(Codec::Lzop) {
            section.refuse::<()>(self.index, format_args!("needs {} = lzop", self.codec));
        }
        if file_type == FileType::Parquet {
            return self.read_parquet(section, name, environment);
        }
        if let Some(key) = section.keys_under("hdfs.parquet.").first().filter(|_| self.allows_parquet) {
            section.refuse::<()>(key, format_args!("needs {} = Parquet", self.file_type));
            section.ignore("hdfs.parquet.*");
        }
        if file_type == FileType::SequenceFile {
            if section.is_set(self.serializer) {
                section.warn(
                    self.serializer,
                    format_args!("has no effect on a SequenceFile; set {} to DataStream", self.file_type),
                );
            }
            let values = section.get(self.write_format)?.unwrap_or(WriteFormat::Writable);
            return section.check(self.codec, Format::sequence(values, codec));
        }

        if section.is_set(self.write_format) {
            section.note(self.write_format, "has no effect: it concerns only sequence files");
        }
        match (file_type, codec) {
            (FileType::CompressedStream, None) => {
                section.refuse(self.codec, "must name a codec for a CompressedStream, such as gzip")
            }
            (FileType::DataStream, Some(_)) => section.refuse(
                self.codec,
                format_args!(
                    "a DataStream is not compressed; set {} to CompressedStream, or remove this key",
                    self.file_type
                ),
            ),
            _ => Some(()),
        };
        let kind = SERIALIZERS.find(section, self.serializer, Some("text"))?;
        let serializer = section.within(&format!("{}.", self.serializer), |section| {
            let mut serializer = kind.configure(section, environment)?;
            if let Some(datum) = (&mut *serializer as &mut dyn Any).downcast_mut::<AvroDatum>() {
                section.check("schemaURL", datum.borrow_store(root, store))?;
            }
            Some(serializer)
        })?;
        Some(Format { serializer: serializer.into(), codec, has_index })
    }

    fn read_parquet(
        &self,
        section: &mut Section<'_>,
        codec: Option<CodecName>,
        environment: &Environment,
    ) -> Option<Format> {
        if !self.allows_parquet {
            let advice = "a Parquet file cannot be read while it grows; use an hdfs sink with a file:// path";
            return section.refuse(self.file_type, advice);
        }
        for key in [self.serializer, self.write_format] {
            if section.is_set(key) {
                section.warn(key, "has no effect on Parquet");
                section.ignore(key);
            }
        }
        let codec = section.check(self.codec, PageCodec::named(codec));
        Parquet::read(section, codec, environment).map(Format::from)
    }
}

impl From<Parquet> for Format {
    fn from(parquet: Parquet) -> Self {
        Self { serializer: Arc::new(parquet), codec: None, has_index: false }
    }
}

impl Format {
    /// Parquet as a command line describes it. Without a `delimiter`, a `schema` is for JSON.
    pub fn parquet(
        schema: Option<&str>,
        delimiter: Option<&str>,
        codec: Option<&str>,
        environment: &Environment,
    ) -> Result<Self, String> {
        let codec = PageCodec::named(codec.map(CodecName::parse).transpose()?)?;
        Parquet::named(schema, delimiter, codec, environment).map(Self::from)
    }

    /// The format that a command line names: a serializer with its defaults, `parquet`, `sequence` or `sequence-text`.
    pub fn named(
        name: &str,
        codec: Option<&str>,
        has_index: bool,
        environment: &Environment,
    ) -> Result<Self, String> {
        let (codec_name, codec) = (codec, codec.map(CodecName::parse).transpose()?.and_then(|name| name.0));
        if has_index && codec != Some(Codec::Lzop) {
            return Err("only lzop files have an index".into());
        }
        match &*name.to_ascii_lowercase() {
            "parquet" => Self::parquet(None, None, codec_name, environment),
            "sequence" => Self::sequence(WriteFormat::Writable, codec),
            "sequence-text" => Self::sequence(WriteFormat::Text, codec),
            _ => Ok(Self { serializer: default_serializer(name, environment)?.into(), codec, has_index }),
        }
    }

    fn sequence(values: WriteFormat, codec: Option<Codec>) -> Result<Self, String> {
        if codec == Some(Codec::Lzop) {
            return Err("lzop is a kind of file, which cannot be inside a SequenceFile; use lzo".into());
        }
        Ok(Self { serializer: Arc::new(SequenceFile { values, codec }), codec: None, has_index: false })
    }
}

fn default_serializer(name: &str, environment: &Environment) -> Result<Box<dyn Serializer>, String> {
    let Some(kind) = SERIALIZERS.get(name) else {
        let names: Vec<_> = SERIALIZERS.kinds().iter().map(|kind| kind.names[0]).collect();
        return Err(format!("{name:?} is not one of {}, parquet, sequence, sequence-text", names.join(", ")));
    };
    let (no_keys, nowhere) = (BTreeMap::new(), Place { file: Path::new("").into(), line: 0 });
    kind.configure(&mut Section::new(String::new(), &no_keys, nowhere, &mut Vec::new()), environment)
        .ok_or_else(|| format!("{name} needs keys of its own; configure a sink with it, and name that"))
}
