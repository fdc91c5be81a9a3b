//! Translates Java's syntax into the part that both engines share.
//!
//! Nothing is passed through unread: flags are applied here and literals are spelt in hexadecimal,
//! so what the engines would read differently never reaches them.

use super::classes;

const MAX_CLASS_DEPTH: usize = 32;

const NO_CHARACTER: &str = r"[^\x00-\x{10ffff}]";
/// The line breaks beside LF.
const RARE_BREAKS: [char; 4] = ['\r', '\u{85}', '\u{2028}', '\u{2029}'];
const BREAKS: &str = r"\n\r\x85\x{2028}\x{2029}";
const NOT_WITHIN_CRLF: &str = r"(?!(?<=\r)\n)";

#[derive(Debug, Clone, Default)]
pub(super) struct Translation {
    /// For the backtracker.
    pub exact: String,
    /// For an automaton, unless there is something that none can do.
    pub linear: Option<String>,
    /// From group 1 on.
    pub group_names: Vec<Option<String>>,
    minds_last_break: bool,
    minds_every_break: bool,
}

impl Translation {
    pub(super) fn anchored(self) -> Self {
        let anchor = |inner: String| format!(r"\A(?:{inner})\z");
        Self { exact: anchor(self.exact), linear: self.linear.map(anchor), ..self }
    }

    pub(super) fn group_named(&self, name: &str) -> Option<usize> {
        self.group_names.iter().position(|known| known.as_deref() == Some(name)).map(|index| index + 1)
    }

    /// Whether the automaton's `^` and `$` are Java's in this text. Java's know five line breaks, and
    /// treat a final one apart.
    pub(super) fn is_linear_on(&self, text: &str) -> bool {
        let ends_with_break = || text.ends_with('\n') || text.ends_with(RARE_BREAKS);
        if self.minds_every_break {
            !(text.is_empty() || ends_with_break() || text.contains(RARE_BREAKS))
        } else {
            !(self.minds_last_break && ends_with_break())
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    multiline: bool,
    dot_all: bool,
    unix_lines: bool,
    comments: bool,
}

/// What an escape stands for, where it may be in a class too.
enum Member {
    /// A code point, which may be half of a surrogate pair.
    Char(u32),
    Class(String),
}

pub(super) fn translate(java: &str) -> Result<Translation, String> {
    let unquoted = unquote(java);
    let out = Translation { linear: Some(String::new()), ..Translation::default() };
    let mut translator = Translator { rest: &unquoted, flags: Flags::default(), outer: Vec::new(), out };
    let mut can_repeat = false;
    while let Some(next) = translator.token() {
        can_repeat = translator.step(next, can_repeat)?;
    }
    if translator.outer.is_empty() { Ok(translator.out) } else { Err("a group is not closed".into()) }
}

/// Takes one digit, and more while they name one of `count` groups.
pub(super) fn take_group_number(rest: &mut &str, count: usize) -> Option<usize> {
    let mut number = None;
    while let Some(digit) = rest.chars().next().and_then(|c| c.to_digit(10)) {
        let longer = 10 * number.unwrap_or(0) + digit as usize;
        if number.is_some() && longer > count {
            break;
        }
        (number, *rest) = (Some(longer), &rest[1..]);
    }
    number
}

/// Turns what stands between `\Q` and `\E` into escapes.
fn unquote(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some((before, escaped)) = rest.split_once('\\') {
        out.push_str(before);
        let (letter, after) = escaped.split_at(escaped.chars().next().map_or(0, char::len_utf8));
        if letter == "Q" {
            let (quoted, after) = after.split_once(r"\E").unwrap_or((after, ""));
            out.extend(quoted.chars().map(|c| hex(c.into())));
            rest = after;
        } else {
            out.extend(["\\", letter]);
            rest = after;
        }
    }
    out + rest
}

fn hex(code: u32) -> String {
    format!(r"\x{{{code:x}}}")
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    /// The flags around each open group.
    outer: Vec<Flags>,
    out: Translation,
}

impl<'a> Translator<'a> {
    /// Translates one element, and says whether a quantifier may follow.
    fn step(&mut self, first: char, can_repeat: bool) -> Result<bool, String> {
        match first {
            '(' => return self.open_group().map(|()| false),
            '*' | '+' | '?' | '{' => return self.quantifier(first, can_repeat).map(|()| false),
            '|' => self.emit("|"),
            ')' => {
                self.flags = self.outer.pop().ok_or("a ) closes no group")?;
                self.emit(")");
            }
            '^' if self.flags.multiline => self.line_start(),
            '^' => self.emit(r"\A"),
            '$' => self.line_end(self.flags.multiline),
            '.' if self.flags.dot_all => self.emit("(?s:.)"),
            '.' => self.emit(&format!("[^{}]", self.breaks())),
            '[' => {
                let class = self.class(0)?;
                self.emit_cased(&class);
            }
            '\\' => self.escape()?,
            literal => self.literal(literal.into()),
        }
        Ok(first != '|')
    }

    fn take(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|first| self.rest = &self.rest[first.len_utf8()..])
    }

    fn skip_comments(&mut self) {
        while self.flags.comments {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
            let Some(comment) = self.rest.strip_prefix('#') else { break };
            self.rest = comment.trim_start_matches(|c| c != '\n' && c != '\r');
        }
    }

    fn token(&mut self) -> Option<char> {
        self.skip_comments();
        self.take()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.skip_comments();
        self.rest.strip_prefix(text).inspect(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: char) -> Result<&'a str, String> {
        let (inside, rest) = self.rest.split_once(end).ok_or_else(|| format!("a {end} is missing"))?;
        self.rest = rest;
        Ok(inside)
    }

    fn emit(&mut self, both: &str) {
        self.emit_each(both, both);
    }

    fn emit_each(&mut self, exact: &str, linear: &str) {
        self.out.exact.push_str(exact);
        self.out.linear.iter_mut().for_each(|out| out.push_str(linear));
    }

    fn emit_backtracking(&mut self, exact: &str) {
        self.out.linear = None;
        self.emit(exact);
    }

    fn emit_cased(&mut self, class: &str) {
        if self.flags.ignores_case && self.flags.unicode_case {
            self.emit(&format!("(?i:{class})"));
        } else {
            self.emit(class);
        }
    }

    fn literal(&mut self, code: u32) {
        match char::from_u32(code) {
            Some(c) if self.flags.ignores_case && c.is_ascii_alphabetic() => {
                self.emit_cased(&format!("[{}]", self.range(code, code)));
            }
            Some(_) => self.emit_cased(&hex(code)),
            None => self.emit(NO_CHARACTER),
        }
    }

    fn breaks(&self) -> &'static str {
        if self.flags.unix_lines { r"\n" } else { BREAKS }
    }

