//! Regular expressions in Java's syntax.

use fancy_regex::{Expr, Regex};

/// A Java regular expression that must cover the whole text.
#[derive(Debug, Clone)]
pub(crate) struct Pattern(Regex);

impl Pattern {
    pub(crate) fn whole(java: &str) -> Result<Self, String> {
        let translated = translate(java);
        // For a call of group N, the library allocates N bits.
        if Expr::parse_tree(&translated).is_ok_and(|tree| tree.contains_subroutines) {
            return Err(format!("{java:?} calls a group, which Java's regular expressions cannot"));
        }
        // Alone first, so that `a)(b` cannot borrow the parentheses that are put around it.
        let regex = Regex::new(&translated).and_then(|_| Regex::new(&format!(r"\A(?:{translated})\z")));
        regex.map(Self).map_err(|error| format!("{java:?} is not a regular expression: {error}"))
    }

    /// A text that exhausts the limit on backtracking does not match.
    pub(crate) fn matches(&self, text: &str) -> bool {
        self.0.is_match(text).unwrap_or(false)
    }
}

/// Rewrites the escapes that mean something else here, or nothing. Java's classes are ASCII.
fn translate(java: &str) -> String {
    let (mut out, mut rest) = (String::new(), java);
    while let Some((before, escaped)) = rest.split_once('\\') {
        out.push_str(before);
        let (letter, after) = escaped.split_at(escaped.chars().next().map_or(0, char::len_utf8));
        rest = after;
        match letter {
            "d" => out.push_str("[0-9]"),
            "D" => out.push_str("[^0-9]"),
            "w" => out.push_str("[0-9A-Za-z_]"),
            "W" => out.push_str("[^0-9A-Za-z_]"),
            "s" => out.push_str(r"[\x20\t-\r]"),
            "S" => out.push_str(r"[^\x20\t-\r]"),
            "h" => out.push_str(r"[\t\p{Zs}]"),
            "H" => out.push_str(r"[^\t\p{Zs}]"),
            "<" | ">" => out.push_str(letter),
            "Q" => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                out.push_str(&fancy_regex::escape(quoted));
                rest = after;
            }
            "p" | "P" if let Some((class, after)) = posix_class(rest) => {
                out.push_str(&format!("[{}[:{class}:]]", if letter == "P" { "^" } else { "" }));
                rest = after;
            }
            _ => out.extend(["\\", letter]),
        }
    }
    out + rest
}

/// Takes `{Alpha}` or its like from the front of `text`.
fn posix_class(text: &str) -> Option<(String, &str)> {
    const CLASSES: [&str; 13] = [
        "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
        "XDigit", "Space",
    ];
    let (name, rest) = text.strip_prefix('{')?.split_once('}')?;
    CLASSES.contains(&name).then(|| (name.to_ascii_lowercase(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_what_they_match_in_java() {
        let cases = [
            (".*log", "a.log", true),
            (".*log", "a.log.1", false),
            ("a|ab", "ab", true),
            (r"\d+\.log", "٣.log", false),
            (r"[\w-]+\.log", "a-b_1.log", true),
            (r"\Qa+b.\Elog", "a+b.log", true),
            (r"a\hb", "a b", true),
            (r"\p{Alpha}+\P{Alpha}", "abc1", true),
            (r"(?!tmp).*+", "tmp.log", false),
            (r"^(a)\1$", "aa", true),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(Pattern::whole(pattern).unwrap().matches(text), expected, "{pattern} on {text}");
        }
        let vast_groups = [
            r"\g77777777772",
            r"\k<77777777772>",
            r"\77777777772",
            "(?(77777777772)a)",
            "(?77777777772)",
            "(?P>77777777772)",
            "(?P=77777777772)",
        ];
        assert!(vast_groups.iter().chain(&["a)(b"]).all(|pattern| Pattern::whole(pattern).is_err()));
        assert!(Pattern::whole(r"(a)\g1").unwrap_err().contains("calls a group"));
    }
}
