//! `event_time`.

use crate::{NOW_MS, build, headers_from, outcome};

#[test]
fn iso_times_and_counts_need_no_pattern() {
    let mut event_time = build("event_time", &[("jsonField", "meta.time")]).unwrap();
    let mut read = |time: &str| headers_from(&mut *event_time, format!(r#"{{"meta":{{"time":{time}}}}}"#));
    let spellings = [
        r#""2027-01-02T03:04:05.678Z""#,
        r#""2027-01-02T11:04:05.678999+08:00""#,
        r#""2027-01-02T11:04:05.678+0800""#,
        r#""2027-01-02 04:04:05,678""#,
        r#""2027-01-02T12:04:05.678[Asia/Tokyo]""#,
        r#""20270102T030405.678Z""#,
        r#""1798859045678""#,
        "1798859045.678",
        "1.798859045678E9",
        "1798859045678123",
        "1798859045678123456",
    ];
    for time in spellings {
        assert_eq!(read(time), format!("timestamp={NOW_MS}"), "{time}");
    }
    assert_eq!(read("999999999"), "timestamp=999999999000");
    assert_eq!(read("20270102"), "timestamp=1798844400000");
    for bad in
        ["null", "0", "-1798859045", "20270102030405", "1.5e300", "1.0e0", r#""02/01/2027""#, "{}", "}"]
    {
        assert_eq!(read(bad), "", "{bad}");
    }
}

#[test]
fn a_pattern_is_read_in_the_given_zone_and_the_present_year() {
    let keys = [("regex", r"^\w+ +\d+ \S+"), ("pattern", "MMM d HH:mm:ss"), ("timeZone", "UTC")];
    let mut event_time = build("event_time", &keys).unwrap();
    assert_eq!(headers_from(&mut *event_time, "Jan  2 03:04:05 web1"), "timestamp=1798859045000");
    assert_eq!(headers_from(&mut *event_time, "Dec 31 03:04:05 web1"), "timestamp=1798686245000");
    assert_eq!(outcome(&mut *event_time, &[("timestamp", "1")], "Foo 1 x"), "timestamp=1 | Foo 1 x");
}

#[test]
fn the_time_can_come_from_a_files_name() {
    let keys =
        [("header", "file"), ("regex", r"\.(\d+)\.log"), ("pattern", "yyyyMMddHH"), ("headerName", "t")];
    let mut event_time = build("event_time", &keys).unwrap();
    let kept = outcome(&mut *event_time, &[("file", "a.1970010102.log")], "b");
    assert!(kept.ends_with(" t=3600000 | b") && event_time.is_uniform(), "{kept}");
}
