//! Checks that bytes are a datum of a schema. One that is not would spoil the rest of its block.
//!
//! The library's decoder builds each value, and recurses and allocates as far as its input says. This only walks.

use std::collections::BTreeMap;
use std::panic;
use std::sync::Arc;

use apache_avro::Schema as Parsed;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, UuidSchema};
use xxhash_rust::xxh3::xxh3_128;

use crate::format::Shape;

pub(super) const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// How deep values may nest, which bounds the stack.
const MAX_DEPTH: u32 = 500;

/// Values of no size cost time only, so a datum may have this many, and some for each of its bytes.
const FREE_VALUES: usize = 100_000;
const VALUES_PER_BYTE: usize = 16;

pub(super) struct Schema {
    pub text: Arc<str>,
    /// The same for texts that differ only in their layout.
    pub shape: Shape,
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
    Record(Vec<usize>),
}

impl Schema {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(format!("it has over {MAX_SCHEMA_BYTES} bytes"));
        }
        let json: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let (text, mut compiler) = (json.to_string(), Compiler::default());
        // A sender chooses the text, and a panic would stop the agent at that event for ever.
        let parsed = panic::catch_unwind(|| Parsed::parse_str(&text)).map_err(|_| "it cannot be parsed")?;
        compiler.add(&parsed.map_err(|error| error.to_string())?)?;
        Ok(Self { shape: xxh3_128(text.as_bytes()), text: text.into(), types: compiler.types })
    }

    /// Whether `bytes` are one datum, and no more.
    pub(super) fn describes(&self, bytes: &[u8]) -> bool {
        let mut walk =
            Walk { types: &self.types, rest: bytes, fuel: FREE_VALUES + VALUES_PER_BYTE * bytes.len() };
        walk.value(0, 0).is_some() && walk.rest.is_empty()
    }
}

#[derive(Default)]
struct Compiler {
    types: Vec<Type>,
    named: BTreeMap<String, usize>,
}

impl Compiler {
    fn add(&mut self, schema: &Parsed) -> Result<usize, String> {
        if let Parsed::Ref { name } = schema {
            return self
                .named
                .get(&name.fullname(None))
                .copied()
                .ok_or_else(|| format!("{name} is not defined"));
        }
        let place = self.types.len();
        self.types.push(Type::Fixed(0));
        self.named.extend(schema.name().map(|name| (name.fullname(None), place)));
        self.types[place] = match schema {
            Parsed::Null | Parsed::Ref { .. } => Type::Fixed(0),
            Parsed::Float => Type::Fixed(4),
            Parsed::Double => Type::Fixed(8),
            Parsed::Fixed(fixed)
            | Parsed::Duration(fixed)
            | Parsed::Uuid(UuidSchema::Fixed(fixed))
            | Parsed::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. }) => {
                Type::Fixed(fixed.size)
            }
            Parsed::Boolean => Type::Boolean,
            Parsed::Int | Parsed::Date | Parsed::TimeMillis => Type::Int,
            Parsed::Long
            | Parsed::TimeMicros
            | Parsed::TimestampMillis
            | Parsed::TimestampMicros
            | Parsed::TimestampNanos
            | Parsed::LocalTimestampMillis
            | Parsed::LocalTimestampMicros
            | Parsed::LocalTimestampNanos => Type::Long,
            Parsed::Bytes | Parsed::String | Parsed::BigDecimal | Parsed::Decimal(_) | Parsed::Uuid(_) => {
                Type::Bytes
            }
            Parsed::Enum(choice) => Type::Enum(choice.symbols.len()),
            Parsed::Array(array) => Type::Array(self.add(&array.items)?),
            Parsed::Map(map) => Type::Map(self.add(&map.types)?),
            Parsed::Union(union) => Type::Union(self.add_all(union.variants())?),
            Parsed::Record(record) => {
                Type::Record(self.add_all(record.fields.iter().map(|field| &field.schema))?)
            }
        };
        Ok(place)
    }

    fn add_all<'a>(&mut self, schemas: impl IntoIterator<Item = &'a Parsed>) -> Result<Vec<usize>, String> {
        schemas.into_iter().map(|schema| self.add(schema)).collect()
    }
}

/// Each step gives `None` where the bytes do not fit.
struct Walk<'a> {
    types: &'a [Type],
    rest: &'a [u8],
    fuel: usize,
}

impl Walk<'_> {
    fn value(&mut self, place: usize, depth: u32) -> Option<()> {
        self.fuel = self.fuel.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        match &self.types[place] {
            Type::Fixed(size) => self.rest.split_off(..*size).map(drop),
            Type::Boolean => self.rest.split_off_first().filter(|byte| **byte <= 1).map(drop),
            Type::Int => i32::try_from(self.long(5)?).ok().map(drop),
            Type::Long => self.long(10).map(drop),
            Type::Bytes => self.bytes(),
            Type::Enum(symbols) => self.size(5).filter(|index| index < symbols).map(drop),
            Type::Array(item) => self.items(|walk| walk.value(*item, depth + 1)),
            Type::Map(value) => self.items(|walk| walk.bytes().and_then(|()| walk.value(*value, depth + 1))),
            Type::Union(branches) => {
                let branch = branches.get(self.size(5)?)?;
                self.value(*branch, depth + 1)
            }
            Type::Record(fields) => fields.iter().try_for_each(|field| self.value(*field, depth + 1)),
        }
    }

    /// Java reads no more than 5 bytes for an `int`, and 10 for a `long`.
    fn long(&mut self, max_bytes: u32) -> Option<i64> {
        let mut zigzag = 0;
        for shift in (0..max_bytes).map(|index| 7 * index) {
            let byte = *self.rest.split_off_first().filter(|byte| shift < 63 || **byte <= 1)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    fn size(&mut self, max_bytes: u32) -> Option<usize> {
        self.long(max_bytes)?.try_into().ok()
    }

    fn bytes(&mut self) -> Option<()> {
        let size = self.size(10)?;
        self.rest.split_off(..size).map(drop)
    }

    /// Blocks of items, up to an empty one. After a negative count comes the block's size, by which readers skip it.
    fn items(&mut self, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = self.long(10)?;
            if count == 0 {
                return Some(());
            }
            let stated = if count < 0 { Some(self.size(10)?) } else { None };
            let before = self.rest.len();
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
            stated.is_none_or(|size| size == before - self.rest.len()).then_some(())?;
        }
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

    proptest! {
        #[test]
        fn the_library_decodes_whatever_is_described(bytes in prop::collection::vec(0..5u8, 0..400)) {
            let (schema, parsed) = (Schema::parse(EVERY_KIND).unwrap(), Parsed::parse_str(EVERY_KIND).unwrap());
            let reader = apache_avro::reader::datum::GenericDatumReader::builder(&parsed).build().unwrap();
            let parts = (0..bytes.len()).flat_map(|start| (start..bytes.len().min(start + 20)).map(move |end| start..end));
            for mut part in parts.map(|part| &bytes[part]).filter(|part| schema.describes(part)) {
                prop_assert!(reader.read_value(&mut part).is_ok() && part.is_empty());
            }
        }
    }
}
