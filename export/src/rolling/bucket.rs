//! One bucket: the events that share a folder, a file prefix and a shape.
//!
//! Its uncommitted events are in its open file, or wait in the log as a set of offsets. Those in
//! the file are always the older ones.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::BytesMut;
use flumen_component::Retry;
use flumen_host::Instant;
use flumen_wal::{Events, OffsetSet};

use super::closer::Ended;
use super::commit::{self, Attempt, Intent};
use super::gathered::{Gathered, carve};
use super::policy::Size;
use super::{Destination, Ledger, Naming, Roll};
use crate::format::Encoder;
use crate::store::{Upload, concerns_one_path, split};

/// What a set of offsets takes for each run, and for each page that it has any in.
const RUN_BYTES: u64 = 3;
const PAGE_BYTES: u64 = 72;
const PAGE_OFFSETS: u64 = 1 << 16;

pub(super) struct Bucket {
    attempt: Attempt,
    is_attempt_stored: bool,
    /// What follows the time in a final name.
    final_tail: String,
    last_stamp: u128,
    file: Option<OpenFile>,
    pub waiting: OffsetSet,
    pub waiting_size: Size,
    /// The most that the format has been seen to add to a waiting event.
    overhead: u64,
    /// What it adds to each file. 0 until an event has waited.
    head_bytes: u64,
    /// During a pass, the room for its files if those are [`Gathered`].
    pub memory: Option<BytesMut>,
    /// When its oldest uncommitted event came, and its newest.
    pub first_event_at: Instant,
    pub last_event_at: Instant,
    /// The runs that have come since it last held nothing, and where the last one ended.
    runs: u64,
    end_offset: u64,
    /// In-use files that are void, and not yet removed.
    pub strays: Vec<String>,
    pub retry: Retry,
    /// Why its path can never be written. Its events then wait for when a file would have ended.
    pub refusal: Option<String>,
}

struct OpenFile {
    encoder: Encoder<Box<dyn Upload>>,
    intent: Intent,
    size: Size,
    is_flushed: bool,
    /// If it is gathered, the size at which it has outgrown its share of the memory.
    max_bytes: Option<u64>,
}

/// The folder, a slash and the file prefix.
fn stem(key: &str) -> &str {
    key.split('\0').next().unwrap_or(key)
}

