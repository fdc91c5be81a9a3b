//! Builds a log's files. Each layer is well formed unless the input damages it, and is summed
//! afterwards: a fuzzer cannot guess a checksum, and would never get past the first.

use std::ops::Range;

use arbitrary::Arbitrary;
use flumen_host::sim::SimDisk;
use flumen_wal::{Change, OffsetSet};

use crate::put;

const LOG_ID: [u8; 16] = [7; 16];

const BATCH: u8 = 1;
const SNAPSHOT: u8 = 2;
const PACKED: u8 = 3;

/// A field, which is most often what the writer would have put there.
#[derive(Debug, Arbitrary)]
pub enum Number {
    Right,
    Off(i8),
    Any(u64),
    /// Limits are powers of two.
    NearPowerOfTwo(u8, i8),
}

impl Number {
    pub fn near(&self, right: u64) -> u64 {
        match *self {
            Self::Right => right,
            Self::Off(by) => right.saturating_add_signed(by.into()),
            Self::Any(number) => number,
            Self::NearPowerOfTwo(power, by) => {
                1u64.unbounded_shl((power % 65).into()).wrapping_add_signed(by.into())
            }
        }
    }
}

#[derive(Debug, Arbitrary)]
enum Damage {
    Set(u16, u8),
    Insert(u16, Vec<u8>),
    Cut(u16),
}

fn damaged(mut bytes: Vec<u8>, damage: &[Damage]) -> Vec<u8> {
    for damage in damage {
        let (Damage::Set(at, _) | Damage::Insert(at, _) | Damage::Cut(at)) = damage;
        let at = usize::from(*at) % (bytes.len() + 1);
        match damage {
            Damage::Set(_, new) => bytes.get_mut(at).into_iter().for_each(|byte| *byte = *new),
            Damage::Insert(_, new) => drop(bytes.splice(at..at, new.iter().copied())),
            Damage::Cut(_) => bytes.truncate(at),
        }
    }
    bytes
}

#[derive(Debug, Arbitrary)]
pub struct Files {
    first: Segment,
    later: Vec<Segment>,
    checkpoint: Option<Checkpoint>,
}

#[derive(Debug, Arbitrary)]
pub struct Checkpoint {
    sequence: Number,
    position: Number,
    end_offset: Number,
    damage: Vec<Damage>,
}

#[derive(Debug, Arbitrary)]
struct Segment {
    frames: Vec<Frame>,
    is_packed: bool,
    sequence: Number,
    first_offset: Number,
    previous_latest_ms: i8,
    damage: Vec<Damage>,
}

#[derive(Debug, Arbitrary)]
pub struct Frame {
    payload: Payload,
    first_offset: Number,
    unsynced_bytes: Number,
    payload_bytes: Number,
}

#[derive(Debug, Arbitrary)]
struct Payload {
    content: Content,
    count: Number,
    time_ms: Number,
    damage: Vec<Damage>,
}

type Headers = Vec<(Vec<u8>, Vec<u8>)>;
type Runs = Vec<(Number, u16)>;

#[derive(Debug, Arbitrary)]
enum Content {
    Batch {
        events: Vec<(Vec<u8>, Headers)>,
        shared: Headers,
        put: Option<(String, Vec<u8>)>,
        delivered: Runs,
        written_off: Option<(Number, Number)>,
        skipped_to: Option<Number>,
        rewound_to: Option<Number>,
        note: Option<(String, Vec<u8>)>,
    },
    Snapshot {
        values: Vec<(String, Vec<u8>)>,
        low_water: Number,
        above: Runs,
        spans: Vec<(Number, Number)>,
        lost: Vec<(Number, Number)>,
        /// Where it was rewound, and the three numbers about times.
        numbers: [u64; 4],
    },
    Packed {
        run: Vec<Payload>,
        damage: Vec<Damage>,
    },
    Raw {
        kind: u8,
        bytes: Vec<u8>,
    },
}

/// Where the files so far end.
#[derive(Default)]
struct End {
    sequence: u64,
    position: u64,
    offset: u64,
}

