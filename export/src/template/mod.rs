//! Path templates: Flume's escapes for time, headers and the host.

mod clock;
mod path;

use std::fmt::Write;

use flumen_component::HostName;
use flumen_wal::{Event, Events};

pub use clock::stated_time_ms;
pub(crate) use clock::{Clock, Rounding, Unit};
use path::PathWriter;

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Literal(String),
    /// A `strftime` format.
    Time(&'static str),
    /// `%t`: milliseconds, never rounded.
    Millis,
    Header(String),
    Host(HostName),
}

fn host_name(word: &str) -> Result<HostName, String> {
    match word.to_ascii_lowercase().as_str() {
        "localhost" => Ok(HostName::Short),
        "ip" => Ok(HostName::Address),
        "fqdn" => Ok(HostName::Qualified),
        _ => Err(format!(
            "%[{word}] is not one of %[localhost], %[IP] and %[FQDN]; a header is written %{{{word}}}"
        )),
    }
}

/// Text with escapes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Template(Vec<Part>);

impl Template {
    pub(crate) fn parse(mut text: &str) -> Result<Self, String> {
        let mut template = Self::default();
        while let Some((literal, rest)) = text.split_once('%') {
            template.push_literal(literal);
            text = template.push_escape(rest)?;
        }
        template.push_literal(text);
        Ok(template)
    }

    /// Text in which nothing is an escape.
    pub(crate) fn literal(text: &str) -> Self {
        Self(vec![Part::Literal(text.to_owned())])
    }

    /// Takes what follows a `%`, and returns the rest.
    fn push_escape<'a>(&mut self, text: &'a str) -> Result<&'a str, String> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let enclosed = |open, close, allowed: &str| {
            let (name, rest) = text
                .strip_prefix(open)?
                .split_at_checked(text[1..].find(|c| !is_word(c) && !allowed.contains(c))?)?;
            Some((name, rest.strip_prefix(close).filter(|_| !name.is_empty())?))
        };
        if let Some((name, rest)) = enclosed('{', '}', ".-") {
            self.0.push(Part::Header(name.to_owned()));
            return Ok(rest);
        }
        if let Some((name, rest)) = enclosed('[', ']', "") {
            self.0.push(Part::Host(host_name(name)?));
            return Ok(rest);
        }
        match text.chars().next() {
            Some('%') => self.push_literal("%"),
            Some('t') => self.0.push(Part::Millis),
            Some(letter) if is_word(letter) => self.0.extend(clock::format_of(letter).map(Part::Time)),
            _ => {
                self.push_literal("%");
                return Ok(text);
            }
        }
        Ok(&text[1..])
    }

    fn push_literal(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Part::Literal(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Part::Literal(text.to_owned())),
        }
    }

    /// `self`, a slash, and `name`.
    pub(crate) fn join(mut self, name: Self) -> Self {
        self.push_literal("/");
        for part in name.0 {
            match part {
                Part::Literal(text) => self.push_literal(&text),
                part => self.0.push(part),
            }
        }
        self
    }

    /// Whether the text between the escapes has this character.
    pub(crate) fn has_literal(&self, character: char) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Literal(text) if text.contains(character)))
    }

    /// Whether a header has a say in it.
    pub(crate) fn has_header(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Header(_)))
    }

    /// The text with a letter for each escape.
    pub(crate) fn sample(&self) -> String {
        self.0.iter().map(|part| if let Part::Literal(text) = part { text.as_str() } else { "x" }).collect()
    }

    /// Writes what it stands for. `put_header` writes a header's value, which is empty if there is none.
    pub(crate) fn expand<W: Write>(
        &self,
        event: Event<'_>,
        clock: &Clock,
        out: &mut W,
        put_header: impl Fn(&mut W, &str),
    ) {
        let mut time = None;
        for part in &self.0 {
            let written = match part {
                Part::Literal(text) => out.write_str(text),
                Part::Time(format) => {
                    let time = time.get_or_insert_with(|| clock.rounded(clock.millis(event)));
                    write!(out, "{}", time.strftime(format))
                }
                Part::Millis => write!(out, "{}", clock.millis(event)),
                Part::Host(name) => out.write_str(name.resolve()),
                Part::Header(name) => {
                    put_header(out, event.header(name).unwrap_or_default());
                    Ok(())
                }
            };
            written.expect("the formats are ours, and the writers take any text");
        }
    }
}

/// Sorts events into buckets: those for which the template gives the same path and file prefix.
#[derive(Clone)]
pub(crate) struct Router {
    template: Template,
    clock: Clock,
    /// Times that are equal when divided by this give the same path. 0 if the path has no time.
    resolution_ms: i64,
    path: PathWriter,
}

impl Router {
    pub(crate) fn new(template: Template, clock: Clock, allows_colons: bool) -> Self {
        let resolution_ms = template.0.iter().filter_map(|part| match part {
            Part::Millis => Some(1),
            Part::Time(_) => Some(1000),
            _ => None,
        });
        Self {
            resolution_ms: resolution_ms.min().unwrap_or(0),
            template,
            clock,
            path: PathWriter::new(allows_colons),
        }
    }

    /// The one bucket, if the template has no escapes.
    pub(crate) fn fixed_path(&self) -> Option<&str> {
        if let [Part::Literal(path)] = &self.template.0[..] { Some(path) } else { None }
    }

    /// The bucket of the first event, and a run of events from there that share it.
    pub(crate) fn route<'a>(&mut self, events: Events<'a>) -> Option<(&str, Events<'a>)> {
        let mut rest = events.iter();
        let first = rest.next()?;
        let tick = self.tick(first);
        let differs = |event: &Event<'_>| {
            let header_differs =
                |part: &Part| matches!(part, Part::Header(name) if event.header(name) != first.header(name));
            self.tick(*event) != tick || self.template.0.iter().any(header_differs)
        };
        let stranger = if events.share_all_headers() { None } else { rest.find(differs) };
        let run = stranger.map_or(events, |stranger| events.within(0..stranger.offset()));
        Some((self.expand(first), run))
    }

    fn tick(&self, event: Event<'_>) -> i64 {
        if self.resolution_ms == 0 { 0 } else { self.clock.millis(event) / self.resolution_ms }
    }

    fn expand(&mut self, event: Event<'_>) -> &str {
        self.path.clear();
        self.template.expand(event, &self.clock, &mut self.path, PathWriter::push_untrusted);
        self.path.finish()
    }
}

#[cfg(test)]
mod tests;
