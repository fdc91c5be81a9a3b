//! A shape of message that the user describes, which is tried before the standard two.

use flumen_component::{DatePattern, Section, settings};
use jiff::tz::TimeZone;

use super::message::{Fields, Time};
use crate::pattern::{Groups, Replacement, Search};

settings! {
    pub(super) struct FormatKeys {
        /// Another shape of message, tried first. Its five groups are priority, version, time, host and body.
        regex: Option<Search> = "format.regex",
        /// What is replaced in its time, before that is read.
        search: Option<Search> = "format.search",
        /// By this.
        replace: Option<String> = "format.replace",
        /// The pattern of its time.
        date: Option<DatePattern> = "format.dateFormat",
    }
}

pub(super) struct Format {
    regex: Search,
    rewrite: Option<(Search, Replacement)>,
    date: Option<DatePattern>,
}

impl Format {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Option<Self>> {
        let FormatKeys { regex, search, replace, date } = FormatKeys::read(section)?;
        let Some(regex) = regex else { return Some(None) };
        let rewrite = search.map(|search| {
            Replacement::parse(&replace.unwrap_or_default(), &search).map(|replacement| (search, replacement))
        });
        Some(Some(Self { regex, rewrite: section.check("format.replace", rewrite.transpose())?, date }))
    }

    pub(super) fn fields<'a>(&self, message: &'a [u8], zone: &TimeZone) -> Option<Fields<'a>> {
        let mut groups = Groups::default();
        self.regex.captures(message, &mut groups).ok()?.then_some(())?;
        // With less than all of it matched, the rest would be lost.
        groups.get(0).filter(|all| all.len() == message.len())?;
        let [priority, version, time_text, host, rest] =
            [1, 2, 3, 4, 5].map(|group| &message[groups.get(group).unwrap_or_default()]);
        let text = |bytes| str::from_utf8(bytes).ok().filter(|text| !text.is_empty());

        let mut rewritten = Vec::new();
        let is_rewritten = self.rewrite.as_ref().is_some_and(|(search, replacement)| {
            search.replace_all(time_text, replacement, &mut groups, &mut rewritten) == Ok(true)
        });
        let (time, now_ms) = (if is_rewritten { &rewritten } else { time_text }, Some(flumen_host::now_ms()));
        let time = self
            .date
            .as_ref()
            .and_then(|date| date.read_ms(time, zone, now_ms))
            .map_or(Time::Absent, Time::Known);
        let (priority, version, host) =
            (text(priority).unwrap_or_default(), text(version), text(host).unwrap_or("-"));
        Some(Fields { priority, version, time_text, time, host, rest })
    }
}
