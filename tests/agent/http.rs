//! The `http` source.

use std::process::Command;

use crate::netcat::exchange;
use crate::support::stored::noise;
use crate::support::{Finished, STALLED, Site, TO_NOWHERE, wait_until};

pub const HTTP: &str = "sources.r.type = http\nsources.r.port = 0";

/// The status and the body of the answer.
pub fn request(port: u16, start: &str, headers: &str, body: impl AsRef<[u8]>) -> (u16, String) {
    let head =
        format!("{start} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {}\r\n\r\n", body.as_ref().len());
    let answer = exchange(port, [head.as_bytes(), body.as_ref()].concat());
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

pub fn post(port: u16, body: impl AsRef<[u8]>) -> u16 {
    request(port, "POST /", "", body).0
}

#[test]
fn a_request_is_stored_whole_before_its_200_or_not_at_all() {
    let site = Site::new(&[HTTP, TO_NOWHERE, "sources.r.maxRequestBytes = 1000"]);
    let agent = site.start();
    let port = agent.port();
    for (body, says) in [
        (&b""[..], "EOF"),
        (br#"{"body":"a"}"#, "expected an array of events"),
        (br#"[{"body":"a"},null]"#, "expected an event"),
        (br#"[{"body":"a"},{"body":{"a":1}}]"#, "a body must be a string"),
        (br#"[{"body":"a"},{"headers":[]}]"#, "expected headers"),
        (br#"[{"body":"a"}] []"#, "trailing characters at line 1 column 16"),
        (b"[{\"body\":\"caf\xE9\"}]", "not valid in its charset"),
    ] {
        let (status, answer) = request(port, "POST /", "", body);
        assert!(status == 400 && answer.contains(says), "{status} {answer}");
    }
    assert_eq!(post(port, " ".repeat(5_000_000)), 413);
    let chunks = format!(
        "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n",
        "2\r\n  \r\n".repeat(501)
    );
    assert!(exchange(port, chunks).starts_with("HTTP/1.1 413"));
    assert!(
        exchange(port, "POST / HTTP/1.1\r\nContent-Length: 20\r\n\r\n[{\"body\":\"cut\"}]")
            .starts_with("HTTP/1.1 400")
    );
    assert_eq!(
        ["OPTIONS /", "TRACE /", "PUT /"].map(|start| request(port, start, "", "[]").0),
        [403, 403, 405]
    );
    assert_eq!(request(port, "POST /", "Content-Type: text/json; charset=GBK\r\n", "[]").0, 415);

    let events = r#"[{"headers":{"a":"\u00e9","n":1.50,"none":null},"body":"x\ny","more":[{}]},{},{"headers":null,"body":true}]"#;
    assert_eq!(request(port, "GET /any/path", "", format!("\u{feff}{events}\r\n")), (200, String::new()));
    assert_eq!([post(port, "[]"), post(port, r#"[{"body":"cut \ud83d"}]"#)], [200, 200]);
    let wide = Vec::from_iter(r#"[{"body":"é"}]"#.encode_utf16().flat_map(u16::to_be_bytes));
    assert_eq!(
        request(port, "POST /", "Content-Type: application/json; Charset=\"utf-16\"\r\n", wide).0,
        200
    );
    drop(agent);
    assert_eq!(
        site.events(),
        ["{a=é, n=1.50} x\ny", "", "true", "cut \u{fffd}\u{fffd}\u{fffd}", r"\xfe\xff\x00\xe9"]
    );
}

#[test]
fn a_blob_has_its_query_as_headers() {
    for (class, content_type) in
        [("sink.solr.morphline.BlobHandler", "Content-Type=image/png, "), ("source.http.BLOBHandler", "")]
    {
        let keys = format!(
            "sources.r.handler = org.apache.flume.{class}\nsources.r.handler.mandatoryParameters = a, b"
        );
        let site = Site::new(&[HTTP, TO_NOWHERE, &keys, "sources.r.handler.maxBlobLength = 4"]);
        let agent = site.start();
        let send = |start, body: &[u8]| request(agent.port(), start, "Content-Type: image/png\r\n", body);
        assert_eq!(send("POST /?a=1", b"x"), (400, "the query has no parameter b\n".into()));
        assert_eq!(send("POST /?a=1&b", b"12345").0, 413);
        assert_eq!(send("POST /?a=%C3%A9+1&a=2&b", b"\x89\r\n\0").0, 200);
        assert_eq!(site.events(), [format!(r"{{{content_type}a=é 1, b=}} \x89\r\n\x00")]);
    }
}

#[test]
fn a_full_channel_answers_503_until_it_has_room() {
    let site = Site::new(&[HTTP, STALLED, "sources.r.handler = blob"]);
    let agent = site.start();
    let body = String::from_iter((0..100).map(noise));
    let statuses = Vec::from_iter((0..40).map(|_| post(agent.port(), &body)));
    assert!(
        statuses.contains(&503) && statuses.iter().all(|status| [200, 503].contains(status)),
        "{statuses:?}"
    );
    assert_eq!(site.events().len(), statuses.iter().filter(|status| **status == 200).count());
    std::fs::create_dir(site.path("later")).unwrap();
    wait_until("it has room", || post(agent.port(), &body) == 200);
}

#[test]
#[ignore = "needs curl"]
fn curl_gets_each_answer() {
    let site = Site::new(&[HTTP, TO_NOWHERE, "sources.r.maxRequestBytes = 3000000"]);
    let agent = site.start();
    let curl = |flags: &[&str], body: String| {
        site.write("body", body);
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-o", "answer", "-w", "%{http_code}", "--data-binary", "@body"])
            .args(flags);
        Finished::of(curl.arg(format!("http://127.0.0.1:{}", agent.port())).current_dir(site.path(""))).stdout
    };
    let event = |len| format!(r#"[{{"body":"{}"}}]"#, "x".repeat(len));
    let chunked = ["-H", "Transfer-Encoding: chunked"];
    let statuses = [
        curl(&[], event(1)),
        curl(&[], event(2_000_000)),
        curl(&chunked, event(3)),
        curl(&["--http1.0"], event(4)),
    ];
    assert_eq!(statuses, ["200"; 4]);
    assert_eq!(
        [curl(&[], "[".into()), curl(&[], event(9_000_000)), curl(&chunked, event(9_000_000))],
        ["400", "413", "413"]
    );
    assert_eq!(Vec::from_iter(site.events().iter().map(String::len)), [1, 2_000_000, 3, 4]);
}
