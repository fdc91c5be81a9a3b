//! Any events can be exported in any format, whatever schemas they bring, and LZO gives them back.

#![no_main]

use std::path::Path;
use std::sync::Arc;

use arbitrary::Arbitrary;
use flumen_component::Environment;
use flumen_export::{Backfill, Blueprint, Format, Scope};
use flumen_fuzz::{DIR, open_log, open_reader, simulate};
use flumen_host::disk::{self, Disk};
use flumen_wal::{Batch, Summary};
use libfuzzer_sys::fuzz_target;

const FORMATS: [&str; 5] = ["text", "avro_datum", "avro_event", "sequence", "sequence-text"];
const CODECS: [&str; 8] = ["lzo", "none", "lzop", "gzip", "bzip2", "snappy", "lz4", "zstd"];

#[derive(Debug, Arbitrary)]
struct Input {
    format: u8,
    codec: u8,
    /// Each event's schema and body.
    events: Vec<(String, Vec<u8>)>,
}

fuzz_target!(|input: Input| {
    simulate(move |sim| {
        let (name, codec) = (FORMATS[input.format as usize % 5], CODECS[input.codec as usize % 8]);
        let disk: Arc<dyn Disk> = Arc::new(sim.clone());
        let environment = Environment::bare(Arc::clone(&disk), 6);
        let Ok(format) = Format::named(name, Some(codec), false, &environment) else { return };
        let (mut batch, mut text) = (Batch::new(), Vec::<u8>::new());
        for (schema, body) in &input.events {
            batch.push_with_headers(body, &[("flume.avro.schema.literal", schema.as_str())]);
            text.extend(body.iter().chain(b"\n"));
        }
        open_log(sim).unwrap().append(&batch, &[]).unwrap();

        let blueprint = Blueprint::for_folder("/out", format, &environment).unwrap();
        let summary = Summary::of(Path::new(DIR), Arc::clone(&disk)).unwrap();
        let scope = Scope { offsets: summary.offsets.clone(), ..Scope::default() };
        let mut backfill = Backfill::new(blueprint, scope, Path::new(DIR), disk, &summary).unwrap();
        let mut reader = open_reader(sim).unwrap();
        while let Some(events) = reader.read().unwrap() {
            backfill.take(events).unwrap();
        }
        let outcome = backfill.finish().unwrap();
        let written: u64 = outcome.folders.iter().map(|folder| folder.missing).sum();
        assert_eq!(written + outcome.refused.map_or(0, |(events, _)| events), input.events.len() as u64);

        if (name, codec) == ("text", "lzo") && written > 0 {
            let names = sim.list(Path::new("/out")).unwrap();
            let name = names.iter().find(|name| !name.as_encoded_bytes().starts_with(b"_")).unwrap();
            assert!(
                unpack_lzo(&disk::read_file(sim, &Path::new("/out").join(name), u64::MAX).unwrap()) == text
            );
        }
    })
});

fn unpack_lzo(mut blocks: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    while let Some(head) = blocks.split_off(..8) {
        let [raw, stored] = [0, 1].map(|field| u32::from_be_bytes(head.as_chunks().0[field]) as usize);
        let mut chunk = vec![0; raw];
        assert_eq!(lzokay::decompress::decompress(blocks.split_off(..stored).unwrap(), &mut chunk), Ok(raw));
        text.extend(chunk);
    }
    text
}
