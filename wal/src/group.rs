//! A group: the frames that one write and one sync make durable.

use crate::disk::AlignedBuf;
use crate::frame::{Header, Label, Payload, Salt};
use crate::segment;

pub(crate) struct Group {
    pub segment: segment::Header,
    salt: Salt,
    /// Begins at a block boundary, so it repeats the end of the group before.
    pub bytes: AlignedBuf,
    /// The position of `bytes` in the segment.
    pub block_position: u64,
    /// Where this group's own bytes begin. All before is synced by the time they are written.
    pub start_position: u64,
    pub end_offset: u64,
    /// The latest append time of any event in the segment so far, or 0.
    pub latest_ms: i64,
}

impl Group {
    /// The first group of a segment.
    pub(crate) fn opening(segment: segment::Header, mut bytes: AlignedBuf) -> Self {
        bytes.resize(0);
        bytes.extend(&segment.encode());
        let salt = Salt::new(segment.log, segment.sequence);
        let end_offset = segment.first_offset;
        Self { segment, salt, bytes, block_position: 0, start_position: 0, end_offset, latest_ms: 0 }
    }

    /// The empty group that follows this one in the same segment.
    pub(crate) fn successor(&self, mut bytes: AlignedBuf) -> Self {
        let whole = self.bytes.whole_blocks_len();
        bytes.resize(0);
        bytes.extend(&self.bytes[whole..]);
        let block_position = self.block_position + whole as u64;
        Self { bytes, block_position, start_position: self.end_position(), ..*self }
    }

    pub(crate) fn opens_segment(&self) -> bool {
        self.start_position == 0
    }

    pub(crate) fn end_position(&self) -> u64 {
        self.block_position + self.bytes.len() as u64
    }

    pub(crate) fn own_bytes(&self) -> u64 {
        self.end_position() - self.start_position
    }

    pub(crate) fn push(&mut self, label: Label, payload: &Payload<'_>, payload_crc: u32) {
        let (payload_bytes, unsynced_bytes) = (payload.len() as u32, self.own_bytes() as u32);
        let header = Header { label, payload_bytes, payload_crc, unsynced_bytes };
        let header = header.encode(self.salt, self.end_position());
        self.bytes.extend(&header);
        payload.parts().for_each(|part| self.bytes.extend(part));
        if label.count > 0 {
            self.end_offset = label.offsets().end;
            self.latest_ms = self.latest_ms.max(label.time_ms);
        }
    }
}
