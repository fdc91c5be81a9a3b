//! Any bytes as a configuration file, through parsing and `${...}` substitution.

#![no_main]

use std::path::Path;

use flumen::config::{Entries, Lookups, parse, substitute};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    let (mut entries, mut problems) = (Entries::new(), Vec::new());
    parse(bytes, Path::new("flume.conf"), &mut entries, &mut problems);
    // An `external` filter would run a command that the fuzzer made up.
    if entries.keys().any(|key| key.contains("configfilters")) {
        return Corpus::Reject;
    }

    let lookups = Lookups {
        environment: [("E".into(), "${a.b}".into())].into(),
        system: [("propertiesImplementation".into(), "EnvVarResolverProperties".into())].into(),
        now: Timestamp::from_second(1_700_000_000).unwrap().to_zoned_datetime(TimeZone::UTC),
    };
    for (key, entry) in substitute(&entries, "a", &lookups, &mut problems) {
        assert!(key.starts_with("a."), "{key:?} belongs to another agent");
        assert_eq!(entry.place.line, entries[&key].place.line);
    }
    Corpus::Keep
});
