//! Sources on a simulated machine, whose power can be cut.

mod restart;
mod spooling;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Entry, Environment, Place, Section, Stop};
use flumen_host::disk::{Access, Disk};
use flumen_host::sim::SimDisk;
use flumen_host::thread::sleep;
use flumen_ingest::{Outlet, Routing, SOURCES, Until};
use flumen_wal::{Log, Options};

fn lines(name: &str, numbers: Range<u32>) -> String {
    numbers.map(|number| format!("{name} {number:04} GET /index.html HTTP/1.1 200\n")).collect()
}

/// Replaces the content, and keeps the inode if there is one.
fn write(disk: &SimDisk, path: &str, text: &str) {
    sleep(Duration::from_secs(1));
    let mut file =
        disk.edit(Path::new(path)).or_else(|_| disk.create(Path::new(path), Access::Owner)).unwrap();
    file.truncate(0)
        .and_then(|()| file.write_at(text.as_bytes(), 0))
        .and_then(|()| file.sync("test"))
        .unwrap();
    disk.sync_dir(Path::new(path).parent().unwrap(), "test").unwrap();
}

/// Runs a source to its present end. Returns the bodies that this added to its logs, and all that they have.
fn drain(disk: Arc<dyn Disk>, dirs: &[&str], keys: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
    let place = Place { file: Path::new("flume.conf").into(), line: 1 };
    let entry = |(key, value): &(&str, &str)| {
        (format!("r.{key}"), Entry { value: (*value).into(), place: place.clone() })
    };
    let (entries, mut problems) = (BTreeMap::from_iter(keys.iter().map(entry)), Vec::new());
    let environment = Environment::bare(Arc::clone(&disk), 8);
    let mut section = Section::new("r.".into(), &entries, place, &mut problems);
    let mut source = SOURCES
        .find(&mut section, "type", None)
        .and_then(|kind| kind.configure(&mut section, &environment))
        .unwrap();
    let routing = Routing::read(
        &mut section,
        Some(&Vec::from_iter(dirs.iter().map(|dir| dir.to_string()))),
        &environment,
    )
    .unwrap();

    let options = Options { disk, segment_bytes: 1 << 16, ..Options::default() };
    let logs =
        Vec::from_iter(dirs.iter().map(|dir| Arc::new(Log::open(Path::new(dir), options.clone()).unwrap())));
    let ends = Vec::from_iter(logs.iter().map(|log| log.offsets().end));
    let outlet =
        Outlet::new("r".into(), logs.clone(), logs.iter().map(|log| log.id()).collect(), Stop::default());
    let mut outlet = outlet.routed(routing, |_| Box::new(|_, _, _| panic!("nothing is refused")));
    source.start(&mut outlet).and_then(|()| source.run(outlet, Until::PresentEnd)).unwrap();

    let (mut added, mut all) = (Vec::new(), Vec::new());
    for (log, end) in logs.iter().zip(ends) {
        let mut reader = log.reader();
        while let Some(events) = reader.read().unwrap() {
            let body = |event: flumen_wal::Event<'_>| String::from_utf8(event.body().into()).unwrap();
            added.extend(events.within(end..u64::MAX).iter().map(body));
            all.extend(events.iter().map(body));
        }
    }
    (added, all)
}
