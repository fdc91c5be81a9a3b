//! Builds a log's files. Each layer is well formed unless the input damages it, and is summed
//! afterwards: a fuzzer cannot guess a checksum, and would never get past the first.

use arbitrary::Arbitrary;
use flumen_fuzz::MemoryDisk;
use flumen_wal::{Change, OffsetSet};

const LOG_ID: [u8; 16] = [7; 16];

const BATCH: u8 = 1;
const SNAPSHOT: u8 = 2;
const PACKED: u8 = 3;

/// A field, which is most often what the writer would have put there.
#[derive(Debug, Arbitrary)]
pub enum Number {
    Right,
    Off(i8),
    /// A gap in the offsets is written off piece by piece, so a vast one is slow by design.
    Any(u32),
    BelowMax(u8),
}

impl Number {
    pub fn near(&self, right: u64) -> u64 {
        match *self {
            Self::Right => right,
            Self::Off(by) => right.saturating_add_signed(by.into()),
            Self::Any(number) => (number >> 6).into(),
            Self::BelowMax(by) => u64::MAX - u64::from(by),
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
struct Checkpoint {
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
struct Frame {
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
    },
    Snapshot {
        values: Vec<(String, Vec<u8>)>,
        low_water: Number,
        above: Runs,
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
    pub fn to_disk(&self) -> MemoryDisk {
        let (disk, mut end) = (MemoryDisk::default(), End::default());
        for segment in [&self.first].into_iter().chain(&self.later) {
            segment.write(&disk, &mut end);
        }
        if let Some(Checkpoint { sequence, position, end_offset, damage }) = &self.checkpoint {
            let words =
                [sequence.near(end.sequence), position.near(end.position), end_offset.near(end.offset), 0];
            disk.put("checkpoint", damaged(block(b"FLUMENCP", words), damage));
        }
        disk
    }
}

impl Segment {
    fn write(&self, disk: &MemoryDisk, end: &mut End) {
        let (sequence, first_offset) =
            (self.sequence.near(end.sequence.saturating_add(1)), self.first_offset.near(end.offset));
        let mut bytes = block(b"FLUMENSG", [1, sequence, first_offset, self.previous_latest_ms as u64]);
        (end.sequence, end.offset) = (sequence, first_offset);
        for frame in &self.frames {
            frame.append(&mut bytes, end);
        }
        end.position = bytes.len() as u64;
        let extension = if self.is_packed { "zseg" } else { "seg" };
        disk.put(&format!("{sequence:010}-{first_offset:020}.{extension}"), damaged(bytes, &self.damage));
    }
}

impl Frame {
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
            Content::Batch { events, shared, put, delivered } => {
                let put = put.clone().map(|(key, value)| Change::Put(key, value));
                let deliver = (!delivered.is_empty()).then(|| Change::Deliver(offsets(delivered)));
                let changes: Vec<_> = put.into_iter().chain(deliver).collect();
                (BATCH, events.len() as u64, batch(&changes, shared, events))
            }
            Content::Snapshot { values, low_water, above } => {
                (SNAPSHOT, 0, postcard::to_stdvec(&(values, low_water.near(0), offsets(above))).unwrap())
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
