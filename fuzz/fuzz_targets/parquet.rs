//! Any schema is read or refused, and any body becomes one row that the library reads back, or is refused.
//!
//! The input is text: a schema, a delimiter or nothing, and bodies, each on a line.

#![no_main]

use std::path::Path;
use std::sync::Arc;

use flumen_component::Environment;
use flumen_export::{Backfill, Blueprint, Format, Scope};
use flumen_fuzz::{DIR, open_log, open_reader, simulate};
use flumen_host::disk::{self, Disk};
use flumen_wal::{Batch, Summary};
use libfuzzer_sys::fuzz_target;
use parquet::file::reader::{FileReader, SerializedFileReader};

/// Stands in for a schema that is refused, so that bodies meet each type early.
const SCHEMA: &str = "a int, b decimal(9,2), c float, d timestamp, e date, f varchar(9), g boolean, \
                      h array<struct<a:double,b:map<bigint,array<binary>>>>, i timestamp format 'seconds'";

fuzz_target!(|input: Vec<u8>| {
    simulate(move |sim| {
        let mut lines = input.split(|byte| *byte == b'\n');
        let [schema, delimiter] = [(); 2].map(|()| String::from_utf8_lossy(lines.next().unwrap_or_default()));
        let disk: Arc<dyn Disk> = Arc::new(sim.clone());
        let environment = Environment::bare(Arc::clone(&disk), 6);
        let delimiter = Some(&*delimiter).filter(|text| !text.is_empty());
        let format = |schema| Format::parquet(Some(schema), delimiter, Some("none"), &environment);
        let Ok(format) = format(&schema).or_else(|_| format(SCHEMA)) else { return };
        let mut batch = Batch::new();
        lines.for_each(|body| batch.push_with_headers(body, [("a", &*String::from_utf8_lossy(body))]));
        open_log(sim).unwrap().append(&batch, &[]).unwrap();

        let blueprint = Blueprint::for_folder("/out", format, &environment).unwrap();
        let summary = Summary::of(Path::new(DIR), Arc::clone(&disk)).unwrap();
        let scope = Scope { offsets: summary.offsets.clone(), ..Scope::default() };
        let mut backfill = Backfill::new(blueprint, scope, Path::new(DIR), disk, &summary).unwrap();
        let mut reader = open_reader(sim).unwrap();
        while let Some(events) = reader.read().unwrap() {
            backfill.take(events).unwrap();
        }
        let mut events = backfill.finish().unwrap().refused.map_or(0, |(events, _)| events as usize);
        for name in sim.list(Path::new("/out")).unwrap_or_default() {
            if name.as_encoded_bytes().ends_with(b".parquet") {
                let file = disk::read_file(sim, &Path::new("/out").join(name), u64::MAX).unwrap();
                let file = SerializedFileReader::new(bytes::Bytes::from(file)).unwrap();
                events += file.get_row_iter(None).unwrap().map(Result::unwrap).count();
            }
        }
        assert_eq!(events, batch.len());
    })
});
