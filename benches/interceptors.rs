//! What each interceptor costs for one event, on one core and with no log behind it.
//!
//! `cargo bench --bench interceptors [-- TYPE ...]`

#[path = "../ingest/tests/interceptors/build.rs"]
mod build;
#[expect(dead_code, reason = "no disk is involved")]
mod common;

use std::alloc::System;
use std::hint::black_box;
use std::time::Instant;

use flumen_ingest::{Event, Headers, Interceptor, Verdict};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use common::{ROUNDS, access_line, is_wanted, median};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const LINES: u64 = 100_000;

/// The type, the job, and the keys with `=` in each.
type Case = (&'static str, &'static str, &'static [&'static str]);

const ON_ACCESS_LINES: &[Case] = &[
    ("timestamp", "", &[]),
    ("host", "", &[]),
    ("static", "", &[]),
    ("remove_header", "by a regular expression", &["matching=fi.*"]),
    ("uuid", "", &[]),
    ("regex_filter", "status 404 or 500", &[r#"regex=" (404|500) \d+"#]),
    ("regex_filter", "with look-ahead", &["regex=^(?!.*Bot).*GET"]),
    ("search_replace", "mask an address", &[r"searchPattern=^(\d+\.\d+)\.\d+\.\d+", "replaceString=$1.0.0"]),
    ("search_replace", "mask long numbers", &[r"searchPattern=\d{5,}", "replaceString=#"]),
    (
        "regex_extractor",
        "method and status",
        &[
            r#"regex="(\w+) \S+ HTTP/1\.1" (\d+)"#,
            "serializers=a b",
            "serializers.a.name=method",
            "serializers.b.name=status",
        ],
    ),
    ("event_time", "by a pattern", &[r"regex=\[(.+?)\]", "pattern=dd/MMM/yyyy:HH:mm:ss Z"]),
    ("lua", "nothing", &["script=function intercept(event) end"]),
    (
        "lua",
        "status to a header",
        &[r#"script=function intercept(event) event.headers.status = event.body:match('" (%d+) ') end"#],
    ),
];

const ON_JSON_LINES: &[Case] = &[
    ("event_time", "ISO 8601 in JSON", &["jsonField=time"]),
    ("json_headers", "two fields", &["fields.user=user.id", "fields.status=status"]),
    ("json_filter", "", &[]),
    (
        "lua",
        "decode, change and encode JSON",
        &["script=function intercept(event) \
           local record = json.decode(event.body) record.user = nil event.body = json.encode(record) end"],
    ),
];

fn json_line(rng: &mut fastrand::Rng, number: u64, out: &mut Vec<u8>) {
    let line = serde_json::json!({
        "time": jiff::Timestamp::from_millisecond(1_798_859_045_678 + number as i64).unwrap(),
        "user": { "id": rng.u32(..1_000_000), "tags": ["new", "mobile"] },
        "path": format!("/api/v1/items/{}", rng.u32(..100_000)),
        "status": 200,
        "agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Firefox/140.0",
    });
    serde_json::to_writer(out, &line).unwrap();
}

/// Nanoseconds and allocations for each event.
fn round(interceptor: &mut dyn Interceptor, lines: &[Vec<u8>]) -> (f64, f64) {
    let (mut headers, mut event) = (Headers::default(), Event::new(b"", 1_798_859_045_678));
    headers.set("file", "/var/log/nginx/access.log");
    let (region, began) = (Region::new(ALLOCATOR), Instant::now());
    for line in lines {
        event.reset(line.trim_ascii_end(), &headers);
        assert!(!matches!(interceptor.intercept(&mut event), Verdict::Refuse(_)));
        black_box(&event);
    }
    let each = |total: f64| total / lines.len() as f64;
    (each(began.elapsed().as_nanos() as f64), each(region.change().allocations as f64))
}

fn measure(cases: &[Case], write_line: fn(&mut fastrand::Rng, u64, &mut Vec<u8>)) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut lines = vec![Vec::new(); LINES as usize];
    lines.iter_mut().zip(0..).for_each(|(line, number)| write_line(&mut rng, number, line));
    for (kind, job, keys) in cases.iter().filter(|(kind, ..)| is_wanted(kind)) {
        let keys: Vec<_> = keys.iter().map(|key| key.split_once('=').unwrap()).collect();
        let mut interceptor = build::build(kind, &keys).unwrap();
        let (times, allocations): (Vec<_>, Vec<_>) =
            (0..ROUNDS).map(|_| round(&mut *interceptor, &lines)).unzip();
        println!("| `{kind}` | {job} | {:.0} | {:.0} |", median(times), median(allocations));
    }
}

fn main() {
    println!("| Interceptor | Job | ns an event | Allocations |\n|---|---|---|---|");
    measure(ON_ACCESS_LINES, access_line);
    measure(ON_JSON_LINES, json_line);
}
