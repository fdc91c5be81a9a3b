//! `json_headers` and `json_filter`.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{build, headers_from, outcome};

#[test]
fn fields_become_headers() {
    let keys =
        [("fields.a", "user.name"), ("fields.b", "tags.1"), ("fields.c", "log.level"), ("fields.d", "user")];
    let mut json_headers = build("json_headers", &keys).unwrap();
    let cases: [(&[u8], _); 7] = [
        (br#"{"tags": [1, 2.50], "log": {"level": true}}"#, "b=2.50 c=true"),
        (br#"{"log.level": "\u00e9\ud83d\ude00\ud83d\"\/"}"#, "c=é😀\u{fffd}\"/"),
        (br#"{"\u0075ser": {"name": null}}"#, r#"d={"name": null}"#),
        (br#"{"user": 1, "user": 2, "users": 3, "other": {"user": 4}}"#, "d=2"),
        (b"{\"user\": \"\xff\"}", "d=\u{fffd}"),
        (br#"{"user": 1, "#, ""),
        (b"user", ""),
    ];
    for (body, expected) in cases {
        assert_eq!(headers_from(&mut *json_headers, body), expected);
    }
}

#[test]
fn what_is_not_json_is_refused_or_dropped() {
    let filter = |keys: &[_], body: &[u8]| outcome(&mut *build("json_filter", keys).unwrap(), &[], body);
    assert_eq!(filter(&[], b" 42 "), "|  42 ");
    assert_eq!(filter(&[], b"[1,]"), "refused: the body is not JSON, from byte 3 on");
    assert_eq!(filter(&[], b"\"\xff\""), "refused: the body is not UTF-8, from byte 1 on");
    assert_eq!(filter(&[], &[b'['; 16 << 20]), "refused: the body's JSON is nested more than 128 deep");
    assert_eq!(filter(&[("requireObject", "true")], b"42"), "refused: the body is not a JSON object");
    assert_eq!(filter(&[("invalid", "drop")], b""), "dropped");
}

fn random_value(rng: &mut Rng, depth: u8) -> Value {
    let text = |rng: &mut Rng| {
        String::from_iter(
            (0..rng.usize(..20)).filter_map(|_| rng.choice(['a', '"', '\\', '\n', 'é', '\x01'])),
        )
    };
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => json!(rng.bool().then(|| rng.bool())),
        1 => json!(f64::from(rng.i8(..)) * 1e-7),
        2 | 3 => json!(text(rng)),
        4 => (0..rng.usize(..3)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => ["a", "0"].into_iter().map(|key| (key, random_value(rng, depth - 1))).collect(),
    }
}

#[test]
fn the_scanner_agrees_with_serde_json() {
    let mut rng = Rng::with_seed(1);
    let mut filter = build("json_filter", &[("invalid", "drop")]).unwrap();
    let mut json_headers = build("json_headers", &[("fields.h", "a.0")]).unwrap();
    for _ in 0..5000 {
        let value = random_value(&mut rng, 3);
        let expected = match value.pointer("/a/0") {
            None | Some(Value::Null) => "| ".to_owned(),
            Some(Value::String(text)) => format!("h={text} | "),
            Some(other) => format!("h={other} | "),
        };
        let mut body = value.to_string().into_bytes();
        assert!(outcome(&mut *json_headers, &[], &body).starts_with(&expected), "{value}");

        let at = rng.usize(..body.len());
        body[at] = *rng.choice(b"{}[]\",:\\ 0-.u\n\xff").unwrap();
        let is_valid = serde_json::from_slice::<Value>(&body).is_ok();
        assert_eq!(outcome(&mut *filter, &[], &body) != "dropped", is_valid, "{}", body.escape_ascii());
    }
}
