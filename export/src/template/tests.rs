use flumen_component::{Value, Zone};
use flumen_wal::{Batch, Log, Options};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Thursday 2021-03-04 05:06:07.089 UTC.
const THURSDAY: &str = "1614834367089";

fn clock(zone: &str, rounding: Option<(Unit, u64)>) -> Clock {
    let rounding = rounding.map(|(unit, value)| Rounding::new(unit, value).unwrap());
    Clock { zone: Zone::parse(zone).unwrap().0, rounding, ignores_header: false }
}

/// Routes one batch, with a list of headers for each event. Returns each run's path and length.
fn route(template: &str, clock: Clock, events: &[&[(&str, &str)]]) -> Vec<(String, u64)> {
    let dir = tempfile::tempdir().unwrap();
    let (log, mut batch) = (
        Log::open(dir.path(), Options { min_free_bytes: Some(0), ..Options::default() }).unwrap(),
        Batch::new(),
    );
    events.iter().for_each(|headers| batch.push_with_headers(b"", *headers));
    log.append(&batch, &[]).unwrap();

    let (mut reader, mut runs) = (log.reader(), Vec::new());
    let (mut rest, mut router) =
        (reader.read().unwrap().unwrap(), Router::new(Template::parse(template).unwrap(), clock, true));
    while let Some((path, run)) = router.route(rest) {
        runs.push((path.to_owned(), run.offsets().end - run.offsets().start));
        rest = rest.within(run.offsets().end..u64::MAX);
    }
    runs
}

fn expand(template: &str, clock: Clock, headers: &[(&str, &str)]) -> String {
    route(template, clock, &[headers]).remove(0).0
}

#[test]
fn every_escape_gives_what_flume_gives() {
    let cases = [
        ("%Y %y %m %n %b %B", "2021 21 03 3 Mar March"),
        ("%d %e %j %a %A %D", "04 4 063 Thu Thursday 03/04/21"),
        ("%H %k %I %l %M %S %p %z", "05 5 05 5 06 07 AM +0000"),
        ("%c", "Thu Mar 4 05:06:07 2021"),
        ("%s %t", "1614834367 1614834367089"),
        ("100%% %q%5%_|%-|%{}|%{a b}|%é|%", "100% |%-|%{}|%{a b}|%é|%"),
        ("%{app.name-1}+%{absent}+%{percent}", "web++%Y"),
    ];
    let headers = [("timestamp", THURSDAY), ("app.name-1", "web"), ("percent", "%Y")];
    for (template, expected) in cases {
        assert_eq!(expand(template, clock("UTC", None), &headers), expected);
    }
    assert_eq!(expand("%[LocalHost]", clock("UTC", None), &[]), HostName::Short.resolve());
}

#[test]
fn rounding_is_on_the_calendar_of_the_zone_and_spares_percent_t() {
    let at = |zone, rounding, timestamp| {
        expand("%d %H:%M:%S %z %s %t", clock(zone, Some(rounding)), &[("timestamp", timestamp)])
    };
    assert_eq!(at("UTC", (Unit::Second, 5), THURSDAY), "04 05:06:05 +0000 1614834365 1614834367089");
    assert_eq!(at("Asia/Kolkata", (Unit::Minute, 7), THURSDAY), "04 10:35:00 +0530 1614834300 1614834367089");
    assert_eq!(at("GMT-8", (Unit::Hour, 24), THURSDAY), "03 00:00:00 -0800 1614758400 1614834367089");
    // The second 02:30 of the night on which summer time ends.
    assert_eq!(
        at("Europe/Paris", (Unit::Hour, 1), "1635643800000"),
        "31 02:00:00 +0100 1635642000 1635643800000"
    );
}

#[test]
fn the_append_time_stands_in_when_asked_for() {
    let before = jiff::Timestamp::now().as_millisecond();
    let local = Clock { ignores_header: true, ..clock("UTC", None) };
    assert!(expand("%t", local, &[("timestamp", THURSDAY)]).parse::<i64>().unwrap() >= before);
}

#[test]
fn a_run_ends_only_where_something_in_the_path_changes() {
    let events: [&[_]; 4] =
        [&[("k", "a"), ("n", "1")], &[("k", "a"), ("n", "2")], &[("k", "b")], &[("k", "a")]];
    assert_eq!(
        route("%{k}", clock("UTC", None), &events),
        [("a".into(), 2), ("b".into(), 1), ("a".into(), 1)]
    );
}

#[test]
fn a_header_can_neither_climb_nor_hide() {
    let cases = [
        ("/logs/%{h}/f", "../../etc", "/logs/%2E./%2E./etc/f"),
        ("/logs/%{h}/f", "/var/log/a.log", "/logs/var/log/a.log/f"),
        ("/logs/%{h}", "_SUCCESS", "/logs/%5FSUCCESS"),
        ("/logs/.%{h}/f", ".", "/logs/.%2E/f"),
        ("/logs/%{h}.web", "", "/logs/%2Eweb"),
        ("/logs/%{h}", "a/", "/logs/a/FlumeData"),
        ("/logs/_own/x%{h}", ".a\n\0", "/logs/_own/x.a%0A%00"),
    ];
    for (template, value, expected) in cases {
        assert_eq!(expand(template, clock("UTC", None), &[("h", value)]), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_values_give_a_valid_visible_path(first in "([./_:a\n日]{0,6}|.{0,900})", second in "[./_a]{0,4}") {
        let mut path = PathWriter::new(false);
        path.write_str("/logs/").unwrap();
        path.push_untrusted(&first);
        path.write_str(".").unwrap();
        path.push_untrusted(&second);
        let path = path.finish();
        prop_assert!(path.len() < 1024 && !path.contains(|c: char| c == ':' || c.is_control()));
        for name in path.strip_prefix("/logs/").unwrap().split('/') {
            prop_assert!((1..=255).contains(&name.len()) && !name.starts_with(['.', '_']), "{}", path);
        }
    }
}
