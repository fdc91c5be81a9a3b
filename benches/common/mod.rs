//! What the benchmarks share: input, a scratch folder on the real disk, and statistics.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tempfile::TempDir;

/// Contenders take turns, and each is judged by the median of this many.
pub const ROUNDS: usize = 5;

/// Under `target`, since the system's temporary folder may be in memory.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Whether the command line asks for this part, by naming it or by naming none.
pub fn is_wanted(part: &str) -> bool {
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    named.is_empty() || named.iter().any(|name| name == part)
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn create_direct(path: &Path) -> File {
    let direct = rustix::fs::OFlags::DIRECT.bits() as i32;
    OpenOptions::new().write(true).create_new(true).custom_flags(direct).open(path).unwrap()
}

/// Appends one line of a web server's log, of 200 bytes on average.
pub fn access_line(rng: &mut fastrand::Rng, number: u64, out: &mut Vec<u8>) {
    const PAGES: [&str; 6] =
        ["/api/v1/items", "/search", "/static/img", "/cart/add", "/users/profile", "/article"];
    const BROWSERS: [&str; 4] = [
        "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
        "Mozilla/5.0 (compatible; ExampleBot/2.1; +https://bot.example)",
    ];
    let (second, host) = (number / 5000, rng.u16(..));
    writeln!(
        out,
        r#"10.{}.{}.{} - - [02/Jan/2027:{:02}:{:02}:{:02} +0000] "GET {}/{} HTTP/1.1" {} {} "https://www.example.com/" "{}" {number}"#,
        host % 7,
        host >> 8,
        host & 255,
        second / 3600 % 24,
        second / 60 % 60,
        second % 60,
        PAGES[rng.usize(..PAGES.len())],
        rng.u32(..100_000),
        [200, 200, 200, 200, 200, 304, 404, 500][rng.usize(..8)],
        rng.u32(..50_000),
        BROWSERS[rng.usize(..BROWSERS.len())],
    )
    .unwrap();
}
