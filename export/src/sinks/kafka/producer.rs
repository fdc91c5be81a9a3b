//! librdkafka's producer, and the records that it has yet to answer for.
//!
//! librdkafka tries a record for ever, so an outage gives no answer at all, and shows only in how long
//! the oldest record has waited. Answers are fetched by the sink's own thread.

use std::collections::HashMap;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_component::Printable;
use flumen_host::Instant;
use flumen_wal::OffsetSet;
use flumen_wire::kafka::ClientLog;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::record::Record;
use crate::Channel;

/// What librdkafka and we keep for a record, beside its bytes.
const OVERHEAD_BYTES: usize = 256;

/// librdkafka never forgets a topic, so the client is replaced when it has met this many.
const MAX_TOPICS: usize = 500;

/// How long the oldest record may stay the oldest before that is a stall, without an error and with one.
const PATIENCE: Duration = Duration::from_secs(15);
const PATIENCE_AFTER_ERROR: Duration = Duration::from_secs(3);
const WATCH_PERIOD: Duration = Duration::from_millis(500);

/// A client ends at once, unless it is looking up a host's name.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// How often a topic's partitions are counted at the most, and how long a broker may take over that.
const COUNTING_PERIOD: Duration = Duration::from_millis(100);
const COUNTING_TIME: Duration = Duration::from_secs(2);

/// Why a record was not stored.
pub(super) enum Failure {
    /// Through no fault of its own.
    Again,
    /// Its topic takes nothing until an operator has mended that.
    Blocked(String),
    /// It never will be.
    Refused(String),
}

pub(super) struct Producer {
    config: ClientConfig,
    /// The most that the records in flight may take.
    window_bytes: usize,
    /// Falls if a topic takes less.
    batch_bytes: usize,
    /// From the first record on.
    client: Option<Client>,
}

struct Client {
    native: BaseProducer<Answers>,
    sink_name: String,
    /// A record's place here is what librdkafka hands back.
    flights: Vec<Option<Flight>>,
    free_places: Vec<usize>,
    flying_bytes: usize,
    topics: Vec<String>,
    topic_numbers: HashMap<String, usize>,
    last_topic: usize,
    counts: HashMap<String, Count>,
    /// It takes no more, and is replaced once it has answered for all.
    is_retiring: bool,
    /// The bytes of the records whose batches were too large.
    oversize_bytes: usize,
    /// When it last had a first record or an answer.
    active_at: Instant,
    watched_at: Instant,
    /// The oldest record's offset, and since when it is that.
    oldest: Option<(u64, Instant)>,
    trouble: Option<String>,
}

/// A broker's word on a topic.
struct Count {
    partitions: usize,
    /// The end of the log when it was asked. A later event may be meant for a later partition.
    holds_before: u64,
    at: Instant,
}

#[derive(Clone, Copy)]
struct Flight {
    offset: u64,
    /// Less than it takes in a batch, and never 0.
    bytes: usize,
    topic: usize,
    is_topic_chosen: bool,
}

impl Producer {
    pub(super) fn new(mut config: ClientConfig) -> Self {
        let number = |name| config.get(name).and_then(|value| value.parse().ok()).expect("it has a default");
        let (window_kib, batch_bytes): (usize, _) =
            (number("queue.buffering.max.kbytes"), number("batch.size"));
        // Our own bound counts keys and headers too, and lets a record through that is larger than it.
        config
            .set("queue.buffering.max.kbytes", i32::MAX.to_string())
            .set("queue.buffering.max.messages", "0");
        Self { config, window_bytes: window_kib.saturating_mul(1024), batch_bytes, client: None }
    }

    /// Whether it takes another record.
    pub(super) fn has_room(&self) -> bool {
        self.has_less_than(self.window_bytes)
    }

    /// Whether it is likely to take a whole batch of the log, which then need not be read twice.
    pub(super) fn is_half_empty(&self) -> bool {
        self.has_less_than(self.window_bytes / 2)
    }

