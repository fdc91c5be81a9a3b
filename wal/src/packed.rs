//! Packed frames: a run of frames, compressed together with zstd.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;

use crate::frame::{self, Kind, Label, Payload, field};

/// For keeping. Level 1 is the fastest that still codes entropy, which log text gains most from.
pub(crate) const THOROUGH: i32 = 1;

/// For the append path: a third faster, and half as large again.
const HASTY: i32 = -5;

/// Kind, count, time and length, before each payload in a run.
const INNER_HEADER_BYTES: usize = 17;

/// Collects a run.
#[derive(Default)]
pub(crate) struct Packer {
    run: Vec<u8>,
    label: Option<Label>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
}

impl Packer {
    pub(crate) fn len(&self) -> usize {
        self.run.len()
    }

    /// Whether a frame can join the run, whose offsets have no gaps.
    pub(crate) fn is_continued_by(&self, next: Label) -> bool {
        self.label.is_none_or(|run| run.offsets().end == next.first_offset)
    }

    pub(crate) fn push(&mut self, label: Label, payload: &Payload<'_>) {
        self.run.push(label.kind as u8);
        self.run.extend(label.count.to_le_bytes());
        self.run.extend(label.time_ms.to_le_bytes());
        self.run.extend((payload.len() as u32).to_le_bytes());
        payload.parts().for_each(|part| self.run.extend_from_slice(part));

        let outer = self.label.get_or_insert(Label { kind: Kind::Packed, count: 0, ..label });
        outer.count += label.count;
        outer.time_ms = outer.time_ms.max(label.time_ms);
    }

    /// Ends the run, and returns the frame that holds it. `None` if it is empty.
    pub(crate) fn finish(&mut self, level: i32) -> io::Result<Option<(Label, Payload<'static>)>> {
        let Some(label) = self.label.take() else { return Ok(None) };
        let compressor = self.compressor.get_or_insert_default();
        let compressed =
            compressor.set_compression_level(level).and_then(|()| compressor.compress(&self.run));
        self.run.clear();
        Ok(Some((label, Payload::owning(compressed?))))
    }

    /// Packs one frame, on the caller's thread. `None` if that saves under a quarter, which is too little
    /// for its time; the thread's next frames are then not tried.
    pub(crate) fn pack_alone(label: Label, payload: &Payload<'_>) -> Option<(Label, Payload<'static>)> {
        thread_local! {
            static PACKER: RefCell<Packer> = RefCell::default();
            static FRAMES_TO_SKIP: Cell<u32> = const { Cell::new(0) };
        }
        if FRAMES_TO_SKIP.replace(FRAMES_TO_SKIP.get().saturating_sub(1)) > 0 {
            return None;
        }
        let packed = PACKER.with_borrow_mut(|packer| {
            packer.push(label, payload);
            packer.finish(HASTY)
        });
        let packed = packed.ok()?.filter(|(_, packed)| packed.len() < payload.len() / 4 * 3);
        if packed.is_none() {
            FRAMES_TO_SKIP.set(32);
        }
        packed
    }
}

/// The frames inside one packed frame.
#[derive(Default)]
pub(crate) struct Unpacked {
    bytes: Vec<u8>,
    position: usize,
    next_offset: u64,
    decompressor: Option<zstd::bulk::Decompressor<'static>>,
}

impl Unpacked {
    /// `None` if the payload is malformed.
    pub(crate) fn load(&mut self, label: Label, payload: &[u8]) -> Option<()> {
        self.clear();
        let size = zstd::zstd_safe::get_frame_content_size(payload).ok()??;
        self.bytes.reserve(usize::try_from(size).ok().filter(|size| *size <= frame::MAX_STORED_BYTES)?);
        self.next_offset = label.first_offset;
        self.decompressor
            .get_or_insert_default()
            .decompress_to_buffer(payload, &mut self.bytes)
            .ok()
            .map(drop)
    }

    /// Visits a frame or, if it is packed, the frames in it. `None` if it is malformed, or `visit`
    /// says that one of them is.
    pub(crate) fn visit(
        &mut self,
        label: Label,
        payload: &[u8],
        mut visit: impl FnMut(Label, &[u8]) -> Option<()>,
    ) -> Option<()> {
        if label.kind != Kind::Packed {
            return visit(label, payload);
        }
        self.load(label, payload)?;
        while let Some((inner, bytes)) = self.next() {
            visit(inner, self.payload(bytes))?;
        }
        (self.position == self.bytes.len() && self.next_offset == label.offsets().end).then_some(())
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.position = 0;
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.position >= self.bytes.len()
    }

    /// The next frame's label, and where [`Self::payload`] finds its bytes.
    pub(crate) fn next(&mut self) -> Option<(Label, Range<usize>)> {
        let header = self.bytes.get(self.position..)?.first_chunk::<INNER_HEADER_BYTES>()?;
        let label = Label {
            kind: Kind::from_byte(header[0])?,
            first_offset: self.next_offset,
            count: u32::from_le_bytes(field(header, 1)),
            time_ms: i64::from_le_bytes(field(header, 5)),
        };
        let start = self.position + INNER_HEADER_BYTES;
        let end = start + u32::from_le_bytes(field(header, 13)) as usize;
        (self.position, self.next_offset) = (end, label.offsets().end);
        (end <= self.bytes.len()).then_some((label, start..end))
    }

    pub(crate) fn payload(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }
}
