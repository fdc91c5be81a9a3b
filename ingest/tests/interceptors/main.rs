//! Each interceptor alone, through the trait.

mod build;
mod flumes;
mod json;
mod lua;
mod time;

use flumen_ingest::{Event, Interceptor, Verdict};

use build::build;

/// 2027-01-02T03:04:05.678Z.
const NOW_MS: i64 = 1_798_859_045_678;

/// What becomes of an event: `dropped`, `refused: why`, or its sorted headers and its body.
fn outcome(interceptor: &mut dyn Interceptor, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> String {
    let mut event = Event::new(body.as_ref(), NOW_MS);
    headers.iter().for_each(|(name, value)| event.headers.set(name, value));
    match interceptor.intercept(&mut event) {
        Verdict::Drop => "dropped".into(),
        Verdict::Refuse(why) => {
            assert!(event.body() == body.as_ref() && event.headers.iter().eq(headers.iter().copied()));
            format!("refused: {why}")
        }
        Verdict::Keep => {
            let mut headers: Vec<_> =
                event.headers.iter().map(|(name, value)| format!("{name}={value} ")).collect();
            headers.sort();
            let body = str::from_utf8(event.body());
            headers.concat()
                + "| "
                + &body.map_or_else(|_| event.body().escape_ascii().to_string(), str::to_owned)
        }
    }
}

/// The headers that an event without any is kept with.
fn headers_from(interceptor: &mut dyn Interceptor, body: impl AsRef<[u8]>) -> String {
    outcome(interceptor, &[], body).split_once("| ").unwrap().0.trim_end().to_owned()
}

#[test]
fn bad_keys_are_refused_with_their_cause() {
    let extractor = |more: &[(&'static str, &'static str)]| {
        [&[("regex", "(a)"), ("serializers", "s"), ("serializers.s.name", "h")], more].concat()
    };
    let millis = ("serializers.s.type", "millis");
    let cases = [
        ("regex_filter", vec![("regex", "{\"a\"")], "a brace is written"),
        ("search_replace", vec![], "i.searchPattern: must be set"),
        ("search_replace", vec![("searchPattern", "a"), ("replaceString", "$1")], "has no group 1"),
        ("search_replace", vec![("searchPattern", "a"), ("charset", "UTF-16")], "cannot be written"),
        (
            "search_replace",
            vec![("searchPattern", "a"), ("charset", "latin1"), ("replaceString", "€")],
            "lacks",
        ),
        ("regex_extractor", extractor(&[("serializers", "s t")]), "i.serializers.t.name: must be set"),
        ("regex_extractor", extractor(&[millis]), "i.serializers.s.pattern: must be set"),
        ("regex_extractor", extractor(&[millis, ("serializers.s.pattern", "MM-dd")]), "has no year"),
        ("regex_extractor", extractor(&[("serializers.s.type", "com.example.Mine")]), "a lua interceptor"),
        ("regex_extractor", extractor(&[("serializers.s.patern", "y")]), "did you mean pattern?"),
        ("regex_extractor", extractor(&[("extractorHeader", "true")]), "i.extractorHeaderKey: must be set"),
        ("event_time", vec![], "i.jsonField: or regex"),
        ("event_time", vec![("jsonField", "t"), ("regex", "t")], "remove one"),
        ("event_time", vec![("jsonField", "t"), ("header", "t")], "the one to set is headerName"),
        ("event_time", vec![("jsonField", "$.t")], "such as items.0.id"),
        ("event_time", vec![("regex", ".+"), ("timeZone", "Europe/Pari")], "did you mean Europe/Paris?"),
        ("json_headers", vec![], "fields.user = user.id"),
        ("json_filter", vec![("invalid", "keep")], "dead_letter, drop"),
        ("lua", vec![], "i.script: or scriptFile"),
        ("lua", vec![("scriptFile", "/no/such.lua")], "cannot read /no/such.lua"),
        ("lua", vec![("script", "function intercept(")], "i.script: script:1: "),
        ("lua", vec![("script", "x = 1")], "does not define function intercept"),
        ("lua", vec![("script", "\x1bLua")], "binary chunk"),
        ("lua", vec![("script", "while true do end")], "ran for more than 1s"),
    ];
    for (kind, keys, expected) in cases {
        let problems = build(kind, &keys).err().unwrap_or_default();
        assert!(problems.contains(expected), "{kind} {keys:?}: {problems}");
    }
}
