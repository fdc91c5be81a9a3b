//! The line splitter against a plain model, and the translation of Java's regular expressions.

#![no_main]

#[expect(dead_code, reason = "the sources use more of it")]
#[path = "../../ingest/src/lines.rs"]
mod lines;
#[expect(dead_code, reason = "the interceptors use more of it")]
#[path = "../../ingest/src/pattern/mod.rs"]
mod pattern;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use lines::{Front, MaxLine};
use pattern::Pattern;

#[derive(Debug, Arbitrary)]
enum Input<'a> {
    Lines { limit: u8, text: &'a [u8] },
    Pattern { name: &'a str, java: &'a str },
    Quoted(&'a str),
}

fuzz_target!(|input: Input<'_>| match input {
    Input::Lines { limit, text } => check_lines(MaxLine(usize::from(limit) + 1), text),
    Input::Pattern { name, java } => drop(Pattern::whole(java).map(|pattern| pattern.matches(name))),
    Input::Quoted(text) if text.contains(r"\E") => {}
    Input::Quoted(text) => {
        let pattern = Pattern::whole(&format!(r"\Q{text}\E")).unwrap();
        assert!(pattern.matches(text) && !pattern.matches(&format!("{text}\n")));
    }
});

fn body(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
}

fn check_lines(max: MaxLine, text: &[u8]) {
    let model = || text.split_inclusive(|byte| *byte == b'\n');
    assert!(lines::split(text).map(|(_, body)| body).eq(model().map(body)));
    assert!(lines::split(text).all(|(at, body)| text[at..].starts_with(body)));
    assert_eq!(lines::batch(text).len(), model().count());

    let fits = |line: &[u8]| {
        line.len() <= max.bytes() && line.iter().filter(|byte| **byte & 0xC0 != 0x80).count() <= max.0
    };
    let fitting = model().take_while(|line| line.ends_with(b"\n") && fits(body(line)));
    // A carriage return at the very end may yet become part of the ending.
    let first = model().next().map(|line| line.strip_suffix(b"\r").unwrap_or(body(line)));
    let expected = match fitting.map(<[u8]>::len).sum() {
        0 if first.is_some_and(|first| !fits(first)) => Front::TooLong,
        0 => Front::Unfinished,
        bytes => Front::Lines(bytes),
    };
    assert_eq!(max.front(text), expected);

    if expected == Front::TooLong {
        let part = max.part_len(text);
        assert!(part > 0 && fits(&text[..part]));
        assert!(str::from_utf8(text).ok().is_none_or(|text| text.is_char_boundary(part)));
    }
}
