//! The types that a key's value can have.

use std::collections::{BTreeMap, HashSet};
use std::num::{IntErrorKind, ParseIntError};
use std::path::PathBuf;
use std::time::Duration;

/// A type that the text of a value can be read as.
pub trait Value: Sized {
    /// What the reference page calls it.
    const TYPE: &'static str;

    /// Reads it, or says what is wrong with the text.
    fn parse(text: &str) -> Result<Self, String>;
}

impl Value for String {
    const TYPE: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for PathBuf {
    const TYPE: &'static str = "path";

    fn parse(text: &str) -> Result<Self, String> {
        match std::path::absolute(text) {
            Ok(path) if path.to_str().is_some() && !text.contains('\0') => Ok(path),
            Ok(path) => Err(format!("{path:?} is not a usable path")),
            Err(error) => Err(format!("{text:?} is not a usable path: {error}")),
        }
    }
}

impl Value for bool {
    const TYPE: &'static str = "true or false";

    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| format!("{text:?} is neither true nor false"))
    }
}

macro_rules! whole_number {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            const TYPE: &'static str = "number";

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|error: ParseIntError| match error.kind() {
                    IntErrorKind::PosOverflow => format!("{text} is above the limit of {}", Self::MAX),
                    _ if text.parse::<i128>().is_ok() => format!("{text} is below the limit of {}", Self::MIN),
                    _ => format!("{text:?} is not a whole number; write digits only, with no unit"),
                })
            }
        }
    )*};
}
whole_number!(u16, u64, usize, i64);

/// A number of seconds, where 0 or less turns the feature off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seconds(pub Option<Duration>);

impl Value for Seconds {
    const TYPE: &'static str = "seconds";

    fn parse(text: &str) -> Result<Self, String> {
        // Capped at a century, so that adding it to an instant cannot overflow.
        let seconds = i64::parse(text)?.min(100 * 365 * 24 * 3600);
        Ok(Self((seconds > 0).then(|| Duration::from_secs(seconds as u64))))
    }
}

/// Real lists have dozens at the most, and a component is a thread or two.
const MAX_NAMES: usize = 1000;

/// Names separated by blanks, each kept once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Names(pub Vec<String>);

impl Value for Names {
    const TYPE: &'static str = "names";

    fn parse(text: &str) -> Result<Self, String> {
        if text.contains(',') {
            return Err(format!("{text:?} has a comma; separate names with spaces"));
        }
        if text.contains('#') {
            return Err(format!("{text:?} is not a list of names"));
        }
        if text.contains(['"', '\'']) {
            return Err(format!("{text} has quotes; write names without"));
        }
        if text.split_whitespace().count() > MAX_NAMES {
            return Err(format!("lists more than {MAX_NAMES} names"));
        }
        let mut seen = HashSet::new();
        Ok(Self(text.split_whitespace().filter(|name| seen.insert(*name)).map(str::to_owned).collect()))
    }
}

/// The values of a key such as `filegroups.<group>`, by what stands for the placeholder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Family<T>(pub BTreeMap<String, T>);

/// Declares an enum that is a [`Value`]: one of some words, in any letter case.
#[macro_export]
macro_rules! choice {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        $vis enum $name { $first $(, $variant)* }

        impl $crate::Value for $name {
            const TYPE: &'static str = concat!($first_word $(, ", ", $word)*);

            fn parse(text: &str) -> Result<Self, String> {
                let choices = [($first_word, Self::$first) $(, ($word, Self::$variant))*];
                let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
                found.map(|(_, choice)| *choice).ok_or_else(|| {
                    let hint = $crate::nearest(text, choices.map(|(word, _)| word));
                    format!("{text:?} is not one of {}{hint}", Self::TYPE)
                })
            }
        }
    };
}
