//! Any text as the URI of a bucket.

#![no_main]

#[path = "../../export/src/store/s3/location.rs"]
mod location;

use libfuzzer_sys::fuzz_target;
use location::Location;

fuzz_target!(|uri: &str| {
    let Some(location) = Location::of(uri) else { return };
    assert_eq!(location.decoded_keys().is_some(), location.keys.is_some());
    if location.check_bucket().is_ok() {
        // What is shown means the same place, and has no keys.
        let shown = location.without_keys();
        let again = Location::of(&shown).unwrap();
        assert_eq!((again.keys, again.bucket, again.folder()), (None, location.bucket, location.folder()));
    }
});
