//! Reads properties from Hadoop's XML, with its includes and entities. Nothing but local files is read.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use bumpalo::Bump;
use encoding_rs::{Encoding, UTF_8};
use roxmltree::{Document, Node, ParsingOptions};

use super::{Properties, Unreadable};

/// For all files together. Real ones have some tens of KiB.
const MAX_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 100;
const MAX_DEPTH: usize = 8;

/// What entities could make of one file, at the worst.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

const FORMER_NAMES: [(&str, &str); 1] = [("fs.default.name", "fs.defaultFS")];

/// The values as they are written. A later one wins, unless an earlier one is final.
pub(super) fn read(files: &[String]) -> Result<Properties, Unreadable> {
    let allowance =
        Allowance { bytes: Cell::new(MAX_BYTES), files: Cell::new(MAX_FILES), lacks_file: Cell::new(false) };
    let mut reader = Reader { allowance: &allowance, values: Properties::new(), finals: BTreeSet::new() };
    for file in files.iter().map(Path::new) {
        (allowance.load(file).map_err(|error| allowance.cannot_read(file, &error)))
            .and_then(|text| reader.parse(file, &text))
            .map_err(|message| Unreadable { message, lacks_file: allowance.lacks_file.get() })?;
    }
    Ok(reader.values)
}

struct Allowance {
    bytes: Cell<u64>,
    files: Cell<usize>,
    /// Noted here, since the parser passes on only the text of an entity's error.
    lacks_file: Cell<bool>,
}

impl Allowance {
    fn cannot_read(&self, file: &Path, error: &io::Error) -> String {
        self.lacks_file.set(matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied));
        format!("cannot read {}: {error}", file.display())
    }

    fn load(&self, file: &Path) -> io::Result<String> {
        // Opening a pipe would wait for ever.
        if !fs::metadata(file)?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let too_many = || io::Error::other(format!("includes form a circle, or take over {MAX_FILES} files"));
        self.files.set(self.files.get().checked_sub(1).ok_or_else(too_many)?);
        let mut bytes = Vec::new();
        File::open(file)?.take(self.bytes.get() + 1).read_to_end(&mut bytes)?;
        let too_large = || io::Error::other("Hadoop's files have over 4 MiB in all");
        self.bytes.set(self.bytes.get().checked_sub(bytes.len() as u64).ok_or_else(too_large)?);
        Ok(declared_encoding(&bytes).unwrap_or(UTF_8).decode(&bytes).0.into_owned())
    }
}

/// Bounds what entities expand to, before they do. The parser only bounds how they nest.
#[derive(Default)]
struct Growth {
    bytes: Cell<usize>,
    references: Cell<u32>,
}

impl Growth {
    fn add(&self, file: &Path, text: &str) -> Result<(), String> {
        self.references.update(|count| count + count_references(text));
        self.bytes.update(|bytes| bytes + text.len());
        // Each reference at most doubles the text, and leads to no more than 255 others.
        let copies = 2usize.saturating_pow(self.references.get()).min(256 * self.references.get() as usize);
        match self.bytes.get().saturating_mul(copies) {
            ..=MAX_EXPANDED_BYTES => Ok(()),
            _ => Err(format!("{} refers to too many entities; use ${{name}} or xi:include", file.display())),
        }
    }
}

/// Those to entities that XML does not have by itself.
fn count_references(text: &str) -> u32 {
    let is_built_in =
        |name: &&str| ["#", "amp;", "lt;", "gt;", "quot;", "apos;"].iter().any(|it| name.starts_with(it));
    text.split('&').skip(1).filter(|name| !is_built_in(name)).count() as u32
}

/// What `<?xml ... encoding="..."?>` names. A byte order mark overrides it.
fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes.strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(rest.split(['"', '\'']).nth(1)?.as_bytes()).map(Encoding::output_encoding)
}

struct Reader<'a> {
    allowance: &'a Allowance,
    values: Properties,
    finals: BTreeSet<String>,
}

impl Reader<'_> {
    fn parse(&mut self, file: &Path, text: &str) -> Result<(), String> {
        let (entities, allowance, growth) = (Bump::new(), self.allowance, Growth::default());
        if text.contains("<!ENTITY") {
            growth.add(file, text)?;
        }
        let resolve = |_: Option<&str>, uri: &str| {
            let entity = beside(file, uri)?;
            let text = allowance.load(&entity).map_err(|error| allowance.cannot_read(&entity, &error))?;
            // The parser would look for their text in the wrong file, and can panic.
            if count_references(&text) > 0 {
                return Err(format!(
                    "{} is an entity that refers to others; use xi:include",
                    entity.display()
                ));
            }
            growth.add(file, &text)?;
            Ok(Some(&*entities.alloc_str(&text)))
        };
        let options =
            ParsingOptions { allow_dtd: true, entity_resolver: Some(&resolve), ..Default::default() };
        let document = Document::parse_with_options(text, options)
            .map_err(|error| format!("{} is not valid XML: {error}", file.display()))?;
        match document.root_element().tag_name().name() {
            "configuration" | "property" => self.take(file, document.root()),
            other => Err(format!("{} begins with <{other}>, not <configuration>", file.display())),
        }
    }

    fn take(&mut self, file: &Path, parent: Node<'_, '_>) -> Result<(), String> {
        if parent.ancestors().nth(MAX_DEPTH).is_some() {
            return Err(format!("the elements of {} are nested too deep", file.display()));
        }
        for node in parent.children() {
            match node.tag_name().name() {
                "configuration" => self.take(file, node)?,
                "property" => self.take_property(node),
                "include" => self.include(file, node)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn take_property(&mut self, property: Node<'_, '_>) {
        let field = |name: &str| match property.children().rfind(|child| child.tag_name().name() == name) {
            Some(child) => {
                Some(child.children().filter(Node::is_text).filter_map(|part| part.text()).collect())
            }
            None => property.attribute(name).map(str::to_owned),
        };
        let Some(name) = field("name") else { return };
        let name = name.trim();
        let name = FORMER_NAMES.iter().find(|(former, _)| *former == name).map_or(name, |(_, now)| now);
        if let Some(value) = field("value").filter(|value| !value.is_empty() && !self.finals.contains(name)) {
            self.values.insert(name.to_owned(), value);
        }
        if field("final").is_some_and(|word| word == "true") {
            self.finals.insert(name.to_owned());
        }
    }

    fn include(&mut self, file: &Path, include: Node<'_, '_>) -> Result<(), String> {
        let href = include.attribute("href");
        let included =
            beside(file, href.ok_or_else(|| format!("an include in {} has no href", file.display()))?)?;
        let fallback = include.children().find(|child| child.tag_name().name() == "fallback");
        match (self.allowance.load(&included), fallback) {
            (Ok(text), _) => self.parse(&included, &text),
            (Err(error), Some(fallback)) if error.kind() == ErrorKind::NotFound => self.take(file, fallback),
            (Err(error), _) => {
                Err(format!("{}, as {} asks", self.allowance.cannot_read(&included, &error), file.display()))
            }
        }
    }
}

/// The file that `file` refers to by `uri`.
fn beside(file: &Path, uri: &str) -> Result<PathBuf, String> {
    match crate::store::split_uri(uri) {
        ("" | "file", "" | "localhost", path) => Ok(file.parent().unwrap_or(file).join(path)),
        _ => Err(format!(
            "{} refers to {uri}, and only local files are read; put a copy beside it",
            file.display()
        )),
    }
}
