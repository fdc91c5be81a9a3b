//! Finds where a datum ends. Each step gives `None` where the bytes do not fit.

use super::{Sizeless, Type};
use crate::varint;

/// How deep values may nest, which bounds the stack.
const MAX_DEPTH: u32 = 500;

/// Values of no size cost a reader time, so a datum may have this many, and some for each of its bytes.
const FREE_VALUES: u64 = 100_000;
const VALUES_PER_BYTE: u64 = 16;

/// The size of the datum that `input` begins with.
pub(super) fn datum_bytes(types: &[Type], input: &[u8]) -> Option<usize> {
    let allowance = |bytes: usize| FREE_VALUES + VALUES_PER_BYTE * bytes as u64;
    let (mut walk, mut rest) = (Walk { types, values: 0, max_values: allowance(input.len()) }, input);
    walk.value(0, &mut rest, 0)?;
    Some(input.len() - rest.len()).filter(|bytes| walk.values <= allowance(*bytes))
}

struct Walk<'a> {
    types: &'a [Type],
    values: u64,
    max_values: u64,
}

impl Walk<'_> {
    fn value(&mut self, place: usize, input: &mut &[u8], depth: u32) -> Option<()> {
        let (types, depth) = (self.types, depth + 1);
        self.count(1, depth)?;
        match &types[place] {
            Type::Fixed(size) => input.split_off(..*size).map(drop),
            Type::Boolean => input.split_off_first().filter(|byte| **byte <= 1).map(drop),
            Type::Int => take_int(input).map(drop),
            Type::Long => take_long(input).map(drop),
            Type::Bytes => take_bytes(input).map(drop),
            Type::Enum(symbols) => take_index(input).filter(|index| index < symbols).map(drop),
            Type::Array(item) => take_blocks(input, |count, input| match types[*item].sizeless() {
                Some(each) => self.count(each.values.saturating_mul(count), depth + each.depth),
                None => (0..count).try_for_each(|_| self.value(*item, input, depth)),
            }),
            Type::Map(value) => take_blocks(input, |count, input| {
                (0..count).try_for_each(|_| take_bytes(input).and_then(|_| self.value(*value, input, depth)))
            }),
            Type::Union(branches) => self.value(*branches.get(take_index(input)?)?, input, depth),
            Type::Record(fields, Sizeless { values, depth: deeper }) => {
                self.count(*values, depth + deeper)?;
                fields.iter().try_for_each(|field| self.value(*field, input, depth))
            }
        }
    }

    fn count(&mut self, values: u64, depth: u32) -> Option<()> {
        self.values = self.values.saturating_add(values);
        (self.values <= self.max_values && depth <= MAX_DEPTH).then_some(())
    }
}

fn take_int(input: &mut &[u8]) -> Option<i32> {
    varint::take_signed(input, 5)?.try_into().ok()
}

fn take_index(input: &mut &[u8]) -> Option<usize> {
    take_int(input)?.try_into().ok()
}

/// Takes a `long` from the front of `input`.
#[inline]
pub fn take_long(input: &mut &[u8]) -> Option<i64> {
    varint::take_signed(input, 10)
}

/// Takes `bytes` or a `string`.
#[inline]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = usize::try_from(take_long(input)?).ok()?;
    input.split_off(..size)
}

/// Takes the blocks of an array or map. `take_items` is told how many each has.
pub fn take_blocks<'a>(
    input: &mut &'a [u8],
    mut take_items: impl FnMut(u64, &mut &'a [u8]) -> Option<()>,
) -> Option<()> {
    loop {
        let count = take_long(input)?;
        if count == 0 {
            return Some(());
        }
        // After a negative count comes the block's size, by which readers skip it.
        let stated = if count < 0 { Some(take_long(input)?) } else { None };
        let before = input.len();
        take_items(count.unsigned_abs(), input)?;
        stated.is_none_or(|size| size == (before - input.len()) as i64).then_some(())?;
    }
}