    fn has_less_than(&self, bytes: usize) -> bool {
        self.client.as_ref().is_none_or(|client| !client.is_retiring && client.flying_bytes < bytes)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.client.as_ref().is_none_or(|client| client.flying_bytes == 0)
    }

    /// Hands a record over, or returns its failure. An error is the end of the client.
    pub(super) fn send(
        &mut self,
        record: &Record<'_>,
        offset: u64,
        channel: &Channel<'_>,
    ) -> Result<Option<Failure>> {
        let client = match &mut self.client {
            Some(client) => client,
            none => {
                self.config.set("batch.size", self.batch_bytes.to_string());
                none.insert(Client::new(&self.config, channel.sink_name())?)
            }
        };
        let mut sent = client.send(record, offset);
        // That is by librdkafka's own count, which can be minutes old.
        if let (Err(Code::UnknownPartition), Some(partition)) = (sent, record.partition) {
            match client.count_partitions(record.topic, offset, channel) {
                Ok(count) if count > partition as usize => sent = client.send(record, offset),
                Ok(_) => {
                    let cause = format!("topic {} has no partition {partition}", record.topic);
                    let fail = if record.is_partition_chosen { Failure::Refused } else { Failure::Blocked };
                    return Ok(Some(fail(cause)));
                }
                Err(code) => sent = Err(code),
            }
        }
        let Err(code) = sent else { return Ok(None) };
        client.check()?;
        Ok(Some(match code {
            Code::MessageSizeTooLarge => {
                let limit = self.config.get("message.max.bytes").unwrap_or_default();
                Failure::Refused(format!(
                    "a record is over the {limit} bytes of kafka.producer.max.request.size"
                ))
            }
            _ => judge(code, record.topic),
        }))
    }

    /// Fetches the answers that have come. `fail` gets an offset, its topic, and whether a header chose that.
    pub(super) fn poll(
        &mut self,
        acknowledged: &mut OffsetSet,
        mut fail: impl FnMut(u64, &str, bool, Failure),
    ) -> Result<()> {
        let Some(client) = &mut self.client else { return Ok(()) };
        let mut run = 0..0;
        for (place, outcome) in client.answers() {
            let flight = client.land(place);
            let topic = &client.topics[flight.topic];
            let failure = match outcome {
                Ok(()) => {
                    if run.end != flight.offset {
                        acknowledged.insert(mem::replace(&mut run, flight.offset..flight.offset));
                    }
                    run.end += 1;
                    continue;
                }
                // The broker judges a batch. A record that is smaller than one may have had company.
                Err(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
                    if flight.bytes < self.batch_bytes =>
                {
                    client.oversize_bytes += flight.bytes;
                    client.is_retiring = true;
                    Failure::Again
                }
                Err(code) => judge(code, topic),
            };
            fail(flight.offset, topic, flight.is_topic_chosen, failure);
        }
        if !run.is_empty() {
            acknowledged.insert(run);
            client.native.context().log.clear();
        }
        client.check()?;
        client.watch();
        if client.is_retiring && client.flying_bytes == 0 {
            if client.oversize_bytes > 0 {
                self.batch_bytes = self.batch_bytes.min(client.oversize_bytes).div_ceil(2);
                let (name, bytes) = (Printable(&client.sink_name), self.batch_bytes);
                tracing::info!(
                    "sink {name}: a batch was too large for its topic; they now have up to {bytes} bytes"
                );
            }
            self.close();
        }
        Ok(())
    }

    /// How soon to look for answers, if any are due: the longer none has come, the later.
    pub(super) fn next_poll(&self) -> Option<Duration> {
        let client = self.client.as_ref().filter(|client| client.flying_bytes > 0 || client.is_retiring)?;
        Some((client.active_at.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)))
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        self.client.as_ref()?.trouble.as_deref()
    }

    /// Why records are still in flight.
    pub(super) fn silence(&self) -> String {
        self.client.as_ref().map(Client::silence).unwrap_or_default()
    }