impl Bucket {
    pub(super) fn new(key: &str, destination: &Destination) -> Self {
        let (naming, (folder, prefix)) = (&destination.naming, split(stem(key)));
        let tag = naming.tag.unwrap_or_else(|| flumen_host::random() % Naming::TAGS);
        let final_tail = format!("{tag:09}{}", naming.suffix);
        let attempt = Attempt {
            root: destination.root.clone(),
            head: format!("{}/{}{prefix}.", folder.trim_end_matches('/'), naming.in_use_prefix),
            tail: format!("{final_tail}{}", naming.in_use_suffix),
        };
        Self {
            attempt,
            is_attempt_stored: false,
            final_tail,
            last_stamp: 0,
            file: None,
            waiting: OffsetSet::default(),
            waiting_size: Size::default(),
            overhead: 0,
            head_bytes: 0,
            memory: None,
            first_event_at: Instant::now(),
            last_event_at: Instant::now(),
            runs: 0,
            end_offset: 0,
            strays: Vec::new(),
            retry: Retry::default(),
            refusal: None,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Whether its open file is in memory only. Outside a pass, that waits to be finished.
    pub(super) fn is_gathered(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.max_bytes.is_some())
    }

    /// Whether its gathered file is far larger than was planned. If so, the next plan will allow for that.
    pub(super) fn correct_estimate(&mut self) -> bool {
        let Some(OpenFile { encoder, size, max_bytes: Some(max_bytes), .. }) = &self.file else {
            return false;
        };
        let is_outgrown = encoder.raw_bytes() > *max_bytes;
        if is_outgrown {
            let added = encoder.raw_bytes().saturating_sub(size.body_bytes + self.head_bytes);
            self.overhead = added.div_ceil(size.events.max(1)).max(2 * self.overhead);
        }
        is_outgrown
    }

    pub(super) fn holds_events(&self) -> bool {
        self.is_open() || !self.waiting.is_empty()
    }

    /// Notes that events have come, before they are written or made to wait.
    pub(super) fn note_arrival(&mut self, offsets: Range<u64>, now: Instant) {
        if !self.holds_events() {
            (self.first_event_at, self.runs) = (now, 0);
        }
        self.last_event_at = now;
        self.runs += u64::from(std::mem::replace(&mut self.end_offset, offsets.end) != offsets.start);
    }

    /// Leaves events in the log for now.
    pub(super) fn wait(&mut self, events: Events<'_>, destination: &Destination) {
        let Some(first) = events.iter().next() else { return };
        self.waiting.insert(events.offsets());
        self.waiting_size += Size::of(events);
        self.overhead = self.overhead.max(destination.format.overhead(events));
        if self.head_bytes == 0 {
            self.head_bytes = destination.format.head_bytes(first);
        }
    }

    /// About what the waiting events come to in a file.
    pub(super) fn waiting_bytes(&self) -> u64 {
        self.head_bytes + self.waiting_size.body_bytes + self.waiting_size.events * self.overhead
    }

    /// About what those of them come to that one file takes.
    fn next_file_bytes(&self, roll: &Roll) -> usize {
        let Size { events, body_bytes } = self.waiting_size;
        let files = (events / roll.max_events).max(body_bytes / roll.max_body_bytes).max(1);
        (self.head_bytes + (self.waiting_bytes() - self.head_bytes) / files) as usize
    }

    /// About the most memory that its offsets take.
    pub(super) fn offset_bytes(&self) -> u64 {
        let events = self.waiting_size.events + self.file.as_ref().map_or(0, |file| file.size.events);
        let pages = self
            .oldest_offset()
            .map_or(0, |oldest| self.end_offset.saturating_sub(oldest) / PAGE_OFFSETS + 1);
        RUN_BYTES * self.runs.min(events) + PAGE_BYTES * pages.min(events)
    }

    pub(super) fn oldest_offset(&self) -> Option<u64> {
        self.file.as_ref().map_or(&self.waiting, |file| &file.intent.offsets).first()
    }

    /// What must be durable before its first file is opened, if it is not yet.
    pub(super) fn announcement(&mut self) -> Option<&Attempt> {
        (!std::mem::replace(&mut self.is_attempt_stored, true)).then_some(&self.attempt)
    }

    /// What can be forgotten, once it has no events and no strays.
    pub(super) fn farewell(self) -> Option<Attempt> {
        self.is_attempt_stored.then_some(self.attempt)
    }

    /// Hands the events of a bucket that is refused for good to the ledger, or rests if that is full.
    pub(super) fn give_up(&mut self, ledger: &mut dyn Ledger) -> Result<()> {
        match ledger.refuse(&mut self.waiting, self.refusal.as_deref().unwrap_or_default()) {
            Err(error) if concerns_one_path(&error) => self.retry.failed_quietly(error),
            refused => refused?,
        }
        Ok(())
    }

    /// Opens a file that will begin with `events`.
    pub(super) fn open(
        &mut self,
        key: &str,
        events: Events<'_>,
        destination: &Destination,
        ledger: &mut dyn Ledger,
    ) -> Result<()> {
        self.remove_strays(destination)?;
        if let Some(attempt) = self.announcement() {
            ledger.announce(&[attempt])?;
        }
        let now = flumen_host::since_epoch().as_micros();
        self.last_stamp = now.max(self.last_stamp + 1);
        let (Attempt { root, head, tail }, stamp) = (&self.attempt, self.last_stamp);
        let intent = Intent {
            root: root.clone(),
            in_use: format!("{head}{stamp}{tail}"),
            target: format!("{}.{stamp}{}", stem(key), self.final_tail),
            has_index: destination.format.has_index,
            offsets: OffsetSet::default(),
            is_untried: true,
        };
        let context = || format!("cannot create {root}{}", intent.in_use);
        let expected_bytes = if self.memory.is_some() { self.next_file_bytes(&destination.roll) } else { 0 };
        let upload = match &mut self.memory {
            Some(memory) => {
                Box::new(Gathered::new(&destination.store, &intent.in_use, carve(memory, expected_bytes)))
            }
            // A refusal makes nothing. After anything else, the file may be there.
            None => destination.store.create(&intent.in_use).with_context(context).inspect_err(|error| {
                self.strays.extend((!concerns_one_path(error)).then(|| intent.in_use.clone()))
            })?,
        };
        let encoder =
            Encoder::new(&destination.format, events.iter().next().expect("there are events"), upload);
        let mut encoder =
            encoder.with_context(context).inspect_err(|_| self.strays.push(intent.in_use.clone()))?;
        encoder.expect(expected_bytes);
        ledger.meter().opened_files.add(1);
        self.file = Some(OpenFile {
            encoder,
            intent,
            size: Size::default(),
            is_flushed: true,
            // A few escapes are not worth another pass.
            max_bytes: self.memory.is_some().then(|| self.waiting_bytes() * 5 / 4),
        });
        Ok(())
    }

    /// Writes as many of `events` as the open file takes, and returns those.
    pub(super) fn write<'a>(&mut self, events: Events<'a>, destination: &Destination) -> Result<Events<'a>> {
        let file = self.file.as_mut().expect("the caller has opened a file");
        let events = destination.roll.fitting(file.size, events);
        let written = file.encoder.write(events);
        written.with_context(|| format!("cannot write {}{}", file.intent.root, file.intent.in_use))?;
        file.intent.offsets.insert(events.offsets());
        file.size += Size::of(events);
        file.is_flushed = false;
        Ok(events)
    }

    pub(super) fn is_full(&self, destination: &Destination) -> bool {
        self.file.as_ref().is_some_and(|file| destination.roll.is_full(file.size) || file.encoder.is_full())
    }

    /// Whether a flush would free memory that other files need.
    pub(super) fn is_hoarding(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.encoder.is_hoarding())
    }

    pub(super) fn needs_flush(&self) -> bool {
        self.file.as_ref().is_some_and(|file| !file.is_flushed)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.is_flushed = true;
        file.encoder
            .rest()
            .with_context(|| format!("cannot write {}{}", file.intent.root, file.intent.in_use))
    }

    /// Takes the open file away. The function completes, syncs and closes it, and then its index.
    pub(super) fn end_file(
        &mut self,
        key: &str,
        destination: &Destination,
    ) -> Option<(Ended, impl FnOnce() -> io::Result<()> + use<>)> {
        let OpenFile { mut encoder, intent, size, .. } = self.file.take()?;
        encoder.close();
        let (store, index_names) = (Arc::clone(&destination.store), intent.index_names());
        let finish = move || {
            let (upload, index) = encoder.finish()?;
            upload.finish()?;
            let Some((index, (path, _))) = index.zip(index_names) else { return Ok(()) };
            let mut upload = store.create(&path)?;
            upload.write_all(&index)?;
            upload.finish()
        };
        Some((Ended { key: key.to_owned(), intent, size }, finish))
    }

    /// Gives up the open file. Its events wait again.
    pub(super) fn void(&mut self) {
        match self.file.take() {
            Some(file) if file.max_bytes.is_some() => self.wait_again(&file.intent, file.size),
            Some(file) => self.take_back(file.intent, file.size),
            None => {}
        }
    }

    /// Gives up a file that had ended.
    pub(super) fn take_back(&mut self, intent: Intent, size: Size) {
        self.wait_again(&intent, size);
        self.strays.extend(intent.in_use_paths());
    }

    fn wait_again(&mut self, intent: &Intent, size: Size) {
        self.waiting.merge(&intent.offsets);
        self.waiting_size += size;
    }

    /// Gives up the open file and all its events.
    pub(super) fn abandon(&mut self) {
        self.void();
        (self.waiting, self.waiting_size, self.runs) = Default::default();
    }

    pub(super) fn remove_strays(&mut self, destination: &Destination) -> Result<()> {
        if !self.strays.is_empty() {
            commit::remove(
                &destination.root,
                &*destination.store,
                split(&self.attempt.head).0,
                &self.strays,
            )?;
            self.strays.clear();
        }
        Ok(())
    }
}
