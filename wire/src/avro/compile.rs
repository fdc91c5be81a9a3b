//! From a schema's JSON to its types and its canonical form, in one descent.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Sizeless, Type};

/// The form repeats a namespace with each name, so it can be far longer than the text.
const MAX_FORM_BYTES: usize = 8 << 20;

/// Java's parser allows `/* */` and `//`. Blanks in their place keep the positions in errors right.
pub(super) fn blank_comments(text: &str) -> Vec<u8> {
    let (mut bytes, mut at, mut is_quoted) = (text.as_bytes().to_vec(), 0, false);
    while at < bytes.len() {
        let comment_bytes = match &bytes[at..] {
            [b'"', ..] => {
                is_quoted = !is_quoted;
                0
            }
            [b'\\', ..] if is_quoted => {
                at += 1;
                0
            }
            [b'/', b'/', ..] if !is_quoted => text[at..].find(['\n', '\r']).unwrap_or(text.len() - at),
            [b'/', b'*', ..] if !is_quoted => match text[at + 2..].find("*/") {
                Some(inner) => inner + 4,
                None => break,
            },
            _ => 0,
        };
        bytes
            .iter_mut()
            .skip(at)
            .take(comment_bytes)
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b' ');
        at += comment_bytes.max(1);
    }
    bytes
}

/// The JSON parser's limit on nesting bounds the stack.
pub(super) fn compile(schema: &Value) -> Result<(Vec<Type>, String), String> {
    let mut compiler = Compiler::default();
    compiler.add(schema, "")?;
    Ok((compiler.types, compiler.form))
}

#[derive(Default)]
struct Compiler {
    types: Vec<Type>,
    named: BTreeMap<String, usize>,
    form: String,
}

impl Compiler {
    /// Returns the type's place, and the name that tells it from the other branches of a union.
    fn add(&mut self, schema: &Value, namespace: &str) -> Result<(usize, String), String> {
        if self.form.len() > MAX_FORM_BYTES {
            return Err(format!("its canonical form has over {MAX_FORM_BYTES} bytes"));
        }
        let place = self.types.len();
        // Until it is known, it is not taken for sizeless.
        self.types.push(Type::Long);
        if let Value::Array(branches) = schema {
            self.types[place] = self.union(branches, namespace)?;
            return Ok((place, String::new()));
        }
        let kind = schema.get("type").unwrap_or(schema).as_str().ok_or("a type is missing, or is no name")?;
        let mut name = kind.to_owned();
        self.types[place] = match (kind, primitive(kind)) {
            (_, Some(primitive)) => {
                self.form += &quoted(kind);
                primitive
            }
            ("array" | "map", _) if schema.is_object() => {
                let member = if kind == "map" { "values" } else { "items" };
                self.form += &format!(r#"{{"type":"{kind}","{member}":"#);
                let (inner, _) = self.add(&schema[member], namespace)?;
                self.form.push('}');
                if kind == "map" { Type::Map(inner) } else { Type::Array(inner) }
            }
            ("record" | "error" | "enum" | "fixed", _) if schema.is_object() => {
                let own = schema["name"].as_str().ok_or_else(|| format!("a {kind} has no name"))?;
                name = full_name(own, schema["namespace"].as_str().unwrap_or(namespace));
                if name.is_empty()
                    || primitive(&name).is_some()
                    || self.named.insert(name.clone(), place).is_some()
                {
                    return Err(format!("the name {name:?} is empty or taken"));
                }
                self.define(kind, &name, schema)?
            }
            _ => {
                self.types.pop();
                let mut names = [full_name(kind, namespace), kind.to_owned()].into_iter();
                let found = names.find_map(|name| Some((*self.named.get(&name)?, name)));
                let (place, name) = found.ok_or_else(|| format!("{kind} is not defined"))?;
                self.form += &quoted(&name);
                return Ok((place, name));
            }
        };
        Ok((place, name))
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<Type, String> {
        let (mut places, mut names) = (Vec::new(), BTreeSet::new());
        self.form.push('[');
        for branch in branches {
            self.form.extend(places.first().map(|_| ','));
            let (place, name) = self.add(branch, namespace)?;
            if branch.is_array() || !names.insert(name) {
                return Err("a union has another union, or one type twice".into());
            }
            places.push(place);
        }
        self.form.push(']');
        Ok(Type::Union(places))
    }

    fn define(&mut self, kind: &str, name: &str, schema: &Value) -> Result<Type, String> {
        let (kind, member) = match kind {
            "fixed" => (kind, "size"),
            "enum" => (kind, "symbols"),
            _ => ("record", "fields"),
        };
        let (value, invalid) = (&schema[member], || format!("{name} has no valid {member}"));
        self.form += &format!(r#"{{"name":{},"type":"{kind}","{member}":"#, quoted(name));
        let defined = match kind {
            "fixed" => {
                let size = value.as_u64().and_then(|size| i32::try_from(size).ok()).ok_or_else(invalid)?;
                self.form += &size.to_string();
                if size == 0 { nothing() } else { Type::Fixed(size as usize) }
            }
            "enum" => {
                let symbols = value
                    .as_array()
                    .filter(|symbols| are_distinct_names(symbols.iter()))
                    .ok_or_else(invalid)?;
                self.form += &value.to_string();
                Type::Enum(symbols.len())
            }
            _ => {
                let fields = value
                    .as_array()
                    .filter(|fields| are_distinct_names(fields.iter().map(|field| &field["name"])));
                self.record(
                    fields.ok_or_else(invalid)?,
                    name.rsplit_once('.').map_or("", |(namespace, _)| namespace),
                )?
            }
        };
        self.form.push('}');
        Ok(defined)
    }

    fn record(&mut self, fields: &[Value], namespace: &str) -> Result<Type, String> {
        let (mut sized, mut rest) = (Vec::new(), Sizeless::default());
        self.form.push('[');
        for (index, field) in fields.iter().enumerate() {
            self.form.extend((index > 0).then_some(','));
            self.form += &format!(r#"{{"name":{},"type":"#, field["name"]);
            let (place, _) = self.add(&field["type"], namespace)?;
            self.form.push('}');
            match self.types[place].sizeless() {
                Some(Sizeless { values, depth }) => {
                    rest =
                        Sizeless { values: rest.values.saturating_add(values), depth: rest.depth.max(depth) }
                }
                None => sized.push(place),
            }
        }
        self.form.push(']');
        Ok(Type::Record(sized, rest))
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "null" => nothing(),
        "boolean" => Type::Boolean,
        "int" => Type::Int,
        "long" => Type::Long,
        "float" => Type::Fixed(4),
        "double" => Type::Fixed(8),
        "bytes" | "string" => Type::Bytes,
        _ => return None,
    })
}

fn nothing() -> Type {
    Type::Record(Vec::new(), Sizeless::default())
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.strip_prefix('.').unwrap_or(name).to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

fn are_distinct_names<'a>(mut names: impl Iterator<Item = &'a Value>) -> bool {
    let mut seen = BTreeSet::new();
    names.all(|name| name.as_str().is_some_and(|name| seen.insert(name)))
}

fn quoted(name: &str) -> String {
    Value::from(name).to_string()
}
