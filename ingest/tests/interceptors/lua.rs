//! `lua`.

use flumen_ingest::Interceptor;

use crate::{build, outcome};

/// So that no machine is too slow for a test of something else than time.
const AMPLE_MILLIS: &str = "10000";

fn script(body: &str) -> Box<dyn Interceptor> {
    script_within(AMPLE_MILLIS, body)
}

/// `body` is that of `intercept`.
fn script_within(max_millis: &str, body: &str) -> Box<dyn Interceptor> {
    let script = format!("function intercept(event) {body} end");
    build("lua", &[("script", &script), ("maxMillis", max_millis), ("maxMemory", "4000000")]).unwrap()
}

fn run(body: &str, event_body: impl AsRef<[u8]>) -> String {
    outcome(&mut *script(body), &[("a", "1")], event_body)
}

#[test]
fn a_script_changes_drops_and_refuses() {
    let cases = [
        ("", r"a=1 | b\xff"),
        ("event.body = event.body:upper() .. event.headers.a return 'keep'", r"a=1 | B\xff1"),
        (
            "event.headers = { n = 1.5, t = event.time, yes = true, no = json.null }",
            r"n=1.5 t=1798859045678 yes=true | b\xff",
        ),
        ("event.headers.a = nil event.body = ''", "| "),
        ("return 'drop'", "dropped"),
        ("event.body = 'x' return 'refuse', 'no user'", "refused: no user"),
        ("event.headers.b = 2 error('oops')", "refused: script:1: oops"),
        ("event.headers.b = {}", "refused: header b is a table"),
        ("event.headers = nil", "refused: event.headers is not a table"),
        ("event.body = nil", "refused: event.body is not a string"),
        ("for i = 1, 2000 do event.headers[i] = i end", "refused: the event has more than 1000 headers"),
        ("return false", r#"refused: intercept must return nothing, "keep", "drop" or "refuse", not false"#),
        (
            "event.body = select(2, pcall(string.find, 'a', '['))",
            "a=1 | malformed pattern: it ends with % or lacks a ]",
        ),
        ("event.body = select(2, xpcall(error, string.upper, 'x'))", "a=1 | X"),
        (
            "local t = { 3, 1 } table.insert(t, 2) table.insert(t, 1, 4) table.remove(t, 2) table.sort(t) \
          event.body = table.concat(table.move(t, 1, 2, 2), ('-'):rep(2))",
            "a=1 | 1--1--2",
        ),
    ];
    for (body, expected) in cases {
        assert_eq!(run(body, b"b\xff"), expected, "{body}");
    }
}

#[test]
fn a_script_sees_only_these_names() {
    let list = "local names = {} for name in pairs(_G) do names[#names + 1] = name end table.sort(names) \
                event.body = table.concat(names, ' ') .. tostring(math.random or ('').dump or '')";
    assert_eq!(
        run(list, ""),
        "a=1 | _G _VERSION assert error intercept ipairs json math next pairs pcall rawequal rawget rawlen \
         rawset select string table tonumber tostring type utf8 xpcall"
    );
}

#[test]
fn no_script_outlasts_its_limits() {
    let (time, memory) = ("ran for more than 50ms", "needs more than maxMemory");
    let sparse = "local t = {} for i = 61, 0, -1 do t[1 << i] = 1 end";
    let cases = [
        ("while true do end".into(), time),
        ("while true do pcall(function() while true do end end) end".into(), time),
        ("local function spin() while true do end end xpcall(spin, spin)".into(), time),
        ("('a'):rep(100):find(('a*'):rep(50) .. 'b')".into(), time),
        ("pcall(string.gsub, ('a'):rep(100), ('.-'):rep(50) .. 'b', '')".into(), time),
        ("for _ in ('('):rep(1e6):gmatch('%b()') do end".into(), time),
        ("local s = ('a'):rep(1e6) while true do s:upper() end".into(), time),
        ("local s = ('a'):rep(1e6) while true do s:find(('a'):rep(5e5) .. 'b', 1, true) end".into(), time),
        ("local t, s = {}, ('a'):rep(1e6) for i = 1, 1e4 do t[i] = s end table.sort(t)".into(), time),
        ("while true do (''):rep(1 << 60) end".into(), time),
        ("table.move({}, 1, 1 << 60, 2)".into(), "too many elements"),
        (format!("{sparse} assert(#t > 1e9) table.insert(t, 1, 1)"), "too many elements"),
        (format!("{sparse} assert(#t > 1e9) table.remove(t, 1)"), "too many elements"),
        ("('a'):rep(1e9)".into(), memory),
        ("pcall(string.rep, 'a', 1e9)".into(), memory),
        ("pcall(string.gsub, ('a'):rep(1e5), '.', ('b'):rep(1e5))".into(), memory),
        ("local s = ('a'):rep(1e6) for i = 1, 100 do event.headers[i] = s end".into(), memory),
        ("local t = { ('a'):rep(1e4) } for _ = 1, 100 do t = { t, t } end json.encode(t)".into(), memory),
        (
            "local s = '\"' .. ('a'):rep(1e6) .. '\"' t = {} for i = 1, 9 do t[i] = json.decode(s) end"
                .into(),
            memory,
        ),
        ("local function deeper() return 1 + deeper() end deeper()".into(), ""),
        ("local function deeper() ('a'):gsub('a', deeper) end deeper()".into(), ""),
        (
            "local function deeper() json.decode(('['):rep(200)) table.sort({ 1, 2 }, deeper) end deeper()"
                .into(),
            "",
        ),
        ("('a'):rep(300):find(('a?'):rep(300))".into(), "pattern too complex"),
    ];
    for (body, expected) in cases as [(String, _); _] {
        let max_millis = if expected == time { "50" } else { AMPLE_MILLIS };
        let mut lua = script_within(max_millis, &format!("if event.body == 'bad' then ; {body} end"));
        let refusal = outcome(&mut *lua, &[], "bad");
        assert!(refusal.starts_with("refused: ") && refusal.contains(expected), "{body}: {refusal}");
        assert_eq!(outcome(&mut *lua, &[], "good"), "| good", "after {body}");
    }
}

#[test]
fn a_script_that_hoards_starts_afresh() {
    let mut lua = script("kept = kept or {} kept[#kept + 1] = ('a'):rep(1e5) event.body = tostring(#kept)");
    let outcomes: Vec<_> = (0..60).map(|_| outcome(&mut *lua, &[], "")).collect();
    let refused = outcomes.iter().position(|outcome| outcome.starts_with("refused")).unwrap();
    assert_eq!([&outcomes[1], &outcomes[refused + 1]], ["| 2", "| 1"]);
}

#[test]
fn json_comes_back_as_it_went_in_but_sorted() {
    let again = "local value, why = json.decode(event.body) event.body = why or json.encode(value)";
    let text = r#"{"a":[],"b":{},"c":[1,null,2.5,"é\n"],"d":9007199254740993,"e":false}"#;
    assert_eq!(run(again, text), format!("a=1 | {text}"));
    assert_eq!(run(again, r#"{"b": 1, "a": 2}"#), r#"a=1 | {"a":2,"b":1}"#);
    assert!(run(again, "{} x").starts_with("a=1 | trailing characters"));
    assert!(run(again, "[".repeat(100_000)).starts_with("a=1 | recursion limit"));
    for bad in ["{ 1, a = 2 }", "{ [3] = 1 }", "{ 1, nil, 3 }", "type", r"'\xff'", "event"] {
        let refusal = run(&format!("event.me = event json.encode({bad})"), "");
        assert!(refusal.starts_with("refused: json.encode: "), "{bad}: {refusal}");
    }
}

#[test]
fn patterns_match_as_in_luas_own_library() {
    const PIECES: [&str; 30] = [
        "a", "b", ".", "%a", "%S", "%d", "%", "%1", "%2", "%b()", "%f[%w]", "%(", "[a-c]", "[^a]", "[]]",
        "[%]a-]", "[", "]", "(", ")", "()", "(a*)", "(.-)", "*", "+", "-", "?", "^", "$", " ",
    ];
    let searches = include_str!("searches.lua");
    let plain = mlua::Lua::new();
    plain.load(searches).exec().unwrap();
    let expected: mlua::Function = plain.globals().get("searches").unwrap();
    let script = format!(
        "{searches} function intercept(event) local headers = event.headers event.headers = {{}} \
         event.body = searches(event.body, headers.pattern, tonumber(headers.from)) end"
    );
    let mut lua = build("lua", &[("script", &script)]).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text: String =
            (0..rng.usize(..8)).filter_map(|_| rng.choice(b"aab1 ()]^-").map(|c| *c as char)).collect();
        let pattern: String = (0..rng.usize(..5)).filter_map(|_| rng.choice(PIECES)).collect();
        let from = rng.i8(-3..6);
        let expected: String = expected.call((&*text, &*pattern, from)).unwrap();
        let found = outcome(&mut *lua, &[("pattern", &pattern), ("from", &from.to_string())], &text);
        assert_eq!(found, format!("| {expected}"), "{pattern:?} in {text:?} from {from}");
    }
}
