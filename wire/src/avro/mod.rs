//! Avro's schemas and binary encoding, as far as it takes to pass data on as the bytes that they are.
//!
//! `apache-avro` refuses schemas that Java accepts, and hashes those with logical types differently. Its decoder
//! builds each value, and recurses and allocates as far as its input says. This only walks.

mod compile;
mod event;
mod put;
mod walk;

use serde_json::Value;

pub use event::{put_event, take_event};
pub use put::{put_bytes, put_map, put_size};
pub use walk::{take_blocks, take_bytes, take_long};

/// A schema, of which only the encoding matters: defaults, logical types and the spelling of names do not.
pub struct Schema {
    text: String,
    canonical_form: String,
    /// The first is the whole.
    types: Vec<Type>,
}

/// How a value is encoded. Its parts are places in [`Schema::types`].
enum Type {
    Fixed(usize),
    Boolean,
    Int,
    Long,
    Bytes,
    Enum(usize),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    /// The fields that take bytes, and the others. With none of the first, it stands for any type of no size.
    Record(Vec<usize>, Sizeless),
}

/// Values that take no bytes. They must take no time either, or a small input could take for ever.
#[derive(Clone, Copy, Default)]
struct Sizeless {
    values: u64,
    depth: u32,
}

impl Type {
    /// What a value of it comes to, itself included, if it takes no bytes.
    fn sizeless(&self) -> Option<Sizeless> {
        match self {
            Self::Record(fields, Sizeless { values, depth }) if fields.is_empty() => {
                Some(Sizeless { values: values.saturating_add(1), depth: depth + 1 })
            }
            _ => None,
        }
    }
}

impl Schema {
    /// Reads JSON, which may have comments. The error says why it is no schema.
    pub fn parse(text: &str) -> Result<Self, String> {
        let json: Value =
            serde_json::from_slice(&compile::blank_comments(text)).map_err(|error| error.to_string())?;
        let (types, canonical_form) = compile::compile(&json)?;
        Ok(Self { text: json.to_string(), canonical_form, types })
    }

    /// As plain JSON, the same for texts that differ only in their layout and comments.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its Parsing Canonical Form.
    pub fn canonical_form(&self) -> &str {
        &self.canonical_form
    }

    /// The CRC-64-AVRO of that form, in hex with its low byte first.
    pub fn hash(&self) -> String {
        const EMPTY: u64 = 0xC15D_213A_A4D7_A795;
        let shift = |crc: u64, _| (crc >> 1) ^ (EMPTY * (crc & 1));
        let crc =
            self.canonical_form.bytes().fold(EMPTY, |crc, byte| (0..8).fold(crc ^ u64::from(byte), shift));
        format!("{:016x}", crc.swap_bytes())
    }

