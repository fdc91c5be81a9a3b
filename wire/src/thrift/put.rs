//! Writes Thrift's values.

use super::{BINARY_ID, COMPACT_ID, Head, Protocol, Type, VERSION};
use crate::varint;

impl Protocol {
    pub(crate) fn put_head(self, Head { name, kind, serial }: Head<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Compact => {
                out.extend([COMPACT_ID, kind << 5 | VERSION]);
                varint::put(serial.into(), out);
                self.put_bytes(name, out);
            }
            Self::Binary => {
                out.extend([BINARY_ID, VERSION, 0, kind]);
                self.put_bytes(name, out);
                out.extend(serial.to_be_bytes());
            }
        }
    }

    /// Begins the field `id`. `previous` is the id of the one before it, or 0.
    #[inline]
    pub(crate) fn put_field(self, previous: i16, id: i16, field: Type, out: &mut Vec<u8>) {
        match (self, id - previous) {
            (Self::Compact, step @ 1..=15) => out.push((step as u8) << 4 | self.code(field)),
            (Self::Compact, _) => {
                out.push(self.code(field));
                self.put_i32(id.into(), out);
            }
            (Self::Binary, _) => {
                out.push(self.code(field));
                out.extend(id.to_be_bytes());
            }
        }
    }

    pub(crate) fn put_i32(self, number: i32, out: &mut Vec<u8>) {
        match self {
            Self::Compact => varint::put(((number << 1 ^ number >> 31) as u32).into(), out),
            Self::Binary => out.extend(number.to_be_bytes()),
        }
    }

    #[inline]
    pub(crate) fn put_bytes(self, bytes: &[u8], out: &mut Vec<u8>) {
        self.put_size(bytes.len(), out);
        out.extend_from_slice(bytes);
    }

    /// Begins a list.
    pub(crate) fn put_list(self, count: usize, item: Type, out: &mut Vec<u8>) {
        match self {
            Self::Compact if count < 15 => return out.push((count as u8) << 4 | self.code(item)),
            Self::Compact => out.push(0xf0 | self.code(item)),
            Self::Binary => out.push(self.code(item)),
        }
        self.put_size(count, out);
    }

    /// Begins a map.
    pub(crate) fn put_map(self, count: usize, key: Type, value: Type, out: &mut Vec<u8>) {
        if self == Self::Binary {
            out.extend([self.code(key), self.code(value)]);
        }
        self.put_size(count, out);
        if self == Self::Compact && count > 0 {
            out.push(self.code(key) << 4 | self.code(value));
        }
    }

    #[inline]
    fn put_size(self, size: usize, out: &mut Vec<u8>) {
        match self {
            Self::Compact => varint::put(size as u64, out),
            Self::Binary => out.extend((size as u32).to_be_bytes()),
        }
    }
}
