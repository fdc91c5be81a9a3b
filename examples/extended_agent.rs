//! An agent with a source, an interceptor, a serializer and a sink of its own.
//!
//! ```sh
//! cargo run --example extended_agent -- agent -f examples/extended-agent.conf --drain
//! ```

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use flumen::component::{Kind, settings};
use flumen::export::{Channel, SERIALIZERS, SINKS, Serializer, Sink};
use flumen::ingest::{self, INTERCEPTORS, Interceptor, Outlet, SOURCES, Source, Until, Verdict};
use flumen::wal::{self, Batch, Events};

fn main() -> ExitCode {
    SOURCES.add(&SQUARES);
    INTERCEPTORS.add(&PARITY);
    SERIALIZERS.add(&TABLE);
    SINKS.add(&TERMINAL);
    flumen::main()
}

static SQUARES: Kind<Box<dyn Source>> = Kind {
    names: &["squares"],
    about: "Square numbers, each once however often the agent is killed.",
    keys: Squares::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(Squares::read(section)?)),
};

settings! {
    struct Squares {
        /// How many there are.
        count: u16 = "count" or "10",
    }
}

impl Source for Squares {
    fn origin(&self) -> String {
        format!("{} squares", self.count)
    }

    fn run(&mut self, mut outlet: Outlet, _: Until) -> Result<()> {
        let key = format!("squares/{}", outlet.source_name());
        let mut done: u64 = outlet.position(&key, 0)?;
        while done < self.count.into() && outlet.wait_for_room() {
            // A crash may have left one channel ahead of another. A batch ends where that one is.
            let end = outlet.next_stop(&key, done).unwrap_or(done + 100).min(self.count.into());
            let mut batch = Batch::new();
            (done..end).for_each(|number| batch.push((number * number).to_string().as_bytes()));
            outlet.send_to(&batch, &key, &end)?;
            done = end;
        }
        Ok(())
    }
}

static PARITY: Kind<Box<dyn Interceptor>> = Kind {
    names: &["parity"],
    about: "Sets the header `parity` to `even` or `odd`.",
    keys: &[],
    ignored: &[],
    build: |_, _| Some(Box::new(Parity)),
};

struct Parity;

impl Interceptor for Parity {
    fn intercept(&mut self, event: &mut ingest::Event<'_>) -> Verdict {
        let Some(&digit @ b'0'..=b'9') = event.body().last() else {
            return Verdict::Refuse("it is not a number".into());
        };
        event.headers.set("parity", if digit % 2 == 0 { "even" } else { "odd" });
        Verdict::Keep
    }
}

static TABLE: Kind<Box<dyn Serializer>> = Kind {
    names: &["table"],
    about: "Each event's offset and body, under the names of these columns.",
    keys: &[],
    ignored: &[],
    build: |_, _| Some(Box::new(Table)),
};

struct Table;

impl Serializer for Table {
    fn head(&self) -> &[u8] {
        b"offset\tbody\n"
    }

    fn write(&self, event: wal::Event<'_>, out: &mut Vec<u8>) {
        out.extend(format!("{}\t{}\n", event.offset(), event.body().escape_ascii()).as_bytes());
    }
}

static TERMINAL: Kind<Box<dyn Sink>> = Kind {
    names: &["terminal"],
    about: "Prints each body.",
    keys: &[],
    ignored: &[],
    build: |_, _| Some(Box::new(Terminal)),
};

struct Terminal;

impl Sink for Terminal {
    fn destination(&self) -> String {
        "standard output".into()
    }

    /// After an error the events come again, so they are called delivered only at the end.
    fn write(&mut self, events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        let mut out = std::io::stdout().lock();
        events.iter().try_for_each(|event| writeln!(out, "{}", event.body().escape_ascii()))?;
        channel.deliver(events.offsets().into())
    }
}
