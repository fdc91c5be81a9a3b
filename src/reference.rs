//! The reference page, from the components' own declarations.

use flumen_component::{Ignored, Key, Registry};
use flumen_export::{Cap, PROCESSORS, SERIALIZERS, SINKS};
use flumen_ingest::{INTERCEPTORS, SELECTORS, SOURCES};

use crate::channel::CHANNELS;

const INTRODUCTION: &str = "# Reference

Every type and key, generated from the components' declarations by
`cargo run --example reference > docs/reference.md`. A key follows `<agent>.<sources|channels|sinks|sinkgroups>.<name>.`.
Each component also has `type`, which a sink group calls `processor.type`; a source has `channels`, and a sink `channel`. A source lists its
`interceptors`, whose keys follow its `interceptors.<name>.`, as a selector's follow its `selector.`.
[configuration.md](configuration.md) has the file's syntax.
";

/// The text of `docs/reference.md`.
pub fn reference() -> String {
    [
        INTRODUCTION.to_owned(),
        kinds("Source", &SOURCES),
        kinds("Interceptor", &INTERCEPTORS),
        kinds("Selector", &SELECTORS),
        kinds("Channel", &CHANNELS),
        format!("\n## Every sink\n{}", table(Cap::KEYS)),
        kinds("Sink", &SINKS),
        kinds("Sink group", &PROCESSORS),
        kinds("Serializer", &SERIALIZERS),
    ]
    .concat()
}

fn kinds<T>(title: &str, registry: &Registry<T>) -> String {
    let code = |names: &mut dyn Iterator<Item = &&str>| {
        names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    };
    let mut page = String::new();
    for kind in registry.kinds() {
        page += &format!(
            "\n## {title} {}\n\n{}\n",
            code(&mut kind.names.iter().filter(|name| !name.contains('.'))),
            kind.about
        );
        if !kind.keys.is_empty() {
            page += &table(kind.keys);
        }
        if !kind.ignored.is_empty() {
            page += "\nAccepted, with no effect:\n\n";
        }
        for Ignored { keys, reason } in kind.ignored {
            page += &format!("- {}: {reason}.\n", code(&mut keys.iter()));
        }
    }
    page
}

fn table(keys: &[Key]) -> String {
    let mut table = "\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n".to_owned();
    for key in keys {
        let unset = if key.is_required { "required" } else { "" };
        let default = key.default.map_or(unset.to_owned(), |default| format!("`{default}`"));
        table += &format!("| `{}` | {} | {default} | {} |\n", key.name, key.value_type, key.help.trim());
    }
    table
}
