//! An interceptor from its keys, without an agent. The benchmark and a fuzz target use it too.

use std::path::Path;
use std::sync::Arc;

use flumen_component::{Entry, Environment, Place, Section, Value, Zone};
use flumen_host::disk::OsDisk;
use flumen_ingest::{INTERCEPTORS, Interceptor};

/// In the zone of Paris. The error has every problem as `key: message`, warnings included.
pub fn build(kind: &str, keys: &[(&str, &str)]) -> Result<Box<dyn Interceptor>, String> {
    let place = Place { file: Path::new("agent.conf").into(), line: 1 };
    let entry = |(key, value): (&str, &str)| {
        (format!("i.{key}"), Entry { value: value.to_owned(), place: place.clone() })
    };
    let entries = keys.iter().copied().chain([("type", kind)]).map(entry).collect();
    let zone = Zone::parse("Europe/Paris")?;
    let environment = Environment { zone, ..Environment::bare(Arc::new(OsDisk), 1) };
    let mut problems = Vec::new();
    let mut section = Section::new(String::new(), &entries, place, &mut problems);
    let built = INTERCEPTORS.build_within(&mut section, "i.", None, &environment);
    let problems: Vec<_> =
        problems.iter().map(|problem| format!("{}: {}", problem.key, problem.message)).collect();
    built.filter(|_| problems.is_empty()).ok_or_else(|| problems.join("\n"))
}