impl Files {
    pub fn write(&self, disk: &SimDisk) {
        let mut end = End::default();
        for segment in [&self.first].into_iter().chain(&self.later) {
            segment.write(disk, &mut end);
        }
        self.checkpoint.iter().for_each(|checkpoint| checkpoint.write(disk, &end));
    }

    /// A sound segment with `frame` between two others of one event each.
    pub fn around(frame: Frame) -> Self {
        let event = || {
            Frame::sound(Content::Batch {
                events: vec![(b"event".to_vec(), Vec::new())],
                shared: Vec::new(),
                put: None,
                delivered: Vec::new(),
                written_off: None,
                skipped_to: None,
                rewound_to: None,
                note: None,
            })
        };
        let snapshot = Content::Snapshot {
            values: Vec::new(),
            low_water: Number::Right,
            above: Vec::new(),
            spans: Vec::new(),
            lost: Vec::new(),
            numbers: [0; 4],
        };
        let first = Segment {
            frames: vec![Frame::sound(snapshot), event(), frame, event()],
            is_packed: false,
            sequence: Number::Right,
            first_offset: Number::Right,
            previous_latest_ms: 0,
            damage: Vec::new(),
        };
        Self { first, later: Vec::new(), checkpoint: None }
    }

    /// A sound segment of two events, and `checkpoint`.
    pub fn beside(checkpoint: Checkpoint) -> Self {
        let empty = Frame::sound(Content::Raw { kind: BATCH, bytes: vec![0] });
        Self { checkpoint: Some(checkpoint), ..Self::around(empty) }
    }
}

impl Checkpoint {
    fn write(&self, disk: &SimDisk, end: &End) {
        let Self { sequence, position, end_offset, damage } = self;
        let words =
            [sequence.near(end.sequence), position.near(end.position), end_offset.near(end.offset), 0];
        put(disk, "checkpoint", &damaged(block(b"FLUMENCP", words), damage));
    }
}

impl Segment {
    fn write(&self, disk: &SimDisk, end: &mut End) {
        let (sequence, first_offset) =
            (self.sequence.near(end.sequence.saturating_add(1)), self.first_offset.near(end.offset));
        let mut bytes = block(b"FLUMENSG", [1, sequence, first_offset, self.previous_latest_ms as u64]);
        (end.sequence, end.offset) = (sequence, first_offset);
        for frame in &self.frames {
            frame.append(&mut bytes, end);
        }
        end.position = bytes.len() as u64;
        let extension = if self.is_packed { "zseg" } else { "seg" };
        put(disk, &format!("{sequence:010}-{first_offset:020}.{extension}"), &damaged(bytes, &self.damage));
    }
}

impl Frame {
    fn sound(content: Content) -> Self {
        let payload = Payload { content, count: Number::Right, time_ms: Number::Right, damage: Vec::new() };
        Self {
            payload,
            first_offset: Number::Right,
            unsynced_bytes: Number::Right,
            payload_bytes: Number::Right,
        }
    }

    fn append(&self, file: &mut Vec<u8>, end: &mut End) {
        let (kind, count, payload) = self.payload.encode();
        let first_offset = self.first_offset.near(end.offset);
        end.offset = first_offset.saturating_add(count.into());

        let mut header = vec![0xF1, 0x0F, b'f', kind];
        header.extend(count.to_le_bytes());
        header.extend(first_offset.to_le_bytes());
        header.extend(self.payload.time_ms.near(0).to_le_bytes());
        header.extend((self.unsynced_bytes.near(0) as u32).to_le_bytes());
        header.extend((self.payload_bytes.near(payload.len() as u64) as u32).to_le_bytes());
        header.extend(crc32fast::hash(&payload).to_le_bytes());
        let place = [end.sequence, file.len() as u64].map(u64::to_le_bytes);
        let checksum = crc32fast::hash(&[&LOG_ID, place.as_flattened(), &header].concat());
        file.extend([&header[..], &checksum.to_le_bytes(), &payload].concat());
    }
}