    /// Forgets the records in flight, which a broker may store all the same.
    pub(super) fn close(&mut self) {
        let Some(client) = self.client.take() else { return };
        let (done, ended) = mpsc::channel::<()>();
        if std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop((client, done))).is_ok()
        {
            let _ = ended.recv_timeout(CLOSING_TIME);
        }
    }
}

/// What an error means for the record that got it.
fn judge(code: Code, topic: &str) -> Failure {
    let refused = |what: &str| Failure::Refused(format!("topic {topic} {what}"));
    let blocked = |what: &str| Failure::Blocked(format!("topic {topic} {what}"));
    match code {
        Code::InvalidDifferentRecord => Failure::Again,
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            refused("refuses a record as too large; see its max.message.bytes")
        }
        Code::InvalidRecord => {
            refused("refuses a record as invalid: a compacted topic wants a key, and times have bounds")
        }
        Code::InvalidTimestamp => refused("refuses a record's time as too far from the present"),
        Code::InvalidTopic => refused("is not one that clients may write to"),
        Code::UnknownTopic | Code::UnknownTopicOrPartition => blocked("does not exist; create it"),
        Code::TopicAuthorizationFailed => blocked("is denied to this client; allow it to write there"),
        _ => blocked(&format!("takes no records: {code}")),
    }
}

impl Client {
    fn new(config: &ClientConfig, sink_name: &str) -> Result<Self> {
        let answers = Answers { log: ClientLog::new(format!("sink {sink_name}")), inbox: Mutex::default() };
        Ok(Self {
            native: config.create_with_context(answers).context("cannot start Kafka's client")?,
            sink_name: sink_name.to_owned(),
            flights: Vec::new(),
            free_places: Vec::new(),
            flying_bytes: 0,
            topics: Vec::new(),
            topic_numbers: HashMap::new(),
            last_topic: 0,
            counts: HashMap::new(),
            is_retiring: false,
            oversize_bytes: 0,
            active_at: Instant::now(),
            watched_at: Instant::now(),
            oldest: None,
            trouble: None,
        })
    }

    fn send(&mut self, record: &Record<'_>, offset: u64) -> Result<(), Code> {
        let (topic, place) = (self.topic_number(record.topic), self.free_places.last().copied());
        let add =
            |all: OwnedHeaders, (key, value): &(&str, &str)| all.insert(Header { key, value: Some(*value) });
        let native = BaseRecord {
            topic: record.topic,
            partition: record.partition,
            payload: Some(record.value),
            key: record.key,
            timestamp: record.timestamp,
            headers: (!record.headers.is_empty())
                .then(|| record.headers.iter().fold(OwnedHeaders::new(), add)),
            delivery_opaque: place.unwrap_or(self.flights.len()),
        };
        self.native.send(native).map_err(|(error, _)| code_of(&error))?;

        let header_bytes: usize = record.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let bytes = 1 + record.value.len() + record.key.map_or(0, str::len) + header_bytes;
        let flight = Some(Flight { offset, bytes, topic, is_topic_chosen: record.is_topic_chosen });
        match self.free_places.pop() {
            Some(place) => self.flights[place] = flight,
            None => self.flights.push(flight),
        }
        if self.flying_bytes == 0 {
            self.active_at = Instant::now();
        }
        self.flying_bytes += bytes + OVERHEAD_BYTES;
        Ok(())
    }

    /// How many partitions a topic had at some time after the event at `offset` came. librdkafka learns it too.
    fn count_partitions(&mut self, topic: &str, offset: u64, channel: &Channel<'_>) -> Result<usize, Code> {
        match self.counts.get(topic) {
            Some(count) if offset < count.holds_before => return Ok(count.partitions),
            // The answer then serves all that came meanwhile, so this does not bound the rate of events.
            Some(count) => flumen_host::thread::sleep(COUNTING_PERIOD.saturating_sub(count.at.elapsed())),
            None => {}
        }
        let holds_before = channel.log.offsets().end;
        let metadata = self.native.client().fetch_metadata(Some(topic), COUNTING_TIME);
        let metadata = metadata.map_err(|error| code_of(&error))?;
        let found = metadata.topics().first().ok_or(Code::UnknownTopic)?;
        if let Some(error) = found.error() {
            return Err(error.into());
        }
        let partitions = found.partitions().len();
        self.counts.insert(topic.to_owned(), Count { partitions, holds_before, at: Instant::now() });
        Ok(partitions)
    }

