//! The `lua` interceptor: a script in a sandbox, with limits on its time and memory.

mod budget;
mod json;
mod machine;
mod matcher;
mod strings;

use std::path::PathBuf;
use std::time::Duration;

use flumen_component::{Environment, Kind, Section, settings};

use super::{Interceptor, Verdict};
use crate::Event;
use budget::Limits;
use machine::{Machine, Script};

/// The interpreter and its libraries need part of it.
const MIN_MEMORY_BYTES: usize = 1 << 20;

settings! {
    struct Settings {
        /// Lua 5.4 that defines `function intercept(event)`.
        script: Option<String> = "script",
        /// A file with the script, which is read when the configuration is.
        file: Option<PathBuf> = "scriptFile",
        /// The milliseconds of processor time for one event.
        max_millis: u64 = "maxMillis" or "100",
        /// The bytes that the script may hold, the event included.
        max_memory: usize = "maxMemory" or "67108864",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["lua"],
    about: "Runs a script on each event. One on which it fails or reaches a limit becomes a dead letter.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Interceptor>> {
    let Settings { script, file, max_millis, max_memory } = Settings::read(section)?;
    if max_millis == 0 {
        return section.refuse("maxMillis", "must be 1 or more");
    }
    if max_memory < MIN_MEMORY_BYTES {
        return section.refuse("maxMemory", format_args!("must be {MIN_MEMORY_BYTES} bytes or more"));
    }
    let limits = Limits { time: Duration::from_millis(max_millis), memory_bytes: max_memory };
    let (key, script) = match (script, file) {
        (Some(text), None) => ("script", Script { name: "script".into(), text: text.into() }),
        (None, Some(path)) if environment.is_check && !path.exists() => {
            section.warn(
                "scriptFile",
                format_args!("{} is not on this host, so it is not checked", path.display()),
            );
            return Some(Box::new(Scripted { machine: None, script: Script::default(), limits }));
        }
        (None, Some(path)) => {
            let text =
                std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()));
            let name = path.file_name().unwrap_or_default().display().to_string();
            ("scriptFile", Script { name, text: section.check("scriptFile", text)? })
        }
        (Some(_), Some(_)) => return section.refuse("script", "cannot be set with scriptFile; remove one"),
        (None, None) => return section.refuse("script", "or scriptFile must be set"),
    };
    let machine = Machine::start(&script, limits).map_err(|error| limits.explain(&error));
    Some(Box::new(Scripted { machine: Some(section.check(key, machine)?), script, limits }))
}

struct Scripted {
    script: Script,
    limits: Limits,
    machine: Option<Machine>,
}

impl Scripted {
    fn run(&mut self, event: &mut Event<'_>) -> mlua::Result<Verdict> {
        match &mut self.machine {
            Some(machine) => machine.run(event),
            none => none.insert(Machine::start(&self.script, self.limits)?).run(event),
        }
    }
}

impl Interceptor for Scripted {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        self.run(event).unwrap_or_else(|error| {
            // What the script has kept in its variables would leave no room for later events.
            if budget::is_out_of_memory(&error) {
                self.machine = None;
            }
            Verdict::Refuse(self.limits.explain(&error))
        })
    }
}
