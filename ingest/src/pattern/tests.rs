use super::*;

fn replaced(pattern: &str, replacement: &str, bytes: &[u8]) -> Result<Vec<u8>, TooCostly> {
    let (search, mut out) = (Search::parse(pattern).unwrap(), Vec::new());
    let replacement = Replacement::parse(replacement, &search).unwrap();
    let is_found = search.replace_all(bytes, &replacement, &mut Groups::default(), &mut out)?;
    Ok(if is_found { out } else { bytes.to_vec() })
}

#[test]
fn a_whole_pattern_covers_the_text() {
    let cases = [
        (".*log", "a.log", true),
        (".*log", "a.log.1", false),
        ("a|ab", "ab", true),
        (r"\d+\.log", "٣.log", false),
        (r"[\w-]+\.log", "a-b_1.log", true),
        (r"\Qa+b.\Elog", "a+b.log", true),
        (r"(?!tmp).*+", "tmp.log", false),
        (r"^(a)\1$", "aa", true),
        ("a$", "a\n", false),
    ];
    for (pattern, text, expected) in cases {
        assert_eq!(Pattern::whole(pattern).unwrap().matches(text), expected, "{pattern} on {text}");
    }
}

#[test]
fn what_only_the_engines_would_take_is_refused() {
    for pattern in [r"(a)\g1", r"\k<77777777772>", "(?(1)a)", "(?77777777772)", "(?P<n>a)", "a)(b", r"\K"] {
        assert!(Pattern::whole(pattern).is_err(), "{pattern}");
    }
    for opening in ["(", "[", "(?="] {
        let closing = if opening == "[" { "]" } else { ")" };
        assert!(Search::parse(&format!("{}a{}", opening.repeat(50_000), closing.repeat(50_000))).is_err());
    }
}

#[test]
fn bytes_that_are_not_utf8_are_matched_and_kept() {
    assert_eq!(
        replaced("k=(.*);", "<$1>", b"\xff k=\xc3\xe9\xe2\x82;\xfe").unwrap(),
        b"\xff <\xc3\xe9\xe2\x82>\xfe"
    );
    assert_eq!(replaced(r"[^\x00-\x7f]", "", b"a\xffb\xc3\xa9").unwrap(), b"ab");
    assert_eq!(
        replaced(r"(?<=(.))b", "$1", b"\xffb\xef\xbf\xbdb").unwrap(),
        b"\xff\xff\xef\xbf\xbd\xef\xbf\xbd"
    );
}

#[test]
fn replacing_each_match_by_itself_changes_no_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for pattern in ["(.)(.)?", "()(a*)", r"(?<!a)([^a]+)(a|$)", r"(\ufffd)(\B)"] {
        for _ in 0..50 {
            let bytes: Vec<_> =
                (0..rng.usize(..30)).map(|_| *rng.choice(b"a\n\xef\xbf\xbd\xc3").unwrap()).collect();
            assert_eq!(replaced(pattern, "$1$2", &bytes).unwrap(), bytes, "{pattern}");
        }
    }
}

#[test]
fn costly_searches_end() {
    let is_found = |pattern, text: &str| Search::parse(pattern).unwrap().is_found(text.as_bytes());
    let run = "a".repeat(100) + "!";
    assert_eq!(is_found("^(a+)+$", &run), Ok(false));
    assert!(is_found(r"^(a|aa)+\1$", &run).is_err());
    let long = "a".repeat(1 << 20);
    assert!(is_found("(?=.*[xy])a", &long).is_err());
    assert_eq!(replaced(".*[^a]|a", "b", long.as_bytes()), Err(TooCostly::Time));
    assert_eq!(replaced("a+", &"$0".repeat(20), long.as_bytes()), Err(TooCostly::Growth));
}

#[test]
fn a_replacement_is_checked_against_its_pattern() {
    let search = Search::parse("(?<word>a)").unwrap();
    for bad in ["$2", "${other}", "${word", "$", "$x", "\\"] {
        assert!(Replacement::parse(bad, &search).is_err(), "{bad}");
    }
    assert_eq!(replaced("(?<word>a)(x)?", r"${word}$10$2\$1\\", b"-a-").unwrap(), br"-aa0$1\-");
}
