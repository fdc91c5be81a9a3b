//! What each status means for the event. Where Flume would drop one, it becomes a dead letter.

use std::collections::BTreeMap;

use flumen_component::{Family, Section, settings};

/// These blame the event. Any other failure may be the endpoint's or its configuration's, and pass.
const BAD_EVENT: [u16; 4] = [400, 409, 413, 422];

/// These say "later", so only a key for the very status gives the event up.
const PASSING: [u16; 5] = [408, 429, 502, 503, 504];

settings! {
    pub(super) struct StatusKeys {
        /// For a status such as `404` or a class such as `4XX`: `true` posts the event again, and `false` makes it a dead letter, unless the status is a success.
        rollback: Family<bool> = "rollback.<status>",
        /// The same for all failures. Unset: 400, 409, 413 and 422 make dead letters, and the others are retried.
        default_rollback: Option<bool> = "defaultRollback",
        /// Whether a status or a class means that the event has arrived. Unset: `2XX` does. Not in Flume.
        success: Family<bool> = "success.<status>",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Delivered,
    Retried,
    Buried,
}

/// By status, or by class, which is the first digit.
type ByStatus = BTreeMap<u16, bool>;

#[derive(Default)]
pub(super) struct Rules {
    rollback: ByStatus,
    default_rollback: Option<bool>,
    success: ByStatus,
}

impl Rules {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        let StatusKeys { rollback, default_rollback, success } = StatusKeys::read(section)?;
        for (name, _) in
            rollback.0.iter().filter(|(name, rolls_back)| !**rolls_back && !name.starts_with('2'))
        {
            section.note(&format!("rollback.{name}"), "makes dead letters of the events that Flume drops");
        }
        let (rollback, success) =
            (by_status("rollback", rollback, section), by_status("success", success, section));
        Some(Self { rollback: rollback?, default_rollback, success: success? })
    }

    /// Whether a key says what becomes of a failure with this status.
    pub(super) fn is_set_for(&self, status: u16) -> bool {
        self.default_rollback.is_some()
            || [status, status / 100].iter().any(|key| self.rollback.contains_key(key))
    }

    pub(super) fn fate(&self, status: u16) -> Fate {
        let class = status / 100;
        let is_success = *self.success.get(&status).or(self.success.get(&class)).unwrap_or(&(class == 2));
        let (exact, of_class) = (self.rollback.get(&status).copied(), self.rollback.get(&class).copied());
        let rolls_back = exact.unwrap_or_else(|| match is_success {
            true => of_class == Some(true) && !self.success.contains_key(&status),
            false if PASSING.contains(&status) => true,
            false => of_class.or(self.default_rollback).unwrap_or(!BAD_EVENT.contains(&status)),
        });
        match (rolls_back, is_success) {
            (true, _) => Fate::Retried,
            (false, true) => Fate::Delivered,
            (false, false) => Fate::Buried,
        }
    }
}

fn by_status(prefix: &str, Family(values): Family<bool>, section: &mut Section<'_>) -> Option<ByStatus> {
    let read = |(name, value): (String, bool)| {
        let number = match name.to_uppercase().strip_suffix("XX") {
            Some(class) => class.parse().ok().filter(|class| (1..=9).contains(class)),
            None => name.parse().ok().filter(|status| (100..=999).contains(status)),
        };
        let number = number.ok_or("names neither a status such as 404 nor a class such as 4XX");
        Some((section.check(&format!("{prefix}.{name}"), number)?, value))
    };
    Vec::from_iter(values.into_iter().map(read)).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::Fate::*;
    use super::*;

    #[test]
    fn the_closest_key_decides_and_no_failure_is_a_delivery_unasked() {
        let fates =
            |rules: Rules| [200, 204, 301, 400, 404, 409, 429, 500, 503].map(|status| rules.fate(status));
        assert_eq!(
            fates(Rules::default()),
            [Delivered, Delivered, Retried, Buried, Retried, Buried, Retried, Retried, Retried]
        );
        assert_eq!(
            fates(Rules { default_rollback: Some(false), ..Rules::default() }),
            [Delivered, Delivered, Buried, Buried, Buried, Buried, Retried, Buried, Retried]
        );
        let rollback = [(4, false), (200, false), (400, true), (503, false)].into();
        assert_eq!(
            fates(Rules { rollback, default_rollback: Some(true), ..Rules::default() }),
            [Delivered, Delivered, Retried, Retried, Buried, Buried, Retried, Retried, Buried]
        );
        let (rollback, success) = ([(2, true), (200, false), (4, true)].into(), [(409, true)].into());
        assert_eq!(
            fates(Rules { rollback, success, default_rollback: None }),
            [Delivered, Retried, Retried, Retried, Retried, Delivered, Retried, Retried, Retried]
        );
    }
}
