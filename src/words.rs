//! Results, in words.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;

/// Such as `1 file` or `2 crashes`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with("sh") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

/// Writes to standard output. A closed pipe ends quietly.
pub(crate) fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
