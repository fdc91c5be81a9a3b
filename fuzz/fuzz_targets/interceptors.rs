//! The interceptors' parsers: Java's regular expressions, dates, JSON and Lua's patterns.

#![no_main]

#[path = "../../ingest/tests/interceptors/build.rs"]
mod build;

use std::cell::RefCell;

use arbitrary::Arbitrary;
use build::build;
use flumen_ingest::{Event, Interceptor, Verdict};
use libfuzzer_sys::fuzz_target;

const SEARCHES: &str = include_str!("../../ingest/tests/interceptors/searches.lua");

#[derive(Debug, Arbitrary)]
enum Input<'a> {
    Regex { pattern: &'a str, replacement: &'a str, body: &'a [u8] },
    Date { pattern: Option<&'a str>, body: &'a [u8] },
    Json { path: &'a str, body: &'a [u8] },
    LuaPattern { pattern: &'a str, from: i8, body: &'a [u8] },
}

fuzz_target!(|input: Input<'_>| match input {
    Input::Regex { pattern, replacement, body } => {
        let replace =
            |with| run("search_replace", &[("searchPattern", pattern), ("replaceString", with)], body);
        assert!(replace("$0").is_none_or(|(_, event)| event.body() == body));
        replace(replacement);
    }
    Input::Date { pattern, body } => {
        let keys =
            Vec::from_iter(pattern.map(|pattern| ("pattern", pattern)).into_iter().chain([("regex", ".+")]));
        assert!(run("event_time", &keys, body).is_none_or(|(verdict, _)| verdict == Verdict::Keep));
    }
    Input::Json { path, body } => check_json(path, body),
    Input::LuaPattern { pattern, from, body } => check_lua_pattern(pattern, from, body),
});

fn run<'a>(kind: &str, keys: &[(&str, &str)], body: &'a [u8]) -> Option<(Verdict, Event<'a>)> {
    let mut event = Event::new(body, 1_798_859_045_678);
    Some((build(kind, keys).ok()?.intercept(&mut event), event))
}

fn check_json(path: &str, body: &[u8]) {
    run("json_headers", &[("fields.a", path), ("fields.b", "0.0")], body);
    let is_valid =
        str::from_utf8(body).is_ok() && serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok();
    match run("json_filter", &[], body).unwrap().0 {
        Verdict::Refuse(why) => assert!(!is_valid || why.contains("nested")),
        _ => assert!(is_valid),
    }
    if let Ok(text) = serde_json::from_slice::<String>(body) {
        let list = [b"[", body, b"]"].concat();
        assert_eq!(
            run("json_headers", &[("fields.a", "0")], &list).unwrap().1.headers.get("a"),
            Some(&*text)
        );
    }
}

thread_local! {
    static OURS: RefCell<Box<dyn Interceptor>> = {
        let intercept = "function intercept(event)
            event.body = searches(event.body, event.headers.pattern, tonumber(event.headers.from)) end";
        RefCell::new(build("lua", &[("script", &[SEARCHES, intercept].concat()), ("maxMillis", "5")]).unwrap())
    };
    static THEIRS: mlua::Lua = {
        let lua = mlua::Lua::new();
        lua.load(SEARCHES).exec().unwrap();
        lua
    };
}

fn check_lua_pattern(pattern: &str, from: i8, body: &[u8]) {
    let mut event = Event::new(body, 0);
    event.headers.set("pattern", pattern);
    event.headers.set("from", &from.to_string());
    // Lua's own matcher gets only what ours has finished.
    if OURS.with_borrow_mut(|ours| ours.intercept(&mut event)) == Verdict::Keep {
        let expected: mlua::BString = THEIRS.with(|lua| {
            let searches: mlua::Function = lua.globals().get("searches").unwrap();
            searches.call((mlua::BString::from(body), pattern, from)).unwrap()
        });
        assert_eq!(mlua::BString::from(event.body()), expected);
    }
}
