//! Finds where an Avro datum ends, so that it can be passed on as the bytes that it is.

use std::collections::HashMap;

use serde_json::Value;

/// Only a schema that refers to itself lets data nest deeper than its own text does.
const MAX_DEPTH: usize = 500;

/// What a type takes in the binary encoding. Others are named by their index.
enum Shape {
    Bytes(usize),
    Varint,
    Prefixed,
    Record(Vec<usize>),
    Union(Vec<usize>),
    Array(usize),
    Map(usize),
}

/// The types of one schema. The first is its own.
#[derive(Default)]
pub(super) struct Shapes {
    all: Vec<Shape>,
    named: HashMap<String, usize>,
}

impl Shapes {
    /// From a schema's canonical form, which has only full names.
    pub(super) fn of(canonical: &str) -> Option<Self> {
        let mut shapes = Self::default();
        shapes.add(&serde_json::from_str(canonical).ok()?).map(|_| shapes)
    }

    fn add(&mut self, schema: &Value) -> Option<usize> {
        let kind = schema.get("type").unwrap_or(schema);
        if let Some(index) = kind.as_str().and_then(|name| self.named.get(name)) {
            return Some(*index);
        }
        let index = self.all.len();
        // Until it is known, it is not taken for empty.
        self.all.push(Shape::Varint);
        self.named.extend(schema["name"].as_str().map(|name| (name.to_owned(), index)));
        self.all[index] = match kind {
            Value::Array(branches) => {
                Shape::Union(branches.iter().map(|branch| self.add(branch)).collect::<Option<_>>()?)
            }
            _ => match kind.as_str()? {
                "null" => Shape::Bytes(0),
                "boolean" => Shape::Bytes(1),
                "float" => Shape::Bytes(4),
                "double" => Shape::Bytes(8),
                "fixed" => Shape::Bytes(schema["size"].as_u64()? as usize),
                "int" | "long" | "enum" => Shape::Varint,
                "string" | "bytes" => Shape::Prefixed,
                "array" => Shape::Array(self.add(&schema["items"])?),
                "map" => Shape::Map(self.add(&schema["values"])?),
                "record" => {
                    let fields = schema["fields"].as_array()?.iter().map(|field| self.add(&field["type"]));
                    let mut fields = fields.collect::<Option<Vec<_>>>()?;
                    // What takes no bytes must take no time either, or a small file could take for ever.
                    fields.retain(|field| !self.is_empty(*field));
                    if fields.is_empty() { Shape::Bytes(0) } else { Shape::Record(fields) }
                }
                _ => return None,
            },
        };
        Some(index)
    }

    fn is_empty(&self, index: usize) -> bool {
        matches!(self.all[index], Shape::Bytes(0))
    }

    /// Takes a datum from the front of `input`. `None` if there is none.
    pub(super) fn take<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let all = *input;
        self.skip(0, input, 0).map(|()| &all[..all.len() - input.len()])
    }

    fn skip(&self, index: usize, input: &mut &[u8], depth: usize) -> Option<()> {
        let skip = |index: usize, input: &mut &[u8]| {
            (depth < MAX_DEPTH).then(|| self.skip(index, input, depth + 1))?
        };
        match &self.all[index] {
            Shape::Bytes(len) => input.split_off(..*len).map(drop),
            Shape::Varint => take_long(input).map(drop),
            Shape::Prefixed => take_bytes(input).map(drop),
            Shape::Record(fields) => fields.iter().try_for_each(|field| skip(*field, input)),
            Shape::Union(branches) => skip(*branches.get(usize::try_from(take_long(input)?).ok()?)?, input),
            Shape::Array(item) if self.is_empty(*item) => take_blocks(input, |_, _| Some(())),
            Shape::Array(item) => {
                take_blocks(input, |count, input| (0..count).try_for_each(|_| skip(*item, input)))
            }
            Shape::Map(value) => take_blocks(input, |count, input| {
                (0..count).try_for_each(|_| take_bytes(input).and_then(|_| skip(*value, input)))
            }),
        }
    }
}

pub(in super::super) fn take_long(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        zigzag |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(take_long(input)?).ok()?;
    input.split_off(..len)
}

/// The blocks of an array or map. `take_items` is told how many each has.
pub(super) fn take_blocks<'a>(
    input: &mut &'a [u8],
    mut take_items: impl FnMut(u64, &mut &'a [u8]) -> Option<()>,
) -> Option<()> {
    loop {
        let count = take_long(input)?;
        if count == 0 {
            return Some(());
        }
        if count < 0 {
            let _bytes = take_long(input)?;
        }
        take_items(count.unsigned_abs(), input)?;
    }
}
