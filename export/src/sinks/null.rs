//! The `null` sink.

use anyhow::Result;
use flumen_component::{Ignored, Kind};
use flumen_wal::Events;

use crate::{Channel, Sink};

pub(crate) const KIND: Kind<Box<dyn Sink>> = Kind {
    names: &["null", "org.apache.flume.sink.NullSink"],
    about: "Discards events. They stay in the log while retention lasts.",
    keys: &[],
    ignored: &[
        Ignored::batch_sizes(&["batchSize"]),
        Ignored { keys: &["logEveryNEvents"], reason: "monitoring has the count" },
    ],
    build: |_, _| Some(Box::new(Null)),
};

struct Null;

impl Sink for Null {
    fn destination(&self) -> String {
        "nowhere".into()
    }

    fn write(&mut self, events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        channel.deliver(events.offsets().into())
    }
}
