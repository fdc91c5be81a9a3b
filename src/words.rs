//! Results, in words.

use std::fmt::Display;
use std::io::{self, BufRead, Read, Write};
use std::ops::Range;

use anyhow::{Result, ensure};
use flumen_component::Printable;

/// Such as `1 file` or `2 crashes`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with("sh") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

/// Such as `512 B` or `1.5 GiB`.
pub(crate) fn size(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}

/// Such as `45 s` or `3.5 h`.
pub(crate) fn span(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{:.1} h", seconds as f64 / 3600.0),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Such as `offsets 0 to 9`.
pub(crate) fn offsets(offsets: &Range<u64>) -> String {
    if offsets.is_empty() {
        "no events".into()
    } else {
        format!("offsets {} to {}", offsets.start, offsets.end - 1)
    }
}

/// Prints a line, which may hold text from anywhere.
pub(crate) fn say(line: impl Display) -> Result<()> {
    print(format_args!("{}\n", Printable(line)))
}

/// Asks on standard error. Any answer but yes is an error, and so is none.
pub(crate) fn confirm(question: &str) -> Result<()> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    if io::stdin().lock().take(1024).read_line(&mut answer)? == 0 {
        writeln!(io::stderr())?;
    }
    ensure!(
        matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
        "nothing was changed; answer y, or pass --yes"
    );
    Ok(())
}

/// Writes to standard output. A closed pipe ends quietly.
pub(crate) fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
