//! Reads a line of delimited fields into cells. Quotes are those of RFC 4180, and `\N` is Hive's null.

use std::borrow::Cow;

use flumen_component::Value;
use memchr::{memchr, memmem};

use super::rows::{Misfit, Rows};
use super::{ExtraFields, Fault};

#[derive(Debug, Clone)]
pub(crate) struct Delimiter(String);

impl Value for Delimiter {
    const TYPE: &'static str = "text";

    /// A blank cannot be the value of a key, so it has a name or, as in Flume's Hive sink, quotes.
    fn parse(text: &str) -> Result<Self, String> {
        let unquoted = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
        let delimiter = match &*unquoted.unwrap_or(text).to_ascii_lowercase() {
            "tab" | r"\t" => "\t",
            "space" => " ",
            r"\001" | r"\u0001" => "\u{1}",
            _ => unquoted.unwrap_or(text),
        };
        if delimiter.is_empty() || delimiter.contains(|c: char| c.is_alphanumeric() || c == '"') {
            return Err(format!(
                r"{text:?} cannot separate fields; write a sign such as , or |, tab, space or \u0001"
            ));
        }
        Ok(Self(delimiter.to_owned()))
    }
}

/// The fields of a line. `None` is a null.
#[derive(Clone)]
struct Splitter<'a> {
    rest: Option<&'a [u8]>,
    delimiter: &'a [u8],
    has_quotes: bool,
}

impl<'a> Iterator for Splitter<'a> {
    type Item = Result<Option<Cow<'a, [u8]>>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.rest.take()?;
        // People type a blank after a comma.
        let blanks = line.iter().take_while(|byte| **byte == b' ' && !self.delimiter.contains(byte)).count();
        if let Some(quoted) = line[blanks..].strip_prefix(b"\"").filter(|_| self.has_quotes) {
            return Some(self.quoted(quoted).map(Some));
        }
        let end = if let [byte] = self.delimiter {
            memchr(*byte, line)
        } else {
            memmem::find(line, self.delimiter)
        };
        self.rest = end.map(|end| &line[end + self.delimiter.len()..]);
        Some(Ok(Some(&line[..end.unwrap_or(line.len())]).filter(|field| *field != br"\N").map(Cow::Borrowed)))
    }
}

impl<'a> Splitter<'a> {
    /// `rest` follows the opening quote.
    fn quoted(&mut self, mut rest: &'a [u8]) -> Result<Cow<'a, [u8]>, Fault> {
        let mut earlier = Vec::new();
        loop {
            let quote = memchr(b'"', rest).ok_or("has a quote that is not closed on its line")?;
            if rest.get(quote + 1) == Some(&b'"') {
                earlier.extend_from_slice(&rest[..=quote]);
                rest = &rest[quote + 2..];
                continue;
            }
            let (last, after) = (&rest[..quote], &rest[quote + 1..]);
            if !after.is_empty() {
                self.rest =
                    Some(after.strip_prefix(self.delimiter).ok_or("goes on after its closing quote")?);
            }
            return Ok(if earlier.is_empty() { last.into() } else { [&earlier, last].concat().into() });
        }
    }
}

impl Rows<'_> {
    pub(super) fn delimited(&mut self, line: &[u8], delimiter: &Delimiter) -> Result<(), Misfit> {
        let (layout, mut position) = (self.layout, 0);
        let columns = layout.positions.iter().zip(&layout.fields.named);
        let mut fields = Splitter {
            rest: Some(line),
            delimiter: delimiter.0.as_bytes(),
            has_quotes: layout.options.has_quotes,
        };
        let is_heading = columns.clone().all(|(position, (name, _))| {
            let field = fields.clone().nth(*position);
            matches!(field, Some(Ok(Some(field))) if field.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        });
        if is_heading {
            return Err(Misfit::Other("the body is a line of the columns' names".into()));
        }
        for (wanted, (_, node)) in columns {
            let too_few = || node.misfit(&format!("is missing: the body has no field {}", wanted + 1));
            match fields.nth(wanted - position).ok_or_else(too_few)?.map_err(|fault| node.misfit(fault))? {
                Some(text) => self.text(node, &text, 0)?,
                None => self.null(node, 0)?,
            }
            position = wanted + 1;
        }
        let is_empty = |field: Result<Option<Cow<'_, [u8]>>, _>| {
            field.is_ok_and(|field| field.is_none_or(|text| text.is_empty()))
        };
        if layout.options.extra_fields == ExtraFields::Refuse && !fields.all(is_empty) {
            let (_, last) = layout.fields.named.last().expect("only then is the body read");
            return Err(Misfit::Other(format!(
                "the body has more fields after that of column {}",
                last.path
            )));
        }
        Ok(())
    }
}