    fn not_within_break(&self) -> &'static str {
        if self.flags.unix_lines { "" } else { NOT_WITHIN_CRLF }
    }

    fn line_start(&mut self) {
        self.out.minds_every_break = true;
        let exact = format!(r"(?:(?<![^{}]){}(?!\z))", self.breaks(), self.not_within_break());
        self.emit_each(&exact, "(?m:^)");
    }

    fn line_end(&mut self, of_any_line: bool) {
        let (breaks, guard) = (self.breaks(), self.not_within_break());
        if of_any_line {
            self.out.minds_every_break = true;
            self.emit_each(&format!("(?:(?![^{breaks}]){guard})"), "(?m:$)");
        } else {
            self.out.minds_last_break = true;
            let crlf = if self.flags.unix_lines { "" } else { r"\r\n|" };
            self.emit_each(&format!(r"(?:(?=(?:{crlf}[{breaks}])?\z){guard})"), r"\z");
        }
    }

    fn quantifier(&mut self, first: char, can_repeat: bool) -> Result<(), String> {
        let mut text = first.to_string();
        if first == '{' {
            let not_a_count = r"a { must begin a count such as {2,5}; a brace is written \\{";
            let inside = self.until('}').map_err(|_| not_a_count)?;
            let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'));
            let (least, most) = inside.split_once(',').unwrap_or((inside, inside));
            text = match (number(least), number(most)) {
                (Some(least), Some(most)) if least <= most => format!("{{{least},{most}}}"),
                (Some(least), None) if most.is_empty() => format!("{{{least},}}"),
                _ => return Err(not_a_count.into()),
            };
        }
        let is_lazy = self.eat("?");
        let is_possessive = !is_lazy && self.eat("+");
        match can_repeat {
            true if is_possessive => self.emit_backtracking(&(text + "+")),
            true => self.emit(&(text + if is_lazy { "?" } else { "" })),
            // Java repeats the empty text.
            false if first == '{' => {}
            false => return Err(format!("a {first} has nothing to repeat")),
        }
        Ok(())
    }

    fn open_group(&mut self) -> Result<(), String> {
        let outer = self.flags;
        if !self.eat("?") {
            self.out.group_names.push(None);
            self.emit("(");
        } else if let Some(kind) = ["=", "!", "<=", "<!", ">"].into_iter().find(|kind| self.eat(kind)) {
            self.emit_backtracking(&format!("(?{kind}"));
        } else if self.eat("<") {
            let name = self.until('>')?;
            if !name.starts_with(|c: char| c.is_ascii_alphabetic())
                || !name.chars().all(|c| c.is_ascii_alphanumeric())
            {
                return Err(format!("the group name {name:?} is not a letter, then letters and digits"));
            }
            if self.out.group_named(name).is_some() {
                return Err(format!("two groups are named {name}"));
            }
            self.out.group_names.push(Some(name.to_owned()));
            self.emit("(");
        } else if self.read_flags()? == ':' {
            self.emit("(?:");
        } else {
            return Ok(());
        }
        self.outer.push(outer);
        Ok(())
    }

    /// Returns the `:` or `)` that ends them.
    fn read_flags(&mut self) -> Result<char, String> {
        let mut value = true;
        loop {
            match self.token().ok_or("a group is not closed")? {
                end @ (':' | ')') => return Ok(end),
                '-' if value => value = false,
                'i' => self.flags.ignores_case = value,
                'u' => self.flags.unicode_case = value,
                'U' => (self.flags.unicode_classes, self.flags.unicode_case) = (value, value),
                'm' => self.flags.multiline = value,
                's' => self.flags.dot_all = value,
                'd' => self.flags.unix_lines = value,
                'x' => self.flags.comments = value,
                other => return Err(format!("(?{other} is neither a flag nor a kind of group in Java")),
            }
        }
    }

    /// Translates what follows a backslash outside a class.
    fn escape(&mut self) -> Result<(), String> {
        let escaped = self.rest;
        match self.take() {
            Some('b') if self.rest.starts_with("{g}") => return Err(r"\b{g} is not available".into()),
            Some(letter @ ('A' | 'z' | 'b' | 'B')) => self.emit(&format!(r"\{letter}")),
            Some('Z') => self.line_end(false),
            Some('G') => self.emit_backtracking(r"\G"),
            Some('R') => self.emit(r"(?:\r\n|[\n-\r\x85\x{2028}\x{2029}])"),
            Some('k') if self.eat("<") => {
                let name = self.until('>')?;
                let group = self.out.group_named(name);
                self.back_reference(group.ok_or_else(|| format!("no earlier group is named {name}"))?);
            }
            Some('1'..='9') => {
                self.rest = escaped;
                let group = take_group_number(&mut self.rest, self.out.group_names.len());
                self.back_reference(group.expect("it begins with a digit"));
            }
            _ => {
                self.rest = escaped;
                match self.escaped_member()? {
                    Member::Char(code) => self.literal(code),
                    Member::Class(class) => self.emit(&class),
                }
            }
        }
        Ok(())
    }

    fn back_reference(&mut self, group: usize) {
        self.emit_backtracking(&format!(r"(?{}:\{group})", if self.flags.ignores_case { "i" } else { "" }));
    }

    fn escaped_member(&mut self) -> Result<Member, String> {
        let letter = self.take().ok_or("it ends with a backslash")?;
        let Flags { unicode_classes, ignores_case, .. } = self.flags;
        let class = |members: &str| {
            Ok(Member::Class(format!("[{}{members}]", if letter.is_ascii_uppercase() { "^" } else { "" })))
        };
        if let Some(members) = classes::shorthand(letter.to_ascii_lowercase(), unicode_classes) {
            return class(members);
        }
        let code = match letter {
            'p' | 'P' => {
                let name =
                    if self.eat("{") { self.until('}')?.into() } else { String::from_iter(self.take()) };
                return class(&classes::property(&name, unicode_classes, ignores_case)?);
            }
            't' => Some(9),
            'n' => Some(10),
            'f' => Some(12),
            'r' => Some(13),
            'a' => Some(7),
            'e' => Some(27),
            'c' => self.take().map(|c| u32::from(c) ^ 64),
            '0' => self.octal(),
            'x' if self.eat("{") => {
                let code = self.rest.find('}').and_then(|len| self.digits(len, 16));
                code.filter(|code| *code <= char::MAX.into() && self.eat("}"))
            }
            'x' => self.digits(2, 16),
            'u' => self.utf16(),
            'X' | 'N' => return Err(format!(r"\{letter} is not available")),
            _ if letter.is_ascii_alphanumeric() => None,
            _ => Some(letter.into()),
        };
        code.map(Member::Char).ok_or_else(|| format!(r"\{letter} does not begin a valid escape here"))
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(count).filter(|_| !self.rest.starts_with('+'))?;
        u32::from_str_radix(digits, radix).ok().inspect(|_| self.rest = rest)
    }

    fn octal(&mut self) -> Option<u32> {
        let most = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
        (1..=most).rev().find_map(|count| self.digits(count, 8))
    }

    fn utf16(&mut self) -> Option<u32> {
        let high = self.digits(4, 16)?;
        let after_high = self.rest;
        if (0xd800..0xdc00).contains(&high)
            && self.eat(r"\u")
            && let Some(low @ 0xdc00..0xe000) = self.digits(4, 16)
        {
            return Some(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
        }
        self.rest = after_high;
        Some(high)
    }

    /// Translates what follows a `[`.
    fn class(&mut self, depth: usize) -> Result<String, String> {
        if depth > MAX_CLASS_DEPTH {
            return Err("its classes are nested too deeply".into());
        }
        let negation = self.rest.strip_prefix('^').inspect(|rest| self.rest = rest).map_or("", |_| "^");
        let (mut operands, mut members) = (Vec::new(), String::new());
        // A `]` that comes first is a member.
        while (operands.is_empty() && members.is_empty()) || !self.eat("]") {
            if self.eat("&&") {
                operands.push(std::mem::take(&mut members));
            } else if self.eat("[") {
                members += &self.class(depth + 1)?;
            } else {
                members += &self.member_or_range()?;
            }
        }
        operands.push(members);
        operands.retain(|operand| !operand.is_empty());
        if operands.is_empty() {
            return Err("a class is empty".into());
        }
        Ok(format!("[{negation}{}]", operands.join("&&")))
    }

    fn member(&mut self) -> Result<Member, String> {
        match self.token().ok_or(r"a class is not closed; a bracket is written \\[")? {
            '\\' => self.escaped_member(),
            literal => Ok(Member::Char(literal.into())),
        }
    }

    fn member_or_range(&mut self) -> Result<String, String> {
        let first = match self.member()? {
            Member::Class(class) => return Ok(class),
            Member::Char(first) => first,
        };
        if self.rest.starts_with("-]") || self.rest.starts_with("-[") || !self.eat("-") {
            return Ok(self.range(first, first));
        }
        match self.member()? {
            Member::Char(last) if first <= last => Ok(self.range(first, last)),
            _ => Err("a range in a class does not run from a character to a later one".into()),
        }
    }

    /// Without `(?u)`, only ASCII letters have another case.
    fn range(&self, first: u32, last: u32) -> String {
        let part = |least: u32, most: u32, flip: u32| {
            let (first, last) = (first.max(least), last.min(most));
            (first <= last).then(|| format!("{}-{}", hex(first ^ flip), hex(last ^ flip)))
        };
        let same_case = [part(0, 0xd7ff, 0), part(0xe000, char::MAX.into(), 0)];
        let other_case = [part(0x41, 0x5a, 0x20), part(0x61, 0x7a, 0x20)];
        let parts = same_case.into_iter().chain(other_case.into_iter().filter(|_| self.flags.ignores_case));
        parts.flatten().reduce(|all, part| all + &part).unwrap_or_else(|| NO_CHARACTER.into())
    }
}
