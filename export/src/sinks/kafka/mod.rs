//! The `kafka` sink.
//!
//! | Part | Job |
//! |---|---|
//! | `keys` | Flume's keys |
//! | `record` | The topic, partition, key and bytes of an event |
//! | `producer` | librdkafka, and the records that it has yet to answer for |
//! | `blocked` | The events of topics that take none for now |
//!
//! An event that the sink holds is in one of five places: unsent, in flight, blocked, refused or
//! acknowledged. Only in flight does it take memory; elsewhere it is an offset, and is read again.

mod blocked;
mod keys;
mod producer;
mod record;

use std::mem;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use flumen_host::{Instant, thread};
use flumen_wal::{Error, Events, OffsetSet, Reader};

use crate::rolling::Refused;
use crate::{Channel, Pace, Sink};
use blocked::Blocked;
pub(crate) use keys::KIND;
pub use keys::{KAFKA_CHANNEL_KEYS, kafka_channel_sink};
use producer::{Failure, Producer};
use record::Recorder;

/// Acknowledgements are gathered for this long under load, since recording them takes a sync.
const RECORDING_PERIOD: Duration = Duration::from_millis(50);

/// How long a stop waits for the records in flight. The agent has nine seconds for everything.
const LAST_WAIT: Duration = Duration::from_secs(4);

struct Kafka {
    destination: String,
    recorder: Recorder,
    producer: Producer,
    held: Held,
}

#[derive(Default)]
struct Held {
    /// To be sent before any other, as soon as the producer has room.
    unsent: OffsetSet,
    reader: Option<Reader>,
    blocked: Blocked,
    refused: Refused,
    acknowledged: OffsetSet,
    recorded_at: Option<Instant>,
}

impl Held {
    fn fail(&mut self, offset: u64, topic: &str, is_chosen: bool, failure: Failure) {
        let alone = offset..offset + 1;
        match failure {
            Failure::Again => self.unsent.insert(alone),
            Failure::Blocked(cause) if self.blocked.can_hold(topic) || !is_chosen => {
                return self.blocked.block(topic, is_chosen, offset, cause);
            }
            Failure::Blocked(reason) | Failure::Refused(reason) => self.refused.add(&alone.into(), reason),
        }
        self.blocked.release(|probe| probe == offset, &mut self.unsent);
    }
}

impl Kafka {
    /// Sends as many of `events` as there is room for, and leaves the rest unsent.
    fn send(&mut self, events: Events<'_>, channel: &Channel<'_>) -> Result<()> {
        let Self { recorder, producer, held, .. } = self;
        for (index, event) in events.iter().enumerate() {
            let offset = event.offset();
            // A topic that is released has older events.
            if !producer.has_room() || held.unsent.first().is_some_and(|first| first < offset) {
                held.unsent.insert(offset..events.offsets().end);
                break;
            }
            if index == 0 || !events.share_all_headers() {
                recorder.address(event, index == 0, channel)?;
            }
            match recorder.record(event) {
                Ok(record) if held.blocked.holds_back(record.topic, offset) => {}
                Ok(record) => {
                    if let Some(failure) = producer.send(&record, offset, channel)? {
                        held.fail(offset, record.topic, record.is_topic_chosen, failure);
                    }
                }
                Err(reason) => held.fail(offset, "", false, Failure::Refused(reason.to_owned())),
            }
        }
        Ok(())
    }

    fn send_unsent(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        while self.producer.has_room() {
            let Some(run) = self.held.unsent.runs().next() else {
                self.held.reader = None;
                break;
            };
            let mut reader = self.held.reader.take().unwrap_or_else(|| channel.reader());
            reader.seek(run.start);
            match reader.read_before(run.end) {
                Ok(Some(events)) => {
                    self.held.unsent.remove(events.offsets());
                    self.send(events, channel)?;
                }
                Ok(None) => bail!("the log has no event {}", run.start),
                Err(Error::Damaged(mut damage)) => {
                    damage.offsets.end = damage.offsets.end.min(run.end);
                    channel.write_off(&damage)?;
                    self.held.unsent.remove(damage.offsets.clone());
                    self.held.blocked.release(|probe| damage.offsets.contains(&probe), &mut self.held.unsent);
                }
                Err(error) => return Err(error.into()),
            }
            self.held.reader = Some(reader);
        }
        Ok(())
    }

    /// Takes the producer's answers. What was acknowledged is recorded even if the producer has failed.
    fn collect(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        let (held, mut fresh) = (&mut self.held, OffsetSet::default());
        let polled = self.producer.poll(&mut fresh, |offset, topic, is_chosen, failure| {
            held.fail(offset, topic, is_chosen, failure)
        });
        held.blocked.release(|probe| !fresh.within(probe..probe + 1).is_empty(), &mut held.unsent);
        held.acknowledged.merge(&fresh);
        let is_due = held.recorded_at.is_none_or(|at| at.elapsed() >= RECORDING_PERIOD);
        if is_due || polled.is_err() || self.producer.is_idle() {
            self.record(channel)?;
        }
        polled
    }

    fn record(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        self.held.recorded_at = Some(Instant::now());
        channel.deliver(mem::take(&mut self.held.acknowledged))
    }

    /// Passes an error on, after recording what need not be sent again.
    fn give_up(&mut self, error: anyhow::Error, channel: &mut Channel<'_>) -> Result<()> {
        self.collect(channel).and(self.record(channel)).and(Err(error))
    }

    /// Waits a little for the records in flight, each of which would otherwise be sent twice.
    fn finish(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        let began = Instant::now();
        while let Some(pause) = self.producer.next_poll()
            && began.elapsed() < LAST_WAIT
            && self.producer.trouble().is_none()
        {
            thread::sleep(pause);
            self.collect(channel)?;
        }
        self.record(channel)?;
        self.held.refused.tend(Pace::Stop, channel)?;
        ensure!(self.producer.is_idle(), "{}", self.producer.silence());
        Ok(())
    }
}

impl Sink for Kafka {
    fn destination(&self) -> String {
        self.destination.clone()
    }

    fn write(&mut self, events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        self.send(events, channel).or_else(|error| self.give_up(error, channel))
    }

    fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        self.collect(channel)?;
        if pace == Pace::Stop {
            return self.finish(channel).map(|()| None);
        }
        let Held { blocked, refused, unsent, .. } = &mut self.held;
        // A drain waits for them. A log that fills up must not stop intake for one sender's mistake.
        if let Pace::Flush(end) = pace
            && end < u64::MAX
        {
            blocked.give_up_chosen(end, |offsets, reason| refused.add(offsets, reason));
        }
        let burial = refused.tend(pace, channel)?;
        blocked.probe(unsent);
        self.send_unsent(channel).or_else(|error| self.give_up(error, channel))?;
        let poll = self.producer.next_poll().map(|pause| Instant::now() + pause);
        Ok([poll, self.held.blocked.next_probe(), burial].into_iter().flatten().min())
    }

    fn has_room(&self) -> bool {
        let Held { unsent, blocked, refused, .. } = &self.held;
        self.producer.is_half_empty() && unsent.is_empty() && blocked.has_room() && refused.has_room()
    }

    fn trouble(&self) -> Option<&str> {
        self.producer.trouble().or(self.held.blocked.trouble()).or(self.held.refused.trouble())
    }

    fn abandon(&mut self) {
        self.producer.close();
        self.held = Held::default();
    }
}
