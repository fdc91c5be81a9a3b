//! Java's properties format, in UTF-8, and with `//` comments.

use std::path::Path;
use std::sync::Arc;

use flumen_component::{Entry, Place, Problem, Severity};

use super::{Entries, problem, trim};

/// Adds a file's entries to `entries`. A later value wins, and an empty one unsets its key.
pub fn parse(bytes: &[u8], file: &Path, entries: &mut Entries, problems: &mut Vec<Problem>) {
    parse_with(bytes, file, false, entries, problems);
}

/// The same, but an empty value stays if it `keeps_empty` ones.
pub(super) fn parse_with(
    bytes: &[u8],
    file: &Path,
    keeps_empty: bool,
    entries: &mut Entries,
    problems: &mut Vec<Problem>,
) {
    let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n");
    // Files that were joined together have byte order marks in the middle.
    let physical = text
        .split(['\n', '\r'])
        .map(|line| line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    let (mut lines, file) = ((1..).zip(physical).peekable(), Arc::<Path>::from(file));

    while let Some((number, mut line)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) || line.starts_with("//") {
            continue;
        }
        let agent = line.split_inclusive('.').next().filter(|agent| agent.ends_with('.'));
        let mut logical = String::new();
        loop {
            let trimmed = line.trim_end();
            let is_escaping = (trimmed.len() - trimmed.trim_end_matches('\\').len()) % 2 == 1;
            // A backslash and a blank is a continuation that someone typed a space after, unless a
            // key of the same agent follows. Then it is the escaped space that Java takes it for.
            let key_follows =
                || agent.zip(lines.peek()).is_some_and(|(agent, (_, next))| next.starts_with(agent));
            let goes_on = is_escaping && (trimmed.len() == line.len() || !{ key_follows }());
            logical.push_str(&trimmed[..trimmed.len() - usize::from(is_escaping)]);
            match lines.next_if(|_| goes_on) {
                Some((_, next)) => line = next,
                None => break,
            }
        }

        let (raw_key, raw_value) = split_key(&logical);
        let mut entry =
            Entry { value: String::new(), place: Place { file: Arc::clone(&file), line: number } };
        let mut report =
            |severity, message: String| problems.push(problem(severity, raw_key, &entry, message));
        if has_invalid_bytes && logical.contains(char::REPLACEMENT_CHARACTER) {
            report(Severity::Error, "this line is not UTF-8; save the file as UTF-8".into());
        }
        let (key, value) = (unescape(raw_key, &mut report), unescape(raw_value, &mut report));
        if trim(&value).is_empty() && !raw_key.contains('.') && !keeps_empty {
            report(
                Severity::Warning,
                "this line sets nothing, and is ignored; a comment begins with #".into(),
            );
        }
        entry.value = trim(&value).to_owned();
        entries.insert(trim(&key).to_owned(), entry);
    }
    entries.retain(|_, entry| keeps_empty || !entry.value.is_empty());
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split_key(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = line.find(|c: char| {
        let ends = !is_escaped && (c == '=' || c == ':' || c.is_whitespace());
        is_escaped = !is_escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn unescape(raw: &str, report: &mut impl FnMut(Severity, String)) -> String {
    // In UTF-16, because a character outside the basic plane is written as two escapes.
    let (mut units, mut rest, mut dropped) = (Vec::new(), raw, None);
    while let Some((before, after)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        let mut characters = after.chars();
        let Some(escaped) = characters.next() else { return String::from_utf16_lossy(&units) };
        rest = characters.as_str();
        match escaped {
            't' => units.push(0x09),
            'n' => units.push(0x0A),
            'f' => units.push(0x0C),
            'r' => units.push(0x0D),
            'u' => {
                let digits =
                    rest.get(..4).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
                let Some(unit) = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok()) else {
                    report(
                        Severity::Error,
                        r"\u needs four hex digits after it; a plain backslash is written \\".into(),
                    );
                    return raw.to_owned();
                };
                units.push(unit);
                rest = &rest[4..];
            }
            other => {
                dropped = dropped.or(Some(other).filter(char::is_ascii_alphanumeric));
                units.extend_from_slice(other.encode_utf16(&mut [0; 2]));
            }
        }
    }
    if let Some(letter) = dropped {
        report(
            Severity::Warning,
            format!(r"\{letter} is read as {letter}, as in Flume; a regular expression needs \\{letter}"),
        );
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}
