//! Tells the operator how the logs are doing.

use std::sync::Arc;

use flumen_component::Printable;
use flumen_wal::Log;

use crate::progress::Progress;

pub(super) struct Watch {
    channels: Vec<Watched>,
    progress: Progress,
}

struct Watched {
    name: String,
    log: Arc<Log>,
    was_full: bool,
}

impl Watch {
    pub(super) fn new(channels: impl Iterator<Item = (String, Arc<Log>)>, shows_progress: bool) -> Self {
        let channels = channels.map(|(name, log)| Watched { name, log, was_full: false }).collect();
        Self { channels, progress: Progress::new(shows_progress) }
    }

    pub(super) fn report(&mut self) {
        for Watched { name, log, was_full } in &mut self.channels {
            let (name, is_full) = (Printable(&*name), !log.has_room());
            match (std::mem::replace(was_full, is_full), is_full) {
                (false, true) => tracing::warn!(
                    "channel {name} is at maxBytes, or its disk at minimumRequiredSpace: \
                     intake waits ({} events undelivered)",
                    log.backlog()
                ),
                (true, false) => tracing::info!("channel {name} has room again"),
                _ => {}
            }
        }
        let waiting: u64 = self.channels.iter().map(|channel| channel.log.backlog()).sum();
        self.progress.show(format_args!("draining: {waiting} events to deliver"));
    }
}
