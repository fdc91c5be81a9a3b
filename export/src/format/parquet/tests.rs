use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Environment, Value, Zone};
use flumen_host::sim::{self, SimDisk};
use flumen_wal::{Batch, Log};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::budget::Budget;
use super::layout::Content;
use super::*;

fn format(schema: &str, delimiter: Option<&str>) -> Result<Parquet, String> {
    let environment = Environment::bare(Arc::new(SimDisk::new(0)), 8);
    let zone = Zone::parse("America/New_York").unwrap();
    Parquet::named(Some(schema), delimiter, PageCodec::None, &Environment { zone, ..environment })
}

fn read_as(timestamp_type: TimestampType, kind: &str, text: &str) -> Result<Vec<u8>, Fault> {
    let layout = Arc::into_inner(format(&format!("a {kind}"), None).unwrap().layout).unwrap();
    let Content::Leaf(mut leaf) = layout.fields.named.into_iter().next().unwrap().1.content else { panic!() };
    leaf.timestamp_type = timestamp_type;
    Ok(leaf.read(text.as_bytes(), 0, &mut Default::default())?.unwrap().to_vec())
}

fn read(kind: &str, text: &str) -> Result<Vec<u8>, Fault> {
    read_as(TimestampType::Micros, kind, text)
}

/// Why the body is refused, if it is.
fn reason(schema: &str, delimiter: Option<&str>, body: &[u8]) -> Option<String> {
    let (parquet, batch) = (format(schema, delimiter).unwrap(), Batch::of_body(body.to_vec()));
    let judge = move || {
        let options = flumen_wal::Options {
            disk: Arc::new(SimDisk::new(0)),
            min_free_bytes: Some(0),
            ..Default::default()
        };
        let log = Log::open(Path::new("/log"), options).unwrap();
        log.append(&batch, &[]).unwrap();
        parquet.judge(log.reader().read().unwrap().unwrap()).1.err()
    };
    sim::run(0, Duration::MAX, judge).unwrap()
}

#[test]
fn numbers_are_read_exactly_in_any_spelling() {
    for text in ["1200", "+01200", " 1200.000 ", "1.2e3", "120000E-2", "0.0012e+6", "1200."] {
        assert_eq!(read("smallint", text).unwrap(), 1200_i32.to_le_bytes(), "{text}");
    }
    assert_eq!(read("bigint", "-9223372036854775808").unwrap(), i64::MIN.to_le_bytes());
    assert_eq!(read("int", "-0e999999999999999999999").unwrap(), [0; 4]);
    assert_eq!(read("decimal(2,2)", "-.5").unwrap(), [-50_i8 as u8]);
    assert_eq!(read("decimal(3)", "999").unwrap(), 999_i16.to_be_bytes());
    assert_eq!(read("double", "0.10000000000000001").unwrap(), 0.1_f64.to_le_bytes());
    assert_eq!(read("float", "-Infinity").unwrap(), f32::NEG_INFINITY.to_le_bytes());
}

