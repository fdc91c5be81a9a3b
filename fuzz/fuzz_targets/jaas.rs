//! Any text as a JAAS line and as a JAAS file. What is read comes back the same when written out and read again.

#![no_main]

#[path = "../../wire/src/kafka/jaas.rs"]
mod jaas;

use jaas::Module;
use libfuzzer_sys::fuzz_target;

fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r")
    )
}

fn written(Module { class, options }: &Module) -> String {
    let options: String =
        options.iter().map(|(name, value)| format!(" {}={}", quoted(name), quoted(value))).collect();
    format!("{} required{options};\n", quoted(class))
}

fuzz_target!(|text: &str| {
    for read in [jaas::modules(text), jaas::entry(text, "K")] {
        match read {
            Ok(modules) => {
                let line: String = modules.iter().map(written).collect();
                assert!(jaas::modules(&line).as_ref() == Ok(&modules));
                assert!(jaas::entry(&format!("A {{ a optional; }}; K {{ {line} }};"), "K") == Ok(modules));
            }
            // It quotes nothing, so it is short however long the text.
            Err(message) => assert!(message.starts_with("line ") && message.len() < 80),
        }
    }
});