impl Payload {
    /// The kind, the number of events and the bytes.
    fn encode(&self) -> (u8, u32, Vec<u8>) {
        let (kind, count, bytes) = match &self.content {
            Content::Batch { events, shared, put, delivered, written_off, skipped_to, rewound_to, note } => {
                let put = put.clone().map(|(key, value)| Change::Put(key, value));
                let deliver = (!delivered.is_empty()).then(|| Change::Deliver(offsets(delivered)));
                let changes: Vec<_> = put
                    .into_iter()
                    .chain(deliver)
                    .chain(written_off.iter().map(span).map(Change::WriteOff))
                    .chain(skipped_to.iter().map(|end| Change::Skip(end.near(0))))
                    .chain(rewound_to.iter().map(|start| Change::Rewind(start.near(0))))
                    .chain(note.clone().map(|(topic, value)| Change::Note(topic, value)))
                    .collect();
                (BATCH, events.len() as u64, batch(&changes, shared, events))
            }
            Content::Snapshot { values, low_water, above, spans, lost, numbers } => {
                let [spans, lost] = [spans, lost].map(|spans| spans.iter().map(span).collect::<Vec<_>>());
                (
                    SNAPSHOT,
                    0,
                    postcard::to_stdvec(&(values, low_water.near(0), offsets(above), spans, lost, numbers))
                        .unwrap(),
                )
            }
            Content::Packed { run, damage } => {
                let (mut total, mut bytes) = (0, Vec::new());
                for inner in run {
                    let (kind, count, payload) = inner.encode();
                    total += u64::from(count);
                    bytes.push(kind);
                    bytes.extend(count.to_le_bytes());
                    bytes.extend(inner.time_ms.near(0).to_le_bytes());
                    bytes.extend((payload.len() as u32).to_le_bytes());
                    bytes.extend(payload);
                }
                (PACKED, total, zstd::bulk::compress(&damaged(bytes, damage), 1).unwrap())
            }
            Content::Raw { kind, bytes } => (*kind, 0, bytes.clone()),
        };
        (kind, self.count.near(count) as u32, damaged(bytes, &self.damage))
    }
}

fn batch(changes: &[Change], shared: &Headers, events: &[(Vec<u8>, Headers)]) -> Vec<u8> {
    let has_own = events.iter().any(|(_, headers)| !headers.is_empty());
    let own = events
        .iter()
        .filter(|_| has_own)
        .flat_map(|(_, headers)| [varint(headers.len()), pairs(headers)].concat());
    let changes = if changes.is_empty() { Vec::new() } else { postcard::to_stdvec(changes).unwrap() };
    let mut bytes = [changes, pairs(shared), own.collect()].map(|part| prefixed(&part)).concat();
    bytes.extend(events.iter().flat_map(|(body, _)| varint(body.len())));
    bytes.extend(events.iter().flat_map(|(body, _)| body.iter().chain(b"\n")));
    bytes
}

fn pairs(headers: &Headers) -> Vec<u8> {
    headers.iter().flat_map(|(name, value)| [prefixed(name), prefixed(value)].concat()).collect()
}

fn prefixed(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len()), bytes].concat()
}

/// Postcard's integers are LEB128 too.
fn varint(value: usize) -> Vec<u8> {
    postcard::to_stdvec(&value).unwrap()
}

fn span((start, end): &(Number, Number)) -> Range<u64> {
    start.near(0)..end.near(0)
}

fn offsets(runs: &Runs) -> OffsetSet {
    let mut set = OffsetSet::default();
    for (start, len) in runs {
        let start = start.near(0).min(u64::MAX - u64::from(*len) - 1);
        set.insert(start..start + u64::from(*len));
    }
    set
}

/// The head of a segment, and the whole of a checkpoint.
fn block(magic: &[u8; 8], words: [u64; 4]) -> Vec<u8> {
    let mut bytes =
        [magic, &1u32.to_le_bytes()[..], &LOG_ID, words.map(u64::to_le_bytes).as_flattened()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}