#[test]
fn nothing_is_rounded_cut_wrapped_or_guessed() {
    let cases: [(_, &[_], _); _] = [
        ("tinyint", &["128", "-129", "1e40"], "out of its type's range"),
        ("bigint", &["9223372036854775808", "1e99999999999999999999"], "out of its type's range"),
        ("int", &["1.5", "1e-1"], "decimal places"),
        ("int", &["1,000", "0x10", ".", "-", "1e", "1 2", "true", "+-1"], "not a number"),
        ("decimal(4,2)", &["100", "-100.00"], "out of its type's range"),
        ("decimal(4,2)", &["0.001"], "decimal places"),
        ("float", &["16777217", "3.141592653589793"], "more digits"),
        ("double", &["9007199254740993", "1.23456e-322"], "more digits"),
        ("double", &["1e309", "1e-400"], "out of its type's range"),
        ("varchar(2)", &["abc"], "longer"),
        ("boolean", &["2"], "neither"),
        ("date", &["2027-01-31 00:00:01", "2027-01-31T00:00+01"], "time of day"),
        ("date", &["01/02/2027", "2027-02-29", "0000-01-01"], "give the column a format"),
        ("timestamp", &["1798761600", "20270131"], "no known unit"),
        (
            "timestamp",
            &["2016-12-31T23:59:60Z", "2027-01-31 09:30 EST", "2027-01-31 09:30+01:"],
            "not a time",
        ),
        ("timestamp", &["2027-01-31T09:30:00.0000001Z"], "nanoseconds"),
        ("timestamp format 'seconds'", &["1798761600000"], "out of its type's range"),
        ("timestamp format 'HH:mm:ss.SSS'", &["09:30:00.1234"], "column's format"),
    ];
    for (kind, texts, fault) in cases {
        for text in texts {
            assert!(
                read(kind, text).is_err_and(|found| found.contains(fault)),
                "{kind} {text}: {:?}",
                read(kind, text)
            );
        }
    }
}

#[test]
fn times_are_read_in_their_own_zone_or_the_configured_one() {
    let cases = [
        ("", "2027-01-31T14:30:00.25Z", "2027-01-31T14:30:00.25Z"),
        ("", "2027/1/31 9:30:00,250", "2027-01-31T14:30:00.25Z"),
        ("", "2027-01-31 20:00 +0530", "2027-01-31T14:30:00Z"),
        ("", "2027-01-31 06:30:00-08", "2027-01-31T14:30:00Z"),
        ("", "2027-01-31 14:30:00.000000000 UTC", "2027-01-31T14:30:00Z"),
        ("", "2027-07-01", "2027-07-01T04:00:00Z"),
        ("", "2027-11-07 01:30", "2027-11-07T05:30:00Z"),
        ("", "1798761600123", "2027-01-01T00:00:00.123Z"),
        ("format 'seconds'", "-0.5", "1969-12-31T23:59:59.5Z"),
        ("format 'dd/MMM/yyyy:HH:mm:ss Z'", "31/Jan/2027:15:30:00 +0100", "2027-01-31T14:30:00Z"),
    ];
    for (clause, text, instant) in cases {
        let micros = instant.parse::<jiff::Timestamp>().unwrap().as_microsecond();
        assert_eq!(read(&format!("timestamp {clause}"), text), Ok(micros.to_le_bytes().into()), "{text}");
    }
    let last =
        |timestamp_type| read_as(timestamp_type, "timestamp", "1969-12-31T23:59:59.999999999Z").unwrap();
    assert_eq!(last(TimestampType::Nanos), (-1_i64).to_le_bytes());
    assert_eq!(
        last(TimestampType::Int96),
        [&86_399_999_999_999_u64.to_le_bytes()[..], &2_440_587_u32.to_le_bytes()].concat()
    );
    assert!(read_as(TimestampType::Nanos, "timestamp", "2263-01-01").is_err());
}

