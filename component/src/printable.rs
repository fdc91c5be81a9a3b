//! Text from anywhere, made fit to be shown.

use std::fmt::{self, Display, Write};
use std::sync::{PoisonError, RwLock};

/// A shorter value is no secret, and would be found all over.
const MIN_SECRET_BYTES: usize = 4;

static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Keeps a value out of all that this process shows from now on.
pub fn keep_secret(value: &str) {
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    // A message may quote it.
    let quoted = format!("{value:?}");
    for form in [value, &quoted[1..quoted.len() - 1]] {
        if form.len() >= MIN_SECRET_BYTES && !secrets.iter().any(|known| known == form) {
            secrets.push(form.to_owned());
        }
    }
}

/// Shows text without its secrets, and with its control characters escaped, so that it cannot steer
/// a terminal or forge a line.
#[derive(Debug)]
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
        let text = secrets.iter().fold(text, |text, secret| text.replace(secret, "***"));
        text.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_debug()) } else { f.write_char(c) }
        })
    }
}
