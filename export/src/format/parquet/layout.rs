//! A schema, worked out: Parquet's tree of types, and beside it the tree that events are read by.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use parquet::basic::{LogicalType, Repetition};
use parquet::schema::types::{self, SchemaDescPtr, SchemaDescriptor, TypePtr};

use super::Options;
use super::leaf::Leaf;
use super::schema::{Column, Schema, Source, Type};
use super::times::TimeFormat;

pub(super) struct Layout {
    pub descriptor: SchemaDescPtr,
    pub options: Options,
    /// The columns that are fields of the body. Delimited ones are in the order of their positions.
    pub fields: Fields,
    pub positions: Vec<usize>,
    pub others: Vec<(Source, Node)>,
}

/// A column, or a part of one.
pub(super) struct Node {
    /// For messages.
    pub path: String,
    pub leaves: Range<u16>,
    /// Its definition level when it is not null.
    pub definition: u8,
    pub is_required: bool,
    pub content: Content,
}

pub(super) enum Content {
    Leaf(Leaf),
    /// `repetition` is the level of each item but the first.
    List {
        element: Box<Node>,
        repetition: u8,
    },
    Map {
        key: Box<Node>,
        value: Box<Node>,
        repetition: u8,
    },
    Struct(Fields),
}

/// Nodes by their names in a body.
pub(super) struct Fields {
    pub named: Vec<(String, Node)>,
    /// Their indexes, in the order of their names in lower case.
    sorted: Vec<usize>,
}

impl Fields {
    fn new(named: Vec<(String, Node)>) -> Self {
        Self {
            sorted: (0..named.len()).sorted_by_key(|index| named[*index].0.to_ascii_lowercase()).collect(),
            named,
        }
    }

    /// The index of `name` in any letter case. Fields mostly come in order, so `likely` is tried first.
    pub(super) fn find(&self, name: &[u8], likely: usize) -> Option<usize> {
        if self.named.get(likely).is_some_and(|(known, _)| known.as_bytes() == name) {
            return Some(likely);
        }
        let compare = |index: &usize| {
            let known = self.named[*index].0.bytes().map(|byte| byte.to_ascii_lowercase());
            known.cmp(name.iter().map(u8::to_ascii_lowercase))
        };
        self.sorted.binary_search_by(compare).ok().map(|rank| self.sorted[rank])
    }
}

impl Layout {
    pub(super) fn new(schema: &Schema, options: Options) -> Result<Self, String> {
        let (mut types, mut fields, mut others) = (Vec::new(), Vec::new(), Vec::new());
        let (mut leaves, mut next_position) = (0, 0);
        for column in schema.columns() {
            let mut builder = Builder { column, options: &options, leaves: &mut leaves };
            let place = Place { path: column.name.clone(), definition: 1, repetition: 0 };
            let (node, kind) = builder.node(&column.name, &column.kind, place, Repetition::OPTIONAL);
            let node = Node { is_required: column.is_required, ..node };
            types.push(kind);
            let (name, position) = match (&column.source, options.delimiter.is_some()) {
                (Source::Own, _) => (&column.name, next_position),
                (Source::Key(key), false) => (key, next_position),
                (Source::Position(position), true) => (&column.name, *position),
                (Source::Key(_), true) => {
                    return Err(format!("column {}: delimited fields go by number", node.path));
                }
                (Source::Position(_), false) => {
                    return Err(format!(
                        "column {}: a field has a number only if a delimiter is set",
                        node.path
                    ));
                }
                (other, _) => {
                    others.push((other.clone(), node));
                    continue;
                }
            };
            let rival = fields.iter().find(|(taken_position, (taken, _)): &&(usize, (String, Node))| {
                *taken_position == position || taken.eq_ignore_ascii_case(name)
            });
            if let Some((_, (_, rival))) = rival {
                return Err(format!("the columns {} and {} take the same field", rival.path, node.path));
            }
            fields.push((position, (name.clone(), node)));
            next_position = position + 1;
        }
        fields.sort_by_key(|(position, _)| *position);
        let (positions, named) = fields.into_iter().unzip();
        let root =
            types::Type::group_type_builder("schema").with_fields(types).build().expect("any group is valid");
        let descriptor = Arc::new(SchemaDescriptor::new(Arc::new(root)));
        Ok(Self { descriptor, options, fields: Fields::new(named), positions, others })
    }
}

struct Builder<'a> {
    column: &'a Column,
    options: &'a Options,
    /// How many have been numbered.
    leaves: &'a mut u16,
}

/// Where a node is in its column.
struct Place {
    path: String,
    definition: u8,
    repetition: u8,
}

impl Builder<'_> {
    /// Lists and maps have the three levels and the names of Parquet's specification.
    fn node(&mut self, name: &str, kind: &Type, place: Place, presence: Repetition) -> (Node, TypePtr) {
        let (first_leaf, Place { path, definition, repetition }) = (*self.leaves, place);
        let item = |levels| Place {
            path: path.clone(),
            definition: definition + levels,
            repetition: repetition + 1,
        };
        let repeated = |name, fields| vec![group(name, Repetition::REPEATED, None, fields)];
        let (content, stored) = match kind {
            Type::Scalar(scalar) => {
                *self.leaves += 1;
                let is_time = self.column.source == Source::Time;
                let leaf = Leaf {
                    scalar: *scalar,
                    time_format: if is_time { TimeFormat::MILLIS } else { self.column.time_format.clone() },
                    timestamp_type: self.options.timestamp_type,
                    zone: self.options.zone.clone(),
                };
                let stored = leaf
                    .describe(name)
                    .with_repetition(presence)
                    .build()
                    .expect("each scalar has a valid type");
                (Content::Leaf(leaf), Arc::new(stored))
            }
            Type::Array(element) => {
                let (element, stored) = self.node("element", element, item(2), Repetition::OPTIONAL);
                let stored = group(name, presence, Some(LogicalType::List), repeated("list", vec![stored]));
                (Content::List { element: element.into(), repetition: repetition + 1 }, stored)
            }
            Type::Map(key, value) => {
                let (key, stored_key) = self.node("key", &Type::Scalar(*key), item(1), Repetition::REQUIRED);
                let (value, stored_value) = self.node("value", value, item(2), Repetition::OPTIONAL);
                let pairs = repeated("key_value", vec![stored_key, stored_value]);
                let content =
                    Content::Map { key: key.into(), value: value.into(), repetition: repetition + 1 };
                (content, group(name, presence, Some(LogicalType::Map), pairs))
            }
            Type::Struct(fields) => {
                let field = |(name, kind): &(String, Type)| {
                    let place =
                        Place { path: format!("{path}.{name}"), definition: definition + 1, repetition };
                    let (node, stored) = self.node(name, kind, place, Repetition::OPTIONAL);
                    ((name.clone(), node), stored)
                };
                let (named, stored) = fields.iter().map(field).unzip();
                (Content::Struct(Fields::new(named)), group(name, presence, None, stored))
            }
        };
        let is_required = presence == Repetition::REQUIRED;
        (Node { path, leaves: first_leaf..*self.leaves, definition, is_required, content }, stored)
    }
}

fn group(name: &str, presence: Repetition, logical: Option<LogicalType>, fields: Vec<TypePtr>) -> TypePtr {
    let builder = types::Type::group_type_builder(name).with_repetition(presence).with_logical_type(logical);
    Arc::new(builder.with_fields(fields).build().expect("any group is valid"))
}
