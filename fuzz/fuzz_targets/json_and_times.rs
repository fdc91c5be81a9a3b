//! Whatever JSON lines are taken come back the same through a log, and no typed time panics.

#![no_main]

use flumen_component::{Value, Zone};
use flumen_export::json;
use flumen_fuzz::{open_log, simulate};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|input: &[u8]| {
    let (zone, now) = (Zone::parse("America/Sao_Paulo").unwrap(), "2027-01-02T03:04:05Z".parse().unwrap());
    let _ = flumen::parse_time(&String::from_utf8_lossy(input), &zone, now);
    let printed = through_a_log(input.to_vec());
    assert_eq!(through_a_log(printed.clone()), printed);
});

/// Appends the lines up to the first bad one, and replays them.
fn through_a_log(lines: Vec<u8>) -> Vec<u8> {
    let mut reader = json::Reader::new(&lines[..], i64::MAX);
    let batches: Vec<_> = std::iter::from_fn(|| reader.next_batch().ok()?).collect();
    if batches.is_empty() {
        return Vec::new();
    }
    simulate(move |disk| {
        let (log, mut printed) = (open_log(disk).unwrap(), Vec::new());
        batches.iter().for_each(|batch| _ = log.append(batch, &[]).unwrap());
        let mut reader = log.reader();
        while let Some(events) = reader.read().unwrap() {
            json::write(events, &mut printed).unwrap();
        }
        printed
    })
}