    /// Takes a datum from the front of `input`. `None` if there is none.
    pub fn take<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        input.split_off(..walk::datum_bytes(&self.types, input)?)
    }

    /// Whether `bytes` are one datum, and no more.
    pub fn describes(&self, bytes: &[u8]) -> bool {
        walk::datum_bytes(&self.types, bytes) == Some(bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EVERY_KIND: &str = r#"{"type":"record","name":"All","namespace":"a.b","fields":[
        {"name":"flag","type":"boolean"},
        {"name":"kind","type":{"type":"enum","name":"Kind","namespace":"c","symbols":["X","Y"]}},
        {"name":"price","type":{"type":"fixed","name":"Price","size":1,"logicalType":"decimal","precision":2}},
        {"name":"again","type":["null","c.Kind","Price","float","All"]},
        {"name":"days","type":{"type":"map","values":{"type":"array","items":{"type":"int","logicalType":"date"}}}}
    ]}"#;

    #[test]
    fn only_a_whole_datum_is_described() {
        let schema = Schema::parse(EVERY_KIND).unwrap();
        let nested = [1, 2, 9, 8, 0, 0, 9, 4, 9, 0, 2, 2, b'k', 3, 4, 2, 4, 0, 0];
        assert!(schema.describes(&nested));
        assert!((0..nested.len()).all(|end| !schema.describes(&nested[..end])));
        assert!(!schema.describes(&[&nested[..], &[0]].concat()));
        // A boolean, a symbol, a branch, a negative length and a block's size.
        for (at, wrong) in [(0, 2), (1, 4), (3, 10), (11, 1), (14, 6)] {
            let mut spoilt = nested;
            spoilt[at] = wrong;
            assert!(!schema.describes(&spoilt), "{at}");
        }
    }

    #[test]
    fn no_datum_exhausts_the_stack_or_takes_for_ever() {
        let list =
            Schema::parse(r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#)
                .unwrap();
        let of_length = |length| [vec![2; length], vec![0]].concat();
        assert!(list.describes(&of_length(200)) && !list.describes(&of_length(1_000_000)));
        let nulls = Schema::parse(r#"{"type":"array","items":"null"}"#).unwrap();
        assert!(nulls.describes(&[0x7e, 0]) && !nulls.describes(b"\xfe\xff\xff\xff\xff\xff\xff\x7f\0"));
    }

    #[test]
    fn values_of_no_size_take_no_time_and_are_limited_all_the_same() {
        let doubled = |levels| {
            (0..levels).fold(r#"{"type":"record","name":"R0","fields":[]}"#.to_owned(), |inner, level| {
                let fields = format!(r#"[{{"name":"a","type":{inner}}},{{"name":"b","type":"R{level}"}}]"#);
                format!(r#"{{"type":"record","name":"R{}","fields":{fields}}}"#, level + 1)
            })
        };
        assert!(Schema::parse(&doubled(10)).unwrap().describes(&[]));
        assert!(!Schema::parse(&doubled(40)).unwrap().describes(&[]));
    }

    #[test]
    fn what_java_accepts_is_a_schema() {
        let record =
            |more: &str, field: &str| format!(r#"{{"type":"record","name":"A",{more}"fields":[{field}]}}"#);
        let int = r#"{"name":"a","type":"int"}"#;
        for text in [
            format!("/* a \"licence */ {} // the end", record("// why\n", int)),
            record(r#""namespace":"my-co.events","#, int),
            record("", r#"{"name":"größe","type":"int"}"#),
            record("", r#"{"name":"u","type":{"type":"string","logicalType":"uuid"},"default":""}"#),
        ] {
            assert!(Schema::parse(&text).unwrap().describes(&[0]), "{text}");
        }
        let slashes = Schema::parse(&record(r#""doc":"\"http://a/*b*/\\",/**/"#, int)).unwrap();
        assert!(slashes.text().contains(r#""\"http://a/*b*/\\""#));
        assert_eq!(slashes.canonical_form(), format!(r#"{{"name":"A","type":"record","fields":[{int}]}}"#));
    }

    #[test]
    fn what_no_reader_could_open_is_no_schema() {
        for text in [
            r#""int" /*"#,
            r#""Unknown""#,
            r#"{"type":"record"}"#,
            r#"{"type":"array"}"#,
            r#"["int","int"]"#,
            r#"["int",["null"]]"#,
            r#"{"type":"fixed","name":"int","size":1}"#,
            r#"{"type":"fixed","name":"F","size":-1}"#,
            r#"{"type":"enum","name":"E","symbols":["A","A"]}"#,
            r#"{"type":"record","name":"A","fields":[{"name":"a","type":"int"},{"name":"a","type":"int"}]}"#,
            r#"{"type":"record","name":"A","fields":[{"name":"a","type":{"type":"fixed","name":"A","size":1}}]}"#,
        ] {
            assert!(Schema::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn the_library_decodes_whatever_is_described(bytes in prop::collection::vec(0..5u8, 0..400)) {
            let (schema, parsed) = (Schema::parse(EVERY_KIND).unwrap(), apache_avro::Schema::parse_str(EVERY_KIND).unwrap());
            let reader = apache_avro::reader::datum::GenericDatumReader::builder(&parsed).build().unwrap();
            let parts = (0..bytes.len()).flat_map(|start| (start..bytes.len().min(start + 20)).map(move |end| start..end));
            for mut part in parts.map(|part| &bytes[part]).filter(|part| schema.describes(part)) {
                prop_assert!(reader.read_value(&mut part).is_ok() && part.is_empty());
            }
        }
    }
}
