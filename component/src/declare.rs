//! How a component declares its type and its keys.

use crate::{Environment, Family, Section, Value};

/// One key of a component.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    /// Its name after the component's prefix. From a `<` on it stands for any text.
    pub name: &'static str,
    /// What the value is.
    pub value_type: &'static str,
    /// The value when it is not set.
    pub default: Option<&'static str>,
    /// Whether it must be set.
    pub is_required: bool,
    /// What it does.
    pub help: &'static str,
}

/// Keys of Flume's that are accepted and change nothing here.
#[derive(Debug, Clone, Copy)]
pub struct Ignored {
    /// Their names. With a final `*`, all that begin so.
    pub keys: &'static [&'static str],
    /// Why they are not needed.
    pub reason: &'static str,
}

impl Ignored {
    /// Flume's many ways to size a batch.
    pub const fn batch_sizes(keys: &'static [&'static str]) -> Self {
        Self { keys, reason: "a batch is whatever has arrived" }
    }
}

/// One type of component: a line in a [`Registry`](crate::Registry).
pub struct Kind<T> {
    /// The value of `type`, in any letter case, and then Flume's other names for it.
    pub names: &'static [&'static str],
    /// What it does.
    pub about: &'static str,
    /// Its keys.
    pub keys: &'static [Key],
    /// Flume's tuning keys.
    pub ignored: &'static [Ignored],
    /// Reads the keys, reporting each problem to the section. Touches no network and writes nothing.
    pub build: fn(&mut Section<'_>, &Environment) -> Option<T>,
}

/// A type that a field of [`settings!`](crate::settings) can have.
pub trait Field: Sized {
    /// What the reference page calls it.
    const TYPE: &'static str;
    /// Whether the key can be left out even without a default.
    const IS_OPTIONAL: bool;

    /// `None` once a problem has been reported that leaves no value. A bad one gives way to the
    /// default, so that the checks which follow are made too.
    fn read(section: &mut Section<'_>, name: &str, default: Option<&str>) -> Option<Self>;
}

impl<T: Value> Field for T {
    const TYPE: &'static str = T::TYPE;
    const IS_OPTIONAL: bool = false;

    fn read(section: &mut Section<'_>, name: &str, default: Option<&str>) -> Option<Self> {
        match (section.get(name), default) {
            (Some(Some(value)), _) => Some(value),
            (_, Some(default)) => Some(T::parse(default).expect("a declared default is valid")),
            (Some(None), None) => section.refuse(name, "must be set"),
            (None, None) => None,
        }
    }
}

impl<T: Value> Field for Option<T> {
    const TYPE: &'static str = T::TYPE;
    const IS_OPTIONAL: bool = true;

    fn read(section: &mut Section<'_>, name: &str, _: Option<&str>) -> Option<Self> {
        Some(section.get(name).flatten())
    }
}

impl<T: Value> Field for Family<T> {
    const TYPE: &'static str = T::TYPE;
    const IS_OPTIONAL: bool = true;

    fn read(section: &mut Section<'_>, name: &str, _: Option<&str>) -> Option<Self> {
        let prefix = name.split('<').next().unwrap_or(name);
        let keys = section.keys_under(prefix);
        let read = |key: String| Some((key[prefix.len()..].to_owned(), section.get(&key)??));
        let members: Vec<_> = keys.into_iter().map(read).collect();
        members.into_iter().collect::<Option<_>>().map(Family)
    }
}

/// Declares a struct of settings. Each field names its key and default, and its doc comment is the help.
///
/// ```
/// flumen_component::settings! {
///     struct Settings {
///         /// Where to listen.
///         port: u16 = "port",
///         /// Whether to answer.
///         acknowledges: bool = "ack-every-event" or "true",
///     }
/// }
/// assert!(Settings::KEYS[0].is_required);
/// assert_eq!(Settings::KEYS[1].default, Some("true"));
/// ```
#[macro_export]
macro_rules! settings {
    ($vis:vis struct $name:ident {
        $($(#[doc = $help:literal])+ $field:ident: $type:ty = $key:literal $(or $default:literal)?,)*
    }) => {
        $vis struct $name {
            $($(#[doc = $help])+ $vis $field: $type,)*
        }

        impl $name {
            $vis const KEYS: &'static [$crate::Key] = &[$({
                let default: Option<&str> = $crate::settings!(@default $($default)?);
                $crate::Key {
                    name: $key,
                    value_type: <$type as $crate::Field>::TYPE,
                    default,
                    is_required: default.is_none() && !<$type as $crate::Field>::IS_OPTIONAL,
                    help: concat!($($help),+),
                }
            }),*];

            /// Reads every key, so that all problems are reported at once.
            $vis fn read(section: &mut $crate::Section<'_>) -> Option<Self> {
                $(let $field = <$type as $crate::Field>::read(section, $key, $crate::settings!(@default $($default)?));)*
                Some(Self { $($field: $field?),* })
            }
        }
    };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}

/// The keys of several declarations as one list, for a component that shares some with others.
#[macro_export]
macro_rules! join_keys {
    ($first:expr $(, $more:expr)+ $(,)?) => {
        &const {
            let mut all = [$first[0]; $first.len() $(+ $more.len())+];
            let (part, rest) = all.split_at_mut($first.len());
            part.copy_from_slice($first);
            $(
                let (part, rest) = rest.split_at_mut($more.len());
                part.copy_from_slice($more);
            )+
            assert!(rest.is_empty());
            all
        }
    };
}
