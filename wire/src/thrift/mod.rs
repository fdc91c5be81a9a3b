//! Thrift's compact and binary encodings, on slices. The official crate reads from blocking streams, and
//! allocates each value at the size that its input states.

mod put;
mod take;

/// An encoding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// `TCompactProtocol`.
    Compact,
    /// `TBinaryProtocol`.
    Binary,
}

/// The type of a field or an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    I32,
    /// Strings too.
    Bytes,
    List,
    Map,
    Struct,
    /// One that is only ever skipped, by its code in the protocol.
    Other(u8),
}

/// With their compact and their binary codes.
const TYPES: [(Type, [u8; 2]); 5] = [
    (Type::I32, [5, 8]),
    (Type::Bytes, [8, 11]),
    (Type::List, [9, 15]),
    (Type::Map, [11, 13]),
    (Type::Struct, [12, 12]),
];

const COMPACT_ID: u8 = 0x82;
const BINARY_ID: u8 = 0x80;
const VERSION: u8 = 1;

/// Ends a struct.
pub(crate) const STOP: u8 = 0;

/// What a message begins with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Head<'a> {
    pub name: &'a [u8],
    pub kind: u8,
    pub serial: u32,
}

impl Head<'_> {
    pub(crate) const CALL: u8 = 1;
    pub(crate) const REPLY: u8 = 2;
    pub(crate) const EXCEPTION: u8 = 3;
}

impl Protocol {
    /// The one that a message is in.
    pub(crate) fn of(message: &[u8]) -> Self {
        if message.first() == Some(&COMPACT_ID) { Self::Compact } else { Self::Binary }
    }

    fn code(self, wanted: Type) -> u8 {
        match wanted {
            Type::Other(code) => code,
            _ => TYPES.iter().find(|(known, _)| *known == wanted).expect("it is listed").1[self as usize],
        }
    }

    #[inline]
    fn type_of(self, code: u8) -> Type {
        TYPES
            .iter()
            .find(|(_, codes)| codes[self as usize] == code)
            .map_or(Type::Other(code), |known| known.0)
    }
}
