//! Time zones, named as Java names them.

use std::fmt;

use jiff::tz::{Offset, TimeZone};

use crate::Value;

/// Java's three-letter ids that the time zone database lacks.
const SHORT_IDS: [(&str, &str); 25] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// A time zone.
#[derive(Debug, Clone)]
pub struct Zone(pub TimeZone);

impl Value for Zone {
    const TYPE: &'static str = "time zone";

    fn parse(text: &str) -> Result<Self, String> {
        let id = SHORT_IDS.iter().find(|(short, _)| *short == text).map_or(text, |(_, id)| id);
        let zone = fixed_offset(id).map(TimeZone::fixed).or_else(|| TimeZone::get(id).ok());
        zone.map(Self).ok_or_else(|| {
            let hint = crate::nearest(text, jiff::tz::db().available().map(|name| name.to_string()));
            format!("{text:?} is not a time zone such as Europe/Paris or GMT+08:00{hint}")
        })
    }
}

/// `GMT+8`, `GMT+0800` or `GMT+08:00`.
fn fixed_offset(id: &str) -> Option<Offset> {
    let (sign, digits) = id.strip_prefix("GMT")?.split_at_checked(1)?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "0"),
    };
    let (hours, minutes) =
        (hours.parse::<u8>().ok().filter(|h| *h < 24)?, minutes.parse::<u8>().ok().filter(|m| *m < 60)?);
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    match sign {
        "+" => Offset::from_seconds(seconds).ok(),
        "-" => Offset::from_seconds(-seconds).ok(),
        _ => None,
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.iana_name() {
            Some(name) => f.write_str(name),
            None => write!(f, "GMT{}", self.0.to_offset(jiff::Timestamp::now())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offset_in_january(id: &str) -> i32 {
        Zone::parse(id).unwrap().0.to_offset("2021-01-15T00:00:00Z".parse().unwrap()).seconds()
    }

    #[test]
    fn javas_spellings_give_javas_offsets() {
        for id in ["GMT+8", "GMT+08", "GMT+0800", "GMT+08:00", "GMT+8:00", "Asia/Shanghai", "PRC", "CTT"] {
            assert_eq!(offset_in_january(id), 8 * 3600, "{id}");
        }
        assert_eq!(offset_in_january("GMT-3:30"), -12600);
        assert_eq!(offset_in_january("Etc/GMT+8"), -8 * 3600);
        assert_eq!(offset_in_january("UTC"), 0);
        assert!(SHORT_IDS.iter().all(|(short, _)| Zone::parse(short).is_ok()));
    }

    #[test]
    fn an_unknown_zone_is_an_error_and_not_gmt() {
        assert!(Zone::parse("Asia/Shangai").unwrap_err().ends_with("did you mean Asia/Shanghai?"));
        assert!(Zone::parse("GMT+25").is_err());
    }
}
