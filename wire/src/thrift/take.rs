//! Reads Thrift's values from the front of a slice. Each step gives `None` where the bytes do not fit.

use super::{BINARY_ID, COMPACT_ID, Head, Protocol, STOP, Type, VERSION};
use crate::varint;

/// How deep skipped values may nest, as in Thrift's own libraries.
const MAX_DEPTH: u32 = 64;

fn take_array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

impl Protocol {
    pub(crate) fn take_head<'a>(self, input: &mut &'a [u8]) -> Option<Head<'a>> {
        let take_serial = |input: &mut &[u8]| take_array(input).map(u32::from_be_bytes);
        match (self, *input) {
            (Self::Compact, [COMPACT_ID, kind, rest @ ..]) if kind & 0x1f == VERSION => {
                *input = rest;
                let serial = varint::take(input, 5)? as u32;
                Some(Head { name: self.take_bytes(input)?, kind: kind >> 5, serial })
            }
            (Self::Binary, [BINARY_ID, VERSION, _, kind, rest @ ..]) => {
                *input = rest;
                Some(Head { name: self.take_bytes(input)?, kind: *kind, serial: take_serial(input)? })
            }
            // Without `strictWrite` there is no version.
            (Self::Binary, _) => Some(Head {
                name: self.take_bytes(input)?,
                kind: *input.split_off_first()?,
                serial: take_serial(input)?,
            }),
            (Self::Compact, _) => None,
        }
    }

    /// `take_field` is given each field's id and type, and must take or [skip](Self::skip) its value.
    #[inline]
    pub(crate) fn take_struct<'a>(
        self,
        input: &mut &'a [u8],
        mut take_field: impl FnMut(i16, Type, &mut &'a [u8]) -> Option<()>,
    ) -> Option<()> {
        let mut id = 0i16;
        loop {
            let mut code = *input.split_off_first()?;
            id = match (self, code >> 4) {
                _ if code == STOP => return Some(()),
                (Self::Binary, _) => i16::from_be_bytes(take_array(input)?),
                (Self::Compact, 0) => self.take_i32(input)?.try_into().ok()?,
                (Self::Compact, step) => id.checked_add(step.into())?,
            };
            if self == Self::Compact {
                code &= 0x0f;
                // A boolean is all in its code.
                if matches!(code, 1 | 2) {
                    continue;
                }
            }
            take_field(id, self.type_of(code), input)?;
        }
    }

    pub(crate) fn take_i32(self, input: &mut &[u8]) -> Option<i32> {
        match self {
            Self::Compact => varint::take_signed(input, 5)?.try_into().ok(),
            Self::Binary => take_array(input).map(i32::from_be_bytes),
        }
    }

    #[inline]
    pub(crate) fn take_bytes<'a>(self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let size = self.take_size(input)?;
        input.split_off(..size)
    }

    /// The beginning of a list or set: how many items follow, and of what type.
    pub(crate) fn take_list(self, input: &mut &[u8]) -> Option<(usize, Type)> {
        let code = *input.split_off_first()?;
        Some(match self {
            Self::Compact if code < 0xf0 => ((code >> 4).into(), self.type_of(code & 0x0f)),
            Self::Compact => (self.take_size(input)?, self.type_of(code & 0x0f)),
            Self::Binary => (self.take_size(input)?, self.type_of(code)),
        })
    }

    /// The same for a map. The types of an empty one mean nothing.
    pub(crate) fn take_map(self, input: &mut &[u8]) -> Option<(usize, [Type; 2])> {
        let (codes, count) = match self {
            Self::Compact => match self.take_size(input)? {
                0 => ([STOP; 2], 0),
                count => (input.split_off_first().map(|both| [both >> 4, both & 0x0f])?, count),
            },
            Self::Binary => (take_array(input)?, self.take_size(input)?),
        };
        Some((count, codes.map(|code| self.type_of(code))))
    }

    pub(crate) fn skip(self, value: Type, input: &mut &[u8]) -> Option<()> {
        self.skip_within(MAX_DEPTH, value, input)
    }

    /// Every value takes a byte at the least, so no count can outlast the input.
    fn skip_within(self, depth: u32, value: Type, input: &mut &[u8]) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        let bytes = match (self, value) {
            (_, Type::I32) => return self.take_i32(input).map(drop),
            (_, Type::Bytes) => self.take_size(input)?,
            (_, Type::List) | (Self::Compact, Type::Other(10)) | (Self::Binary, Type::Other(14)) => {
                let (count, item) = self.take_list(input)?;
                return (0..count).try_for_each(|_| self.skip_within(depth, item, input));
            }
            (_, Type::Map) => {
                let (count, pair) = self.take_map(input)?;
                return (0..count)
                    .flat_map(|_| pair)
                    .try_for_each(|part| self.skip_within(depth, part, input));
            }
            (_, Type::Struct) => {
                return self.take_struct(input, |_, field, input| self.skip_within(depth, field, input));
            }
            // What is left are booleans, bytes, i16, i64, doubles and UUIDs.
            (Self::Compact, Type::Other(4 | 6)) => return varint::take(input, 10).map(drop),
            (Self::Compact, Type::Other(1..=3)) | (Self::Binary, Type::Other(2 | 3)) => 1,
            (Self::Binary, Type::Other(6)) => 2,
            (Self::Compact, Type::Other(7)) | (Self::Binary, Type::Other(4 | 10)) => 8,
            (Self::Compact, Type::Other(13)) | (Self::Binary, Type::Other(16)) => 16,
            (_, Type::Other(_)) => return None,
        };
        input.split_off(..bytes).map(drop)
    }

    #[inline]
    fn take_size(self, input: &mut &[u8]) -> Option<usize> {
        match self {
            Self::Compact => varint::take(input, 5)?.try_into().ok(),
            Self::Binary => self.take_i32(input)?.try_into().ok(),
        }
    }
}
