//! A schema's Parsing Canonical Form, and its hash.
//!
//! `apache-avro` has both, and gives other results than Java for a schema with a logical type.

use serde_json::Value;

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

/// `None` if it is no schema.
pub(super) fn form(schema: &Value, namespace: &str) -> Option<String> {
    let full_name = |name: &str, namespace: &str| match name.contains('.') || namespace.is_empty() {
        true => name.to_owned(),
        false => format!("{namespace}.{name}"),
    };
    let list = |items: &Value, item: &dyn Fn(&Value) -> Option<String>| {
        Some(format!("[{}]", items.as_array()?.iter().map(item).collect::<Option<Vec<_>>>()?.join(",")))
    };
    if schema.is_array() {
        return list(schema, &|branch| form(branch, namespace));
    }
    let kind = schema.get("type").unwrap_or(schema).as_str()?;
    let name = schema["name"]
        .as_str()
        .map(|name| full_name(name, schema["namespace"].as_str().unwrap_or(namespace)));
    let named = |kind: &str, member: &str, value: String| {
        Some(format!(r#"{{"name":{},"type":"{kind}","{member}":{value}}}"#, Value::from(name.as_deref()?)))
    };
    match kind {
        "array" => Some(format!(r#"{{"type":"array","items":{}}}"#, form(&schema["items"], namespace)?)),
        "map" => Some(format!(r#"{{"type":"map","values":{}}}"#, form(&schema["values"], namespace)?)),
        "enum" => named(kind, "symbols", schema["symbols"].to_string()),
        "fixed" => named(kind, "size", schema["size"].as_u64()?.to_string()),
        "record" | "error" => {
            let inner = name.as_ref()?.rsplit_once('.').map_or("", |(namespace, _)| namespace);
            let field = |field: &Value| {
                Some(format!(r#"{{"name":{},"type":{}}}"#, field["name"], form(&field["type"], inner)?))
            };
            named("record", "fields", list(&schema["fields"], &field)?)
        }
        _ if PRIMITIVES.contains(&kind) => Some(Value::from(kind).to_string()),
        _ => Some(Value::from(full_name(kind, namespace)).to_string()),
    }
}

/// CRC-64-AVRO, in hex with its low byte first.
pub(super) fn hash(form: &str) -> String {
    const EMPTY: u64 = 0xC15D_213A_A4D7_A795;
    let shift = |crc: u64, _| (crc >> 1) ^ (EMPTY * (crc & 1));
    let crc = form.bytes().fold(EMPTY, |crc, byte| (0..8).fold(crc ^ u64::from(byte), shift));
    format!("{:016x}", crc.swap_bytes())
}
