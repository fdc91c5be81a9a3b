//! An event's headers, as they are read from a message.

use std::borrow::Cow;
use std::collections::HashSet;

/// Far above any real event. Each costs more memory than it takes in a message.
pub const MAX_HEADERS: usize = 10_000;

/// Up to so many, a name is compared with each before it.
const FEW: usize = 16;

/// The headers of the event that was read last. Keep it for all events of a message: most have the headers
/// of the one before, and those are not read again.
#[derive(Debug, Default)]
pub struct Headers<'a> {
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// What they were read from.
    encoded: &'a [u8],
}

impl<'a> Headers<'a> {
    /// Names and values. Each name comes once.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.pairs.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Takes a map from the front of `input`. `take_pairs` calls [`Self::add`] for each of its entries.
    #[inline]
    pub(crate) fn take(
        &mut self,
        input: &mut &'a [u8],
        take_pairs: impl FnOnce(&mut Self, &mut &'a [u8]) -> Option<()>,
    ) -> Option<()> {
        if let Some(rest) = input.strip_prefix(self.encoded).filter(|_| !self.encoded.is_empty()) {
            *input = rest;
            return Some(());
        }
        self.clear();
        let whole = *input;
        take_pairs(self, input)?;
        self.keep_last_of_each_name();
        self.encoded = &whole[..whole.len() - input.len()];
        Some(())
    }

    pub(crate) fn clear(&mut self) {
        self.pairs.clear();
        self.encoded = &[];
    }

    /// As in Java, bytes that are not UTF-8 become U+FFFD.
    pub(crate) fn add(&mut self, name: &'a [u8], value: &'a [u8]) -> Option<()> {
        let text =
            |bytes| str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
        (self.pairs.len() < MAX_HEADERS).then(|| self.pairs.push((text(name), text(value))))
    }

    fn keep_last_of_each_name(&mut self) {
        let pairs = &mut self.pairs;
        let is_repeat = |index: usize| pairs[..index].iter().any(|(name, _)| *name == pairs[index].0);
        if pairs.len() > FEW || (1..pairs.len()).any(is_repeat) {
            let mut seen = HashSet::new();
            pairs.reverse();
            pairs.retain(|(name, _)| seen.insert(name.clone()));
            pairs.reverse();
        }
    }
}
