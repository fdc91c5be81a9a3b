//! Which senders are let in.

use std::net::IpAddr;
use std::sync::Arc;

use flumen_component::{HostName, Section, Value, settings};

use crate::pattern::Pattern;

settings! {
    pub(super) struct FilterKeys {
        /// Lets senders in by `ipFilterRules`.
        is_on: bool = "ipFilter" or "false",
        /// Such as `allow:ip:10.1.*,deny:name:*.test`, with `*` and `?`. The first that matches decides. If none does, the opposite of the last holds.
        rules: Option<Filter> = "ipFilterRules",
    }
}

impl FilterKeys {
    pub(super) fn filter(self, section: &mut Section<'_>) -> Option<Option<Filter>> {
        match (self.is_on, self.rules) {
            (true, None) => section.refuse("ipFilterRules", "must be set, since ipFilter is true"),
            (true, Some(filter)) => {
                if filter.0.last().is_some_and(|last| last.allows) {
                    section.note(
                        "ipFilterRules",
                        "a sender that no rule matches is turned away; Flume lets it in",
                    );
                }
                Some(Some(filter))
            }
            (false, rules) => {
                if rules.is_some() {
                    section.warn("ipFilterRules", "ipFilter is not true, so every sender is let in");
                }
                Some(None)
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Filter(Arc<[Rule]>);

struct Rule {
    allows: bool,
    subject: Subject,
}

enum Subject {
    Address(Pattern),
    Name(Pattern),
    ThisHost,
}

impl Value for Filter {
    const TYPE: &'static str = "rules";

    fn parse(text: &str) -> Result<Self, String> {
        let rules = text.split(',').map(str::trim).filter(|rule| !rule.is_empty()).map(Rule::parse);
        let rules = rules.collect::<Result<Arc<[_]>, _>>()?;
        if rules.is_empty() { Err("has no rule".into()) } else { Ok(Self(rules)) }
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let parts = Vec::from_iter(lower.splitn(3, ':').map(str::trim));
        let [verdict @ ("allow" | "deny"), subject @ ("ip" | "name"), pattern] = parts[..] else {
            return Err(format!("{text:?} is not allow or deny, then :ip: or :name:, and then a pattern"));
        };
        if pattern.is_empty() || pattern.contains(|c: char| c == '/' || c.is_whitespace()) {
            return Err(format!(
                "{text:?} can match nothing; write a pattern such as 10.1.*, and commas between rules"
            ));
        }
        // As in Flume, all else is left to the regular expression, so that `10.0.0.[1-4]` works.
        let regex = Pattern::whole(&pattern.replace('.', r"\.").replace('*', ".*").replace('?', "."))?;
        let subject = match (subject, pattern) {
            ("name", "localhost") => Subject::ThisHost,
            // Any sender has a name, so none need be looked up.
            ("ip", _) | (_, "*") => Subject::Address(regex),
            _ => Subject::Name(regex),
        };
        Ok(Self { allows: verdict == "allow", subject })
    }
}

impl Filter {
    /// May wait for a name server.
    pub(super) fn admits(&self, sender: IpAddr) -> bool {
        self.decide(sender.to_canonical(), confirmed_name)
    }

    fn decide(&self, sender: IpAddr, name_of: impl Fn(IpAddr) -> String) -> bool {
        let mut spellings = vec![sender.to_string()];
        if let IpAddr::V6(address) = sender {
            // Java leaves no zeros out.
            spellings.push(address.segments().map(|group| format!("{group:x}")).join(":"));
        }
        let mut name = None;
        let decisive = self.0.iter().find(|rule| match &rule.subject {
            Subject::Address(pattern) => spellings.iter().any(|spelling| pattern.matches(spelling)),
            Subject::Name(pattern) => pattern.matches(name.get_or_insert_with(|| name_of(sender))),
            Subject::ThisHost => sender.is_loopback() || spellings[0] == HostName::Address.resolve(),
        });
        decisive.map_or_else(|| self.0.last().is_some_and(|last| !last.allows), |rule| rule.allows)
    }
}

/// Whoever owns an address can give it any name, so the name must lead back to it.
fn confirmed_name(address: IpAddr) -> String {
    let leads_back =
        |name: &String| dns_lookup::lookup_host(name).is_ok_and(|mut all| all.any(|one| one == address));
    dns_lookup::lookup_addr(&address)
        .ok()
        .filter(leads_back)
        .unwrap_or(address.to_string())
        .to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_match_decides_and_else_the_opposite_of_the_last_rule() {
        for (rules, sender, is_admitted) in [
            ("allow:ip:10.1.*,deny:ip:*", "10.1.2.3", true),
            ("allow:ip:10.1.*,deny:ip:*", "10.11.2.3", false),
            ("deny:ip:10.0.0.?, ALLOW:IP:10.*", "10.0.0.5", false),
            ("deny:ip:10.0.0.?, ALLOW:IP:10.*", "10.0.0.55", true),
            ("allow:ip:10.*", "110.0.0.1", false),
            ("deny:ip:10.*", "110.0.0.1", true),
            ("allow:name:*.Example.test", "10.0.0.1", true),
            ("allow:name:example.test", "10.0.0.1", false),
            ("allow:name:localhost,deny:name:*", "::1", true),
            ("allow:ip:fd00:0:0:0:*", "fd00::7", true),
            ("allow:ip:fd00::*", "fd00::7", true),
        ] {
            let found =
                Filter::parse(rules).unwrap().decide(sender.parse().unwrap(), |_| "a.example.test".into());
            assert_eq!(found, is_admitted, "{sender} by {rules}");
        }
        for bad in
            [",", "allow:10.*", "let:ip:*", "allow:ip:10.0.0.0/8", "allow:ip:", "allow:ip:1.* deny:ip:*"]
        {
            assert!(Filter::parse(bad).is_err(), "{bad}");
        }
    }
}
