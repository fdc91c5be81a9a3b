//! A table's columns, in Hive's types, and where each takes its values from.

use std::collections::BTreeSet;

use super::times::TimeFormat;

/// Each costs an open file some memory, however few its rows.
const MAX_LEAVES: usize = 1000;
pub(super) const MAX_NESTING: usize = 16;
pub(super) const MAX_PRECISION: usize = 38;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Type {
    Scalar(Scalar),
    Array(Box<Type>),
    Map(Scalar, Box<Type>),
    Struct(Vec<(String, Type)>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scalar {
    Boolean,
    Integer { bits: u8 },
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Text { max_chars: Option<usize> },
    Binary,
    Date,
    Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Source {
    /// The JSON field of the column's name, or the delimited one after that of the column before.
    Own,
    /// A JSON field.
    Key(String),
    /// A delimited field, from 0.
    Position(usize),
    Header(String),
    Headers,
    Offset,
    Time,
    Body,
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub name: String,
    pub kind: Type,
    pub source: Source,
    /// Whether an event with no value for it is refused.
    pub is_required: bool,
    /// How the dates and times in it are spelt.
    pub time_format: TimeFormat,
}

/// Columns that make sense together.
#[derive(Debug, Clone)]
pub(crate) struct Schema(Vec<Column>);

impl Scalar {
    pub(super) const BIGINT: Self = Self::Integer { bits: 64 };
    pub(super) const STRING: Self = Self::Text { max_chars: None };
}

impl Type {
    /// The scalars at the ends of its branches.
    fn leaves(&self) -> Vec<Scalar> {
        match self {
            Self::Scalar(scalar) => vec![*scalar],
            Self::Array(element) => element.leaves(),
            Self::Map(key, value) => [vec![*key], value.leaves()].concat(),
            Self::Struct(fields) => fields.iter().flat_map(|(_, kind)| kind.leaves()).collect(),
        }
    }

    fn check(&self) -> Result<(), String> {
        match self {
            Self::Scalar(_) => Ok(()),
            Self::Array(inner) | Self::Map(_, inner) => inner.check(),
            Self::Struct(fields) => {
                check_names(fields.iter().map(|(name, _)| name))?;
                fields.iter().try_for_each(|(_, kind)| kind.check())
            }
        }
    }
}

impl Source {
    pub(super) fn is_field(&self) -> bool {
        matches!(self, Self::Own | Self::Key(_) | Self::Position(_))
    }
}

impl Column {
    /// One that takes its own field of the body, and may be null.
    pub(crate) fn new(name: String, kind: Type) -> Self {
        Self { name, kind, source: Source::Own, is_required: false, time_format: TimeFormat::Iso }
    }

    fn check(&self) -> Result<(), String> {
        self.kind.check()?;
        let is = |scalar| self.kind == Type::Scalar(scalar);
        let has_times =
            self.kind.leaves().iter().any(|leaf| matches!(leaf, Scalar::Date | Scalar::Timestamp));
        let has_format = !matches!(self.time_format, TimeFormat::Iso);
        let fault = match self.source {
            Source::Offset if !is(Scalar::BIGINT) => "the offset is a bigint",
            Source::Time if !is(Scalar::Timestamp) && !is(Scalar::BIGINT) => {
                "the time is a timestamp or a bigint"
            }
            Source::Time if has_format => "the time has no format",
            Source::Headers
                if self.kind != Type::Map(Scalar::STRING, Type::Scalar(Scalar::STRING).into()) =>
            {
                "the headers are a map<string,string>"
            }
            _ if has_format && !has_times => "only dates and timestamps have a format",
            _ => return Ok(()),
        };
        Err(fault.into())
    }
}

impl Schema {
    pub(crate) fn new(columns: Vec<Column>) -> Result<Self, String> {
        check_names(columns.iter().map(|column| &column.name))?;
        for column in &columns {
            column.check().map_err(|fault| format!("column {}: {fault}", column.name))?;
        }
        match columns.iter().map(|column| column.kind.leaves().len()).sum() {
            0..=MAX_LEAVES => Ok(Self(columns)),
            _ => Err(format!("has more than {MAX_LEAVES} columns, counting nested ones")),
        }
    }

    pub(super) fn columns(&self) -> &[Column] {
        &self.0
    }

    /// Whether it keeps anything of a body.
    pub(super) fn has_body(&self) -> bool {
        self.0.iter().any(|column| column.source.is_field() || column.source == Source::Body)
    }
}

/// Readers ignore letter case.
fn check_names<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> Result<(), String> {
    if names.len() == 0 {
        return Err("has no columns".into());
    }
    let mut seen = BTreeSet::new();
    names
        .find(|name| !seen.insert(name.to_lowercase()))
        .map_or(Ok(()), |name| Err(format!("{name} is there twice")))
}