    fn land(&mut self, place: usize) -> Flight {
        let flight = self.flights[place].take().expect("librdkafka answers once for each record");
        self.free_places.push(place);
        self.flying_bytes -= flight.bytes + OVERHEAD_BYTES;
        flight
    }

    fn topic_number(&mut self, name: &str) -> usize {
        if self.topics.get(self.last_topic).is_none_or(|last| last != name) {
            self.last_topic = self.topic_numbers.get(name).copied().unwrap_or_else(|| {
                self.topic_numbers.insert(name.to_owned(), self.topics.len());
                self.topics.push(name.to_owned());
                self.is_retiring |= self.topics.len() >= MAX_TOPICS;
                self.topics.len() - 1
            });
        }
        self.last_topic
    }

    fn answers(&mut self) -> Vec<Answer> {
        let context = self.native.context();
        // A poll that does not wait takes one of librdkafka's events, and does not say whether there was any.
        while {
            self.native.poll(Duration::ZERO);
            mem::take(&mut context.inbox().has_news)
        } {}
        let answers = mem::take(&mut context.inbox().answers);
        if !answers.is_empty() {
            self.active_at = Instant::now();
        }
        answers
    }

    /// Fails if the client has given up, as it does when it cannot keep its records in sequence.
    fn check(&self) -> Result<()> {
        match self.native.client().fatal_error() {
            Some((Code::ClusterAuthorizationFailed, cause)) => {
                bail!("{cause}; allow idempotent writes, or set kafka.producer.enable.idempotence = false")
            }
            Some((_, cause)) => bail!("Kafka's client has given up: {cause}"),
            None => Ok(()),
        }
    }

    /// Looks whether the oldest record is stuck, which also finds one partition that is down among many.
    fn watch(&mut self) {
        if self.flying_bytes == 0 {
            (self.oldest, self.trouble) = (None, None);
        } else if self.watched_at.elapsed() >= WATCH_PERIOD {
            self.watched_at = Instant::now();
            let offset = self.flights.iter().flatten().map(|flight| flight.offset).min();
            if self.oldest.map(|(oldest, _)| oldest) != offset {
                (self.oldest, self.trouble) = (offset.map(|offset| (offset, Instant::now())), None);
            }
            let has_error = self.trouble.is_some() || self.native.context().log.cause().is_some();
            let patience = if has_error { PATIENCE_AFTER_ERROR } else { PATIENCE };
            if self.oldest.is_some_and(|(_, since)| since.elapsed() >= patience) {
                self.trouble = Some(self.silence());
            }
        }
    }

    fn silence(&self) -> String {
        let oldest = self.flights.iter().flatten().min_by_key(|flight| flight.offset);
        let topic = oldest.map_or("", |flight| &self.topics[flight.topic]);
        let cause = self.native.context().log.cause();
        let cause = cause.as_deref().unwrap_or("its leader is silent, or too few replicas are in sync");
        format!("no broker acknowledges records for topic {topic}: {cause}")
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

/// A record's place, and what became of it.
type Answer = (usize, Result<(), Code>);

/// Takes what a poll brings.
struct Answers {
    log: ClientLog,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    answers: Vec<Answer>,
    has_news: bool,
}

impl Answers {
    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Answers {
    fn log(&self, level: RDKafkaLogLevel, kind: &str, message: &str) {
        self.inbox().has_news = true;
        self.log.log(level, kind, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.inbox().has_news = true;
        self.log.error(error, reason);
    }
}

impl ProducerContext for Answers {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, place: usize) {
        let mut inbox = self.inbox();
        inbox.answers.push((place, result.as_ref().map(drop).map_err(|(error, _)| code_of(error))));
        inbox.has_news = true;
    }
}
