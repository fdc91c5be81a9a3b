//! The script's `json` library.

use std::cell::Cell;
use std::fmt;

use mlua::{Error, IntoLua, Lua, LuaString, Result, Table, Value};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::budget::{self, Clock, Limits};
use crate::interceptors::json::MAX_DEPTH;

const VALUES_PER_CHECK: usize = 256;

pub(super) fn library(lua: &Lua, clock: &Clock, limits: Limits) -> Result<Table> {
    // The metatable of decoded empty arrays, which would otherwise come back as objects.
    let array_mark = lua.create_table()?;
    let (own_clock, own_mark) = (clock.clone(), array_mark.clone());
    let decode = lua.create_function(move |lua, text: LuaString| {
        let decoder =
            Decoder { lua, clock: &own_clock, array_mark: &own_mark, values: 0.into(), failure: None.into() };
        decoder.decode(&text.as_bytes())
    })?;
    let clock = clock.clone();
    let encode = lua.create_function(move |lua, value: Value| {
        // It is copied into the interpreter, and for a moment is held twice.
        let mut encoder =
            Encoder { clock: &clock, out: Vec::new(), room: limits.memory_bytes / 2, values: 0 };
        encoder.value(&value, 0)?;
        lua.create_string(encoder.out)
    })?;
    lua.create_table_from([
        ("decode", Value::Function(decode)),
        ("encode", Value::Function(encode)),
        ("null", Value::NULL),
    ])
}

struct Decoder<'a> {
    lua: &'a Lua,
    clock: &'a Clock,
    array_mark: &'a Table,
    values: Cell<usize>,
    /// A limit that was reached, which must not pass for bad JSON.
    failure: Cell<Option<Error>>,
}

impl Decoder<'_> {
    /// The value, or nil and why not.
    fn decode(&self, text: &[u8]) -> Result<mlua::MultiValue> {
        let mut parser = serde_json::Deserializer::from_slice(text);
        match (
            self.deserialize(&mut parser).and_then(|value| parser.end().map(|()| value)),
            self.failure.take(),
        ) {
            (_, Some(failure)) => Err(failure),
            (Ok(value), None) => self.lua.pack_multi(value),
            (Err(error), None) => self.lua.pack_multi((Value::Nil, error.to_string())),
        }
    }

    fn pass<T, E: de::Error>(&self, result: Result<T>) -> std::result::Result<T, E> {
        result.map_err(|failure| {
            self.failure.set(Some(failure));
            E::custom("a limit was reached")
        })
    }

    fn make<E: de::Error>(&self, value: impl IntoLua) -> Decoded<E> {
        self.pass(value.into_lua(self.lua))
    }
}

type Decoded<E> = std::result::Result<Value, E>;

impl<'de> DeserializeSeed<'de> for &Decoder<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Decoded<D::Error> {
        self.values.update(|values| values + 1);
        if self.values.get().is_multiple_of(VALUES_PER_CHECK) {
            self.pass(self.clock.check())?;
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &Decoder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Decoded<E> {
        Ok(Value::NULL)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Decoded<E> {
        self.make(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Decoded<E> {
        self.make(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Decoded<E> {
        self.make(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Decoded<E> {
        self.make(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Decoded<E> {
        self.make(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Decoded<A::Error> {
        let table = self.pass(self.lua.create_table())?;
        while let Some(element) = elements.next_element_seed(self)? {
            self.pass(table.raw_push(element))?;
        }
        if table.raw_len() == 0 {
            self.pass(table.set_metatable(Some(self.array_mark.clone())))?;
        }
        Ok(Value::Table(table))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Decoded<A::Error> {
        let table = self.pass(self.lua.create_table())?;
        while let Some((key, value)) = members.next_entry_seed(self, self)? {
            self.pass(table.raw_set(key, value))?;
        }
        Ok(Value::Table(table))
    }
}

struct Encoder<'a> {
    clock: &'a Clock,
    out: Vec<u8>,
    /// For the output and the copies of keys. A few tables that hold each other twice can fill any.
    room: usize,
    values: usize,
}

impl Encoder<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.values += 1;
        if self.out.len() + bytes > self.room {
            return Err(budget::out_of_memory());
        }
        if self.values.is_multiple_of(VALUES_PER_CHECK) { self.clock.check() } else { Ok(()) }
    }

    fn write(&mut self, value: impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.out, &value).map_err(Error::external)
    }

    fn string(&mut self, bytes: &[u8]) -> Result<()> {
        // A control character takes six bytes.
        self.spend(bytes.len() + 5 * bytes.iter().filter(|byte| **byte < b' ').count())?;
        self.write(str::from_utf8(bytes).map_err(|_| Error::runtime("json.encode: a string is not UTF-8"))?)
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.spend(0)?;
        match value {
            Value::Nil | Value::LightUserData(_) => self.write(()),
            Value::Boolean(value) => self.write(value),
            Value::Integer(value) => self.write(value),
            Value::Number(value) => self.write(value),
            Value::String(value) => self.string(&value.as_bytes()),
            Value::Table(_) if depth == MAX_DEPTH => {
                Err(Error::runtime(format_args!("json.encode: tables are nested more than {MAX_DEPTH} deep")))
            }
            Value::Table(table) => self.table(table, depth + 1),
            other => Err(Error::runtime(format_args!("json.encode: a {} is not JSON", other.type_name()))),
        }
    }

    /// An array if its keys are 1 to n. An object's are sorted, since Lua's order changes from run to run.
    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        let (len, room, mut elements, mut keys) = (table.raw_len(), self.room, 0, Vec::new());
        table.for_each(|key: Value, _: Value| {
            let key = match key {
                Value::Integer(index) if (1..=len as i64).contains(&index) => {
                    elements += 1;
                    return self.spend(0);
                }
                Value::String(key) => key.as_bytes(),
                _ => return Err(not_json()),
            };
            let bytes = key.len() + size_of::<Vec<u8>>();
            self.spend(bytes)?;
            self.room -= bytes;
            keys.push(key.to_vec());
            Ok(())
        })?;
        if elements < len || (len > 0 && !keys.is_empty()) {
            return Err(not_json());
        }
        keys.sort_unstable();
        let is_array = keys.is_empty() && (len > 0 || table.has_metatable());
        self.out.push(if is_array { b'[' } else { b'{' });
        for index in 0..len + keys.len() {
            self.out.extend((index > 0).then_some(b','));
            let value = match keys.get(index) {
                Some(key) => {
                    self.string(key)?;
                    self.out.push(b':');
                    table.raw_get(LuaString::wrap(key))?
                }
                None => table.raw_get(index + 1)?,
            };
            self.value(&value, depth)?;
        }
        self.out.push(if is_array { b']' } else { b'}' });
        self.room = room;
        Ok(())
    }
}

fn not_json() -> Error {
    Error::runtime("json.encode: a table's keys must be all strings, or 1 to n")
}
