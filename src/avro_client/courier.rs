//! Takes lines through a small log in the temporary folder to a sink. So the client retries, splits batches
//! and avoids repeats just as an agent does.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flumen_component::SinkMeter;
use flumen_export::{Crew, DeadLetters, Ending, Graveyard, Health, NamedSink, Sink};
use flumen_host::now_ms;
use flumen_ingest::Lines;
use flumen_wal::{Batch, Error, Log, Options};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::progress::Progress;
use crate::words::count;

const SINK: &str = "avro-client";

/// How far reading may be ahead of delivery.
const LOG_BYTES: u64 = 64 << 20;

const POLL: Duration = Duration::from_millis(2);
const INPUT_POLL: Duration = Duration::from_millis(50);

pub(super) struct Courier {
    log: Arc<Log>,
    headers: Vec<(String, String)>,
    retry_ms: i64,
    meter: Arc<SinkMeter>,
    ending: Ending,
    delivery: JoinHandle<Result<()>>,
    is_interrupted: Arc<AtomicBool>,
    progress: Progress,
    /// Last, so that it is removed once the log is closed.
    _dir: TempDir,
}

impl Courier {
    pub(super) fn start(
        sink: Box<dyn Sink>,
        headers: Vec<(String, String)>,
        retry_seconds: u32,
    ) -> Result<Self> {
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&is_interrupted))
                .context("cannot listen for signals")?;
        }
        let dir = tempfile::tempdir().context("cannot make a temporary folder")?;
        let options = Options {
            max_bytes: Some(LOG_BYTES),
            min_free_bytes: Some(0),
            retention_bytes: Some(0),
            ..Options::default()
        };
        let (log, meter) =
            (Arc::new(Log::open(&dir.path().join("log"), options)?), Arc::<SinkMeter>::default());
        let crew = Crew {
            sinks: vec![NamedSink { name: SINK.into(), sink, meter: Arc::clone(&meter), cap: None }],
            groups: Vec::new(),
            recovery_meter: Arc::default(),
            graveyard: Arc::new(Graveyard::new(u64::MAX)),
        };
        let ending = Ending::default();
        let (their_log, their_ending) = (Arc::clone(&log), ending.clone());
        let delivery =
            thread::Builder::new().spawn(move || flumen_export::deliver(&their_log, crew, &their_ending))?;
        let (retry_ms, progress) = (1000 * i64::from(retry_seconds), Progress::new(true));
        Ok(Self { log, headers, retry_ms, meter, ending, delivery, is_interrupted, progress, _dir: dir })
    }

    /// Returns once all lines of `input` have arrived.
    pub(super) fn send(&mut self, input: impl Read + Send + 'static) -> Result<()> {
        let batches = read_ahead(input)?;
        loop {
            match batches.recv_timeout(INPUT_POLL) {
                Ok(batch) => self.append(batch.context("cannot read the input")?)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.check()?;
        }
        while self.log.backlog() > 0 {
            self.check().map(|()| thread::sleep(POLL))?;
        }
        let refused = self.log.inspect(DeadLetters::all)?;
        let Some(first) = refused.first() else { return Ok(()) };
        bail!(
            "{} could not be sent: {}",
            count(refused.iter().map(|entry| entry.events).sum(), "line"),
            first.reason
        )
    }

    /// Returns how many events have arrived.
    pub(super) fn finish(self) -> u64 {
        self.ending.stop.raise();
        let _noticed_before = self.delivery.join();
        self.meter.delivered.get()
    }

    fn append(&mut self, mut batch: Batch<'_>) -> Result<()> {
        self.headers.iter().for_each(|(name, value)| batch.share_header(name, value));
        loop {
            match self.log.submit(&batch, &[]) {
                Err(Error::Full) if self.log.backlog() > 0 => self.check().map(|()| thread::sleep(POLL))?,
                Err(Error::Full) => {
                    self.log.flush().and_then(|()| self.log.maintain())?;
                    ensure!(self.log.has_room(), "the temporary folder is full; set TMPDIR to another");
                }
                submitted => return Ok(submitted.map(drop)?),
            }
        }
    }

    /// Fails if it is time to give up.
    fn check(&mut self) -> Result<()> {
        self.progress.show(format_args!("sent {}", count(self.meter.delivered.get(), "event")));
        self.log.check()?;
        ensure!(!self.is_interrupted.load(Ordering::Relaxed), "it was interrupted");
        ensure!(!self.delivery.is_finished(), "the sink has ended");
        match self.log.inspect(|state| Health::of(SINK, state))? {
            Health { stalled_since_ms: Some(since_ms), error: Some((_, cause)), .. }
                if now_ms() - since_ms >= self.retry_ms =>
            {
                bail!("{cause}")
            }
            _ => Ok(()),
        }
    }
}

/// On a thread that is never waited for, since standard input may never end.
fn read_ahead(input: impl Read + Send + 'static) -> io::Result<Receiver<io::Result<Batch<'static>>>> {
    let (send, batches) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || {
        let mut lines = Lines::new(input);
        while lines
            .next_batch()
            .transpose()
            .is_some_and(|batch| send.send(batch.map(Batch::into_owned)).is_ok())
        {}
    })?;
    Ok(batches)
}