#[test]
fn a_refusal_says_what_does_not_fit() {
    const SCHEMA: &str = "id int not null, s struct<t:string>, m map<int,int>";
    let json: [(&[u8], _); _] = [
        (b"\r", "the body is empty"),
        (b"1,2", "not a JSON object, and no delimiter is set"),
        (br#"{"id":1"#, "not JSON, from byte 7"),
        (br#"{"id":1}{"id":2}"#, "not JSON, from byte 8"),
        (br#"{"x":1}"#, "column id is missing or null"),
        (br#"{"id":1,"ID":1}"#, "column id is there twice"),
        (br#"{"id":1,"s":[]}"#, "column s is not a JSON object"),
        (br#"{"id":1,"s":{"t":"\ud800"}}"#, "column s.t has half a surrogate pair"),
        (b"{\"id\":1,\"s\":{\"t\":\"\xe9\"}}", "column s.t is not UTF-8"),
        (br#"{"id":1,"m":{"1":1,"2":2,"01":3}}"#, "column m has a key twice"),
    ];
    let csv: [(&[u8], _); _] = [
        (b"ID,\"s\",m", "the columns' names"),
        (b"1,", "column m is missing: the body has no field 3"),
        (b"1,,,x", "more fields after that of column m"),
        (b"1,\"{},", "column s has a quote that is not closed"),
        (b"\"1\"2,,", "column id goes on after its closing quote"),
        (b"1,{,", "column s is not JSON"),
    ];
    for (delimiter, cases) in [(None, &json[..]), (Some(","), &csv[..])] {
        for (body, part) in cases {
            let found = reason(SCHEMA, delimiter, body);
            assert!(found.as_ref().is_some_and(|found| found.contains(part)), "{part}: {found:?}");
        }
    }
    assert_eq!(reason(SCHEMA, Some("||"), b"1||{}||"), None);

    let wide =
        format!("a array<struct<{}>>", Vec::from_iter((0..500).map(|n| format!("f{n}:int"))).join(","));
    let body = format!("{{\"a\":[{}{{}}]}}", "{},".repeat(3000));
    assert!(reason(&wide, None, body.as_bytes()).unwrap().contains("too many items"));
}

#[test]
fn a_schema_is_read_as_hive_prints_it_or_refused_with_the_place() {
    let printed =
        "(\n `a b` DOUBLE PRECISION COMMENT 'it''s', c Map<String, Array<Decimal(3, 1)>> NOT NULL,\n)";
    let columns = Schema::parse(printed).unwrap().columns().to_vec();
    assert_eq!(
        Vec::from_iter(columns.iter().map(|column| (&*column.name, column.is_required))),
        [("a b", false), ("c", true)]
    );
    let deep = format!("a {}int", "array<".repeat(10_000));
    let cases = [
        ("", "has no columns"),
        ("a", "column a: expected a type at the end"),
        ("a int b int", "expected a comma, from, format, not null or comment at \"b int\""),
        ("a int, A int", "A is there twice"),
        ("a decimal(5,6)", "a number from 0 to 5"),
        ("a int from offset", "the offset is a bigint"),
        ("a int format 'seconds'", "only dates and timestamps"),
        ("a int, b int from field 'A'", "the columns a and b take the same field"),
        ("`a int", "a ` is not closed"),
        (&deep, "nested more than 16 deep"),
    ];
    for (schema, part) in cases {
        let found = format(schema, None).err();
        assert!(found.as_ref().is_some_and(|found| found.contains(part)), "{part}: {found:?}");
    }
}

#[test]
fn one_holder_may_have_a_whole_budget_and_gives_way_when_others_need_it() {
    static BUDGET: Budget = Budget::new(100);
    let (mut busy, mut quiet) = (BUDGET.join(), BUDGET.join());
    busy.set(100);
    assert!(!busy.must_give_way());
    quiet.set(10);
    assert!(busy.must_give_way() && !quiet.must_give_way());
    drop(quiet);
    assert!(!busy.must_give_way());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_double_is_taken_as_programs_print_it(bits: u64) {
        let number = f64::from_bits(bits);
        for text in [format!("{number}"), format!("{number:e}"), format!("{number:.16e}")] {
            prop_assert_eq!(numbers::float::<f64>(text.as_bytes(), f64::DIGITS).map(|found| found == number || number.is_nan()), Ok(true));
        }
    }

    #[test]
    fn any_decimal_is_its_digits(units in -(10_i128.pow(38) - 1)..10_i128.pow(38), scale in 0..=38_u8) {
        let digits = format!("{:039}", units.abs());
        let (whole, fraction) = digits.split_at(39 - usize::from(scale));
        let text = format!("{}{whole}.{fraction}", if units < 0 { "-" } else { "" });
        prop_assert_eq!(numbers::Digits::parse(text.as_bytes()).unwrap().scaled(scale), Ok(units));
    }
}
