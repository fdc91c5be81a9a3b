//! The body that Flume's JSON handler takes: `[{"headers": {"name": "value"}, "body": "text"}]`.
//!
//! It is read in one pass and with no recursion, however deep the members that are ignored.

use std::borrow::Cow;
use std::fmt;

use flumen_wal::Batch;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::unicode::Unicode;
use crate::Headers;
use crate::gather::Gatherer;

/// Of one event. Looking one up takes a pass over all.
const MAX_HEADERS: usize = 1000;

/// The bodies stay in the charset of the request, as in Flume.
pub(super) fn events(request: &[u8], charset: Unicode) -> Result<Batch<'static>, String> {
    let text = charset.decode(request)?;
    let mut list = List { charset, events: Gatherer::with_room_for(text.len()), headers: Headers::default() };
    let mut json = serde_json::Deserializer::from_str(&text);
    json.deserialize_seq(&mut list).and_then(|()| json.end()).map_err(|error| error.to_string())?;
    Ok(list.events.finish())
}

struct List {
    charset: Unicode,
    events: Gatherer,
    /// Of the event that is being read.
    headers: Headers,
}

impl<'de> Visitor<'de> for &mut List {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an array of events, such as [{"headers":{"name":"value"},"body":"text"}]"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Item(self))?.is_some() {}
        Ok(())
    }
}

struct Item<'a>(&'a mut List);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Member {
    Headers,
    Body,
    #[serde(other)]
    Other,
}

impl<'de> DeserializeSeed<'de> for Item<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Item<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event, which is an object with headers and a body")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (List { charset, events, headers }, mut body) = (self.0, None);
        headers.clear();
        while let Some(member) = members.next_key()? {
            match member {
                Member::Headers => members.next_value_seed(HeadersInto(headers))?,
                Member::Body => body = text_of(members.next_value()?, "a body")?,
                Member::Other => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        events.push(&charset.encode(&body.unwrap_or_default()), headers.iter());
        Ok(())
    }
}

struct HeadersInto<'a>(&'a mut Headers);

impl<'de> DeserializeSeed<'de> for HeadersInto<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for HeadersInto<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("headers, which are an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry()? {
            if let Some((name, value)) = text_of(name, "a name")?.zip(text_of(value, "a header")?) {
                self.0.set(&name, &value);
            }
            if self.0.iter().len() > MAX_HEADERS {
                return Err(Error::custom(format_args!("an event has over {MAX_HEADERS} headers")));
            }
        }
        Ok(())
    }
}

/// A string, or a number or boolean as it was written.
fn text_of<'a, E: Error>(value: &'a RawValue, what: &str) -> Result<Option<Cow<'a, str>>, E> {
    let json = value.get();
    match json.as_bytes() {
        b"null" => Ok(None),
        [b'[' | b'{', ..] => {
            Err(E::custom(format_args!("{what} must be a string; JSON inside it needs quoting")))
        }
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Ok(Some(json[1..json.len() - 1].into())),
        [b'"', ..] => {
            let unescaped = serde_json::Deserializer::from_str(json).deserialize_bytes(Unescaped);
            unescaped.map(|text| Some(text.into())).map_err(E::custom)
        }
        _ => Ok(Some(json.into())),
    }
}

/// Asks for a string as bytes, since JavaScript writes half a character where it has cut a text.
struct Unescaped;

impl Visitor<'_> for Unescaped {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
