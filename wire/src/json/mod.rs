//! Reads JSON in place, and builds nothing.

mod scanner;
mod unescape;

pub use scanner::Scanner;
pub use unescape::unescape;

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

/// Why a body is not one value of RFC 8259.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    /// Something else should be at this byte.
    #[error("the body is not JSON, from byte {0} on")]
    Syntax(usize),
    /// This byte begins no character. A [`Scanner`] does not look for that.
    #[error("the body is not UTF-8, from byte {0} on")]
    Encoding(usize),
    /// It goes beyond [`MAX_DEPTH`].
    #[error("the body's JSON is nested more than {MAX_DEPTH} deep")]
    Depth,
}
