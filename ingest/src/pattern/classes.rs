//! Java's named classes of characters, each as a bracketed class of the engines.

/// By Java's name: what it means as a rule, and under `(?U)`.
const POSIX: [(&str, &str, &str); 13] = [
    ("Lower", "a-z", r"\p{Lowercase}"),
    ("Upper", "A-Z", r"\p{Uppercase}"),
    ("ASCII", r"\x00-\x7f", r"\x00-\x7f"),
    ("Alpha", "A-Za-z", r"\p{Alphabetic}"),
    ("Digit", "0-9", r"\p{Nd}"),
    ("Alnum", "0-9A-Za-z", r"\p{Alphabetic}\p{Nd}"),
    ("Punct", r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e", r"\p{P}"),
    ("Graph", r"\x21-\x7e", r"[^\p{White_Space}\p{Cc}\p{Cn}]"),
    ("Print", r"\x20-\x7e", r"[^\p{Zl}\p{Zp}\p{Cc}\p{Cn}]"),
    ("Blank", r"\x20\t", r"\p{Zs}\t"),
    ("Cntrl", r"\x00-\x1f\x7f", r"\p{Cc}"),
    ("XDigit", "0-9A-Fa-f", r"\p{Nd}\p{Hex_Digit}"),
    ("Space", r"\x20\t-\r", r"\p{White_Space}"),
];

/// The methods of `java.lang.Character`, and other names that Unicode lacks.
const JAVA: [(&str, &str); 14] = [
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaTitleCase", r"\p{Lt}"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetter", r"\p{L}"),
    ("javaLetterOrDigit", r"\p{L}\p{Nd}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaIdeographic", r"\p{Ideographic}"),
    ("javaSpaceChar", r"\p{Z}"),
    ("javaWhitespace", r"\t-\r\x1c-\x1f[\p{Z}&&[^\xa0\x{2007}\x{202f}]]"),
    ("javaISOControl", r"\p{Cc}"),
    ("javaMirrored", r"\p{Bidi_Mirrored}"),
    ("LD", r"\p{L}\p{Nd}"),
    ("L1", r"\x00-\xff"),
];

/// The engines know no blocks. These are the ones that logs are commonly searched for.
const BLOCKS: [(&str, u32, u32); 14] = [
    ("basiclatin", 0, 0x7f),
    ("latin1supplement", 0x80, 0xff),
    ("combiningdiacriticalmarks", 0x300, 0x36f),
    ("greek", 0x370, 0x3ff),
    ("cyrillic", 0x400, 0x4ff),
    ("hebrew", 0x590, 0x5ff),
    ("arabic", 0x600, 0x6ff),
    ("thai", 0xe00, 0xe7f),
    ("cjksymbolsandpunctuation", 0x3000, 0x303f),
    ("hiragana", 0x3040, 0x309f),
    ("katakana", 0x30a0, 0x30ff),
    ("cjkunifiedideographs", 0x4e00, 0x9fff),
    ("hangulsyllables", 0xac00, 0xd7af),
    ("halfwidthandfullwidthforms", 0xff00, 0xffef),
];

/// The members of `\d` and its like.
pub(super) fn shorthand(letter: char, is_unicode: bool) -> Option<&'static str> {
    Some(match (letter, is_unicode) {
        ('d', false) => "0-9",
        ('d', true) => r"\d",
        ('w', false) => "0-9A-Za-z_",
        ('w', true) => r"\w",
        ('s', false) => r"\x20\t-\r",
        ('s', true) => r"\s",
        ('h', _) => r"\t\x20\xa0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}",
        ('v', _) => r"\n-\r\x85\x{2028}\x{2029}",
        _ => return None,
    })
}

/// The members of `\p{name}`.
pub(super) fn property(name: &str, is_unicode: bool, ignores_case: bool) -> Result<String, String> {
    let name = match name {
        "Lower" | "Upper" if ignores_case => "Alpha",
        "Ll" | "Lu" | "Lt" if ignores_case => "LC",
        _ => name,
    };
    let (bare, is_unicode) = name.strip_prefix("Is").map_or((name, is_unicode), |bare| (bare, true));
    if let Some((_, ascii, unicode)) = POSIX.iter().find(|(known, ..)| *known == bare) {
        return Ok(if is_unicode { unicode } else { ascii }.to_string());
    }
    if let Some((_, members)) = JAVA.iter().find(|(known, _)| *known == bare) {
        return Ok(members.to_string());
    }
    if let Some(block) = ["In", "blk=", "block="].iter().find_map(|prefix| name.strip_prefix(prefix)) {
        let block = block.to_ascii_lowercase().replace([' ', '_', '-'], "");
        let found = BLOCKS.iter().find(|(known, ..)| *known == block);
        return found
            .map(|(_, first, last)| format!(r"\x{{{first:x}}}-\x{{{last:x}}}"))
            .ok_or_else(|| format!("the block {name} is not known here; write its range, or a script"));
    }
    let members = format!(r"\p{{{bare}}}");
    let is_known = bare.chars().all(|c| c.is_ascii_alphanumeric() || "_= ".contains(c))
        && regex_automata::util::syntax::parse(&members).is_ok();
    is_known.then_some(members).ok_or_else(|| format!("{name} is not a known class of characters"))
}
