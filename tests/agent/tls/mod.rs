//! TLS, on both sides.

mod keys;
mod listeners;
mod peers;
mod trust;

use crate::http::HTTP;
use crate::http_sink::{poster, wait_for_outcome};
use crate::support::{Site, TO_NOWHERE};

/// `keys` with `prefix` before each line.
fn under(prefix: &str, keys: &str) -> String {
    keys.lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| format!("{prefix}.{}\n", line.trim()))
        .collect()
}

/// Has an `http` sink post to an `http` source on localhost, each with its keys, which name files in `files`.
/// Returns what both have logged if the event does not arrive.
fn handshake(files: &Site, server_keys: &str, client_keys: &str) -> Result<(), String> {
    let resolve = |keys: &str| keys.replace("./", files.path("").to_str().unwrap());
    let server_keys = under("sources.r", &resolve(&format!("ssl = true\n{server_keys}")));
    let server = Site::new(&[HTTP, TO_NOWHERE, &server_keys]);
    let listening = server.start();
    let client = poster(&format!("https://localhost:{}", listening.port()), &resolve(client_keys), "[{}]\n");
    let posting = client.start();
    let has_arrived = wait_for_outcome(&posting, || !server.events().is_empty());
    let logs = posting.stop() + &listening.stop();
    if has_arrived { Ok(()) } else { Err(logs) }
}

#[track_caller]
fn assert_refused(outcome: Result<(), String>, words: &str) {
    let logs = outcome.expect_err(words);
    assert!(logs.contains(words), "no {words:?} in:\n{logs}");
}
