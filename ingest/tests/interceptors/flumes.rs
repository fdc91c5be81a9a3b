//! The interceptors that Flume has too.

use std::collections::HashSet;

use crate::{build, headers_from, outcome};

#[test]
fn header_interceptors_keep_or_replace_as_flumes_do() {
    let headers = [("timestamp", "1"), ("key", "old"), ("id", "7")];
    let cases = [
        ("timestamp", &[][..], "id=7 key=old timestamp=1798859045678 | b"),
        ("timestamp", &[("preserveExisting", "true")], "id=7 key=old timestamp=1 | b"),
        ("static", &[], "id=7 key=old timestamp=1 | b"),
        ("static", &[("preserveExisting", "false")], "id=7 key=value timestamp=1 | b"),
        ("host", &[("hostHeader", "id"), ("preserveExisting", "true")], "id=7 key=old timestamp=1 | b"),
        ("remove_header", &[("fromList", "a , key,id"), ("matching", "time")], "timestamp=1 | b"),
        ("remove_header", &[("withName", "id"), ("matching", "time.*")], "key=old | b"),
    ];
    for (kind, keys, expected) in cases {
        let mut interceptor = build(kind, keys).unwrap();
        assert_eq!(outcome(&mut *interceptor, &headers, "b"), expected, "{kind} {keys:?}");
        assert!(interceptor.is_uniform());
    }
    let host = headers_from(&mut *build("host", &[]).unwrap(), "");
    assert!(host["host=".len()..].parse::<std::net::IpAddr>().is_ok(), "{host}");
}

#[test]
fn each_event_gets_a_uuid_of_its_own() {
    let mut uuid = build("uuid", &[("prefix", "web-")]).unwrap();
    let ids: HashSet<_> = (0..1000).map(|_| headers_from(&mut *uuid, "")).collect();
    assert!(ids.len() == 1000 && !uuid.is_uniform());
    let version = |id: &String| uuid::Uuid::try_parse(id.strip_prefix("id=web-")?).ok()?.get_version();
    assert!(ids.iter().all(|id| version(id) == Some(uuid::Version::Random)));
    assert_eq!(outcome(&mut *uuid, &[("id", "7")], "b"), "id=7 | b");
}

#[test]
fn an_event_that_cannot_be_searched_is_refused_and_the_next_is_served() {
    let costly = r"^(a|aa)+\1$";
    let extractor = [("regex", costly), ("serializers", "s"), ("serializers.s.name", "h")];
    let cases = [
        ("regex_filter", &[("regex", costly), ("excludeEvents", "true")][..], "dropped"),
        ("search_replace", &[("searchPattern", costly)], "| "),
        ("regex_extractor", &extractor, "h=a | aa"),
    ];
    for (kind, keys, expected) in cases {
        let mut interceptor = build(kind, keys).unwrap();
        let refusal = outcome(&mut *interceptor, &[], "a".repeat(100) + "!");
        assert!(refusal.starts_with("refused: the regular expression reached the limit"), "{refusal}");
        assert_eq!(outcome(&mut *interceptor, &[], "aa"), expected);
    }
}

#[test]
fn a_replacement_keeps_the_bodys_charset_or_refuses() {
    let replace = |charset, body: &[u8]| {
        let keys = [("searchPattern", "中|é"), ("replaceString", "[$0]"), ("charset", charset)];
        outcome(&mut *build("search_replace", &keys).unwrap(), &[], body)
    };
    assert_eq!(replace("UTF-8", b"\xff\xc3\xa9"), r"| \xff[\xc3\xa9]");
    assert_eq!(replace("ISO-8859-1", b"\x81\xe9"), r"| \x81[\xe9]");
    assert_eq!(replace("GBK", b"\xd6\xd0\xce\xc4"), r"| [\xd6\xd0]\xce\xc4");
    assert_eq!(replace("GBK", b"a\xff"), r"| a\xff");
    assert!(replace("GBK", b"\xd6\xd0\xff").starts_with("refused: the body is not in the charset"));
}

#[test]
fn a_date_that_cannot_be_read_costs_only_its_header() {
    let keys = [
        ("regex", r"^(\S+) (x)?(.+)"),
        ("serializers", "t x rest"),
        ("serializers.t.name", "timestamp"),
        ("serializers.t.type", "org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer"),
        ("serializers.t.pattern", "yyyy-MM-dd"),
        ("serializers.x.name", "x"),
        ("serializers.rest.name", "rest"),
    ];
    let mut extractor = build("regex_extractor", &keys).unwrap();
    assert_eq!(headers_from(&mut *extractor, "1970-01-02 xy"), "rest=y timestamp=82800000 x=x");
    assert_eq!(headers_from(&mut *extractor, b"1970-02-30 \xff"), "rest=\u{fffd}");
    assert_eq!(headers_from(&mut *extractor, "none"), "");
    assert!(!extractor.is_uniform());
}

#[test]
fn the_extractor_searches_a_header_by_either_key() {
    for naming in [&[("header", "file")][..], &[("extractorHeader", "true"), ("extractorHeaderKey", "file")]]
    {
        let keys =
            [&[("regex", r"(\w+)\.log"), ("serializers", "s"), ("serializers.s.name", "file")], naming];
        let mut extractor = build("regex_extractor", &keys.concat()).unwrap();
        assert_eq!(outcome(&mut *extractor, &[("file", "/var/app.log")], "b.log"), "file=app | b.log");
        assert_eq!(outcome(&mut *extractor, &[], "b.log"), "| b.log");
        assert!(extractor.is_uniform());
    }
}
