//! Whatever the headers hold, a path stays in its folder and is printable.

#![no_main]

#[expect(dead_code, unused_imports, reason = "the sinks use more of it")]
#[path = "../../export/src/template/mod.rs"]
mod template;

use arbitrary::Arbitrary;
use flumen_fuzz::{open_log, simulate};
use flumen_wal::{Batch, Events};
use jiff::tz::TimeZone;
use libfuzzer_sys::{Corpus, fuzz_target};
use template::{Clock, Rounding, Router, Template, Unit};

/// With and without daylight saving, and with a shift of half an hour.
const ZONES: [&str; 3] = ["UTC", "America/Sao_Paulo", "Australia/Lord_Howe"];
const UNITS: [Unit; 3] = [Unit::Second, Unit::Minute, Unit::Hour];

#[derive(Debug, Arbitrary)]
struct Input<'a> {
    zone: u8,
    rounding: (u8, u8),
    allows_colons: bool,
    /// Values of the headers `a`, `b` and `timestamp`, and how often `a` is repeated to make it long.
    events: [(&'a str, &'a str, i64, u8); 2],
    template: &'a str,
}

fuzz_target!(|input: Input<'_>| -> Corpus {
    // The host's names would be looked up.
    if input.template.contains("%[") {
        return Corpus::Reject;
    }
    let template = Template::parse(input.template).expect("only a host escape can be wrong");
    let (unit, value) = input.rounding;
    let clock = Clock {
        zone: TimeZone::get(ZONES[usize::from(input.zone) % ZONES.len()]).unwrap(),
        rounding: Rounding::new(UNITS[usize::from(unit) % UNITS.len()], value.into()).ok(),
        ignores_header: false,
    };
    let router = Router::new(template, clock, input.allows_colons);

    let mut batch = Batch::new();
    // The first event shows what the template does by itself: its author may write `..`.
    batch.push_with_headers(b"", [("a", "x"), ("b", "x"), ("timestamp", "0")]);
    for (a, b, millis, repeats) in input.events {
        let (a, timestamp) = (a.repeat(repeats.into()), (millis >> 15).to_string());
        batch.push_with_headers(b"", [("a", a.as_str()), ("b", b), ("timestamp", &timestamp)]);
    }
    let allows_colons = input.allows_colons;
    simulate(move |disk| {
        let log = open_log(disk).unwrap();
        log.append(&batch, &[]).unwrap();
        check(router, log.reader().read().unwrap().unwrap(), allows_colons);
    });
    Corpus::Keep
});

fn check(mut router: Router, mut events: Events<'_>, allows_colons: bool) {
    let mut own_climbs = None;
    while let Some((path, run)) = router.route(events) {
        let climbs = path.split('/').filter(|name| *name == "..").count();
        assert!(climbs <= *own_climbs.get_or_insert(climbs), "{path:?} climbs");
        assert!(!path.contains(char::is_control), "{path:?} has a control character");
        assert!(allows_colons || !path.contains(':'), "{path:?} has a colon");
        assert!(path.split('/').all(|name| name.len() <= 255), "{path:?} has too long a name");
        assert!(!run.offsets().is_empty());
        events = events.within(run.offsets().end..u64::MAX);
    }
}
