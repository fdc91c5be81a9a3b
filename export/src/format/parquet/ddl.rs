//! Reads a schema as Hive's `CREATE TABLE` spells it, with two clauses of our own: `from` and `format`.

use flumen_component::{Value, nearest};

use super::schema::{Column, MAX_NESTING, MAX_PRECISION, Scalar, Schema, Source, Type};
use super::times::TimeFormat;

const TYPES: &str = "boolean, tinyint, smallint, int, bigint, float, double, decimal, string, varchar, char, binary, \
                     date, timestamp, array, map, struct";

impl Value for Schema {
    const TYPE: &'static str = "columns";

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let mut reader =
            Reader(text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).unwrap_or(text));
        let mut columns = Vec::new();
        while !reader.is_at_end() {
            let name = reader.name()?;
            let column = reader.column(&name).map_err(|fault| format!("column {name}: {fault}"))?;
            columns.push(column);
        }
        Self::new(columns)
    }
}

/// The text that is left.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    /// All that follows a column's name, with the comma.
    fn column(&mut self, name: &str) -> Result<Column, String> {
        let mut column = Column::new(name.to_owned(), self.kind(0)?);
        while !self.is_at_end() && !self.eat(",") {
            if self.eat("from") {
                column.source = self.source(name)?;
            } else if self.eat("format") {
                column.time_format = TimeFormat::parse(&self.text()?)?;
            } else if self.eat("not") {
                self.expect("null")?;
                column.is_required = true;
            } else if self.eat("comment") {
                self.text()?;
            } else {
                return self.fail("a comma, from, format, not null or comment");
            }
        }
        Ok(column)
    }

    fn source(&mut self, name: &str) -> Result<Source, String> {
        let plain = [
            ("offset", Source::Offset),
            ("time", Source::Time),
            ("headers", Source::Headers),
            ("body", Source::Body),
        ];
        if let Some((_, source)) = plain.into_iter().find(|(word, _)| self.eat(word)) {
            Ok(source)
        } else if self.eat("header") {
            Ok(Source::Header(if self.is_at_text() { self.text()? } else { name.to_owned() }))
        } else if !self.eat("field") {
            self.fail("field, header, headers, offset, time or body")
        } else if self.is_at_text() {
            self.text().map(Source::Key)
        } else {
            Ok(Source::Position(self.number(1, u16::MAX.into())? - 1))
        }
    }

    fn kind(&mut self, nesting: usize) -> Result<Type, String> {
        if nesting > MAX_NESTING {
            return Err(format!("is nested more than {MAX_NESTING} deep"));
        }
        let kind = if self.eat("array") {
            self.expect("<")?;
            Type::Array(self.kind(nesting + 1)?.into())
        } else if self.eat("map") {
            self.expect("<")?;
            let key = self.scalar()?;
            self.expect(",")?;
            Type::Map(key, self.kind(nesting + 1)?.into())
        } else if self.eat("struct") {
            self.expect("<")?;
            let mut fields = Vec::new();
            while fields.is_empty() || self.eat(",") {
                let name = self.name()?;
                self.eat(":");
                fields.push((name, self.kind(nesting + 1)?));
                if self.eat("comment") {
                    self.text()?;
                }
            }
            Type::Struct(fields)
        } else {
            return self.scalar().map(Type::Scalar);
        };
        self.expect(">").map(|()| kind)
    }

    fn scalar(&mut self) -> Result<Scalar, String> {
        Ok(match &*self.word().to_ascii_lowercase() {
            "boolean" => Scalar::Boolean,
            "tinyint" => Scalar::Integer { bits: 8 },
            "smallint" => Scalar::Integer { bits: 16 },
            "int" | "integer" => Scalar::Integer { bits: 32 },
            "bigint" => Scalar::BIGINT,
            "float" => Scalar::Float,
            "double" => {
                self.eat("precision");
                Scalar::Double
            }
            "decimal" | "numeric" if self.eat("(") => {
                let precision = self.number(1, MAX_PRECISION)?;
                let scale = if self.eat(",") { self.number(0, precision)? } else { 0 };
                self.expect(")")?;
                Scalar::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            "decimal" | "numeric" => Scalar::Decimal { precision: 10, scale: 0 },
            "varchar" | "char" if self.eat("(") => {
                let max_chars = Some(self.number(1, u16::MAX.into())?);
                self.expect(")")?;
                Scalar::Text { max_chars }
            }
            "string" | "varchar" => Scalar::STRING,
            "binary" => Scalar::Binary,
            "date" => Scalar::Date,
            "timestamp" => Scalar::Timestamp,
            "" => return self.fail("a type"),
            "char" => return self.fail("a length in parentheses"),
            "array" | "map" | "struct" => return Err("a map's keys cannot be nested".into()),
            other => {
                return Err(format!("{other:?} is not one of {TYPES}{}", nearest(other, TYPES.split(", "))));
            }
        })
    }

    fn name(&mut self) -> Result<String, String> {
        let name = if self.eat("`") { self.until('`')? } else { self.word().to_owned() };
        if name.is_empty() { self.fail("a name, or one in `backquotes`") } else { Ok(name) }
    }

    fn is_at_text(&self) -> bool {
        self.0.trim_start().starts_with(['\'', '"'])
    }

    fn text(&mut self) -> Result<String, String> {
        match () {
            () if self.eat("'") => self.until('\''),
            () if self.eat("\"") => self.until('"'),
            () => self.fail("text in quotes"),
        }
    }

    /// The text before the closing `quote`. Within it, the quote is doubled.
    fn until(&mut self, quote: char) -> Result<String, String> {
        let mut text = String::new();
        loop {
            let (part, rest) = self.0.split_once(quote).ok_or_else(|| format!("a {quote} is not closed"))?;
            text.push_str(part);
            self.0 = rest;
            let Some(rest) = rest.strip_prefix(quote) else { return Ok(text) };
            text.push(quote);
            self.0 = rest;
        }
    }

    fn number(&mut self, least: usize, most: usize) -> Result<usize, String> {
        let before = Self(self.0);
        let number = self.word().parse().ok().filter(|number| (least..=most).contains(number));
        number.map_or_else(|| before.fail(&format!("a number from {least} to {most}")), Ok)
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        self.0 = text.trim_start_matches(is_in_word);
        &text[..text.len() - self.0.len()]
    }

    /// Takes a sign, or a whole word in any letter case, if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        let next = self.0.trim_start().split_at_checked(token.len());
        let found = next.filter(|(next, rest)| {
            next.eq_ignore_ascii_case(token) && !(token.ends_with(is_in_word) && rest.starts_with(is_in_word))
        });
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { self.fail(token) }
    }

    fn is_at_end(&self) -> bool {
        self.0.trim_start().is_empty()
    }

    fn fail<T>(&self, expected: &str) -> Result<T, String> {
        match self.0.trim_start() {
            "" => Err(format!("expected {expected} at the end")),
            rest => Err(format!("expected {expected} at {:?}", format!("{rest:.24}"))),
        }
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
