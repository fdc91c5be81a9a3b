//! Reads JSON into cells, in one pass that builds nothing else.

use flumen_wire::json::{Scanner, unescape};
use itertools::Itertools;

use super::ExtraFields;
use super::cell::HEAD_BYTES;
use super::layout::{Content, Fields, Node};
use super::rows::{Misfit, Rows};

impl Rows<'_> {
    pub(super) fn json_body(&mut self, body: &[u8]) -> Result<(), Misfit> {
        let mut scanner = Scanner::new(body);
        if scanner.peek() != Some(b'{') {
            return Err(Misfit::Other("the body is not a JSON object, and no delimiter is set".into()));
        }
        self.allow_for(body);
        self.object(&self.layout.fields, &mut scanner, 0)?;
        Ok(scanner.end()?)
    }

    /// A nested column whose JSON is a delimited field, a header or the whole body.
    pub(super) fn json_text(&mut self, node: &Node, text: &[u8]) -> Result<(), Misfit> {
        let mut scanner = Scanner::new(text);
        self.allow_for(text);
        match self.json(node, &mut scanner, 0).and_then(|()| Ok(scanner.end()?)) {
            Err(Misfit::Json(_)) => Err(node.misfit("is not JSON")),
            other => other,
        }
    }

    fn json(&mut self, node: &Node, scanner: &mut Scanner<'_>, repetition: u8) -> Result<(), Misfit> {
        match (scanner.peek(), &node.content) {
            (Some(b'n'), _) => {
                scanner.scalar()?;
                self.null(node, repetition)
            }
            (Some(b'"'), Content::Leaf(_)) => self.string(node, scanner.string()?, repetition),
            (_, Content::Leaf(_)) => self.text(node, scanner.value()?, repetition),
            (Some(b'{'), Content::Struct(fields)) => self.object(fields, scanner, repetition),
            (Some(b'['), Content::List { element, repetition: later }) => {
                self.items(node, scanner, b']', [repetition, *later], |rows, scanner, repetition| {
                    rows.json(element, scanner, repetition)
                })
            }
            (Some(b'{'), Content::Map { key, value, repetition: later }) => {
                let mut keys = Vec::new();
                self.items(node, scanner, b'}', [repetition, *later], |rows, scanner, repetition| {
                    let start = rows.out.len() + HEAD_BYTES;
                    rows.string(key, scanner.key()?, repetition)?;
                    keys.push(start..rows.out.len());
                    rows.json(value, scanner, repetition)
                })?;
                let sorted = keys.into_iter().map(|key| &self.out[key]).sorted_unstable();
                if sorted.tuple_windows().any(|(a, b)| a == b) {
                    Err(node.misfit("has a key twice"))
                } else {
                    Ok(())
                }
            }
            (_, Content::List { .. }) => Err(node.misfit("is not a JSON array")),
            _ => Err(node.misfit("is not a JSON object")),
        }
    }

    fn string(&mut self, node: &Node, content: &[u8], repetition: u8) -> Result<(), Misfit> {
        let mut unescaped = Vec::new();
        let text = unescape(content, &mut unescaped).map_err(|_| node.misfit("has half a surrogate pair"))?;
        self.text(node, text, repetition)
    }

    /// Reads a list or a map. Its first item has one repetition level, and the later ones another.
    fn items<'t>(
        &mut self,
        node: &Node,
        scanner: &mut Scanner<'t>,
        close: u8,
        [first, later]: [u8; 2],
        mut item: impl FnMut(&mut Self, &mut Scanner<'t>, u8) -> Result<(), Misfit>,
    ) -> Result<(), Misfit> {
        let mut more = scanner.enter(close);
        if !more {
            self.without_values(node, node.definition, first);
        }
        let mut repetition = first;
        while more {
            item(self, scanner, repetition)?;
            if self.out.len() > self.max_bytes {
                return Err(node.misfit("has too many items for one row"));
            }
            (more, repetition) = (scanner.has_more(close)?, later);
        }
        Ok(())
    }

    fn object(&mut self, fields: &Fields, scanner: &mut Scanner<'_>, repetition: u8) -> Result<(), Misfit> {
        let (base, mut likely, mut unescaped) = (self.seen.len(), 0, Vec::new());
        self.seen.resize(base + fields.named.len(), false);
        let mut more = scanner.enter(b'}');
        while more {
            let (Ok(name) | Err(name)) = unescape(scanner.key()?, &mut unescaped);
            if let Some(index) = fields.find(name, likely) {
                let (_, node) = &fields.named[index];
                if std::mem::replace(&mut self.seen[base + index], true) {
                    return Err(node.misfit("is there twice"));
                }
                self.json(node, scanner, repetition)?;
                likely = index + 1;
            } else if self.layout.options.extra_fields == ExtraFields::Refuse {
                let name = String::from_utf8_lossy(&name[..name.len().min(64)]);
                return Err(Misfit::Other(format!("the field {name:?} has no column")));
            } else {
                scanner.value()?;
            }
            more = scanner.has_more(b'}')?;
        }
        for (index, (_, node)) in fields.named.iter().enumerate() {
            if !self.seen[base + index] {
                self.null(node, repetition)?;
            }
        }
        self.seen.truncate(base);
        Ok(())
    }
}
