//! Reads JAAS: a login module's line, or a file of named entries.
//!
//! The text holds passwords, so an error names a line and quotes nothing.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::vec;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// `class flag name=value ...;`
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Module {
    pub class: String,
    pub options: BTreeMap<String, String>,
}

/// The modules of `sasl.jaas.config`.
pub(super) fn modules(text: &str) -> Result<Vec<Module>, String> {
    let mut parser = Parser::new(text)?;
    let mut modules = Vec::new();
    while parser.tokens.peek().is_some() {
        modules.push(parser.module()?);
    }
    Ok(modules)
}

/// The modules of the entry `name` in a file, of which there are none if it lacks that entry.
pub(super) fn entry(file: &str, name: &str) -> Result<Vec<Module>, String> {
    let (mut parser, mut found) = (Parser::new(file)?, Vec::new());
    while parser.tokens.peek().is_some() {
        let is_wanted = parser.text("the name of an entry")? == name;
        parser.expect('{')?;
        while !parser.accept('}') {
            found.extend(Some(parser.module()?).filter(|_| is_wanted));
        }
        parser.accept(';');
    }
    Ok(found)
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Sign(char),
}

struct Parser {
    /// Each with its line.
    tokens: Peekable<vec::IntoIter<(Token, usize)>>,
    line: usize,
}

impl Parser {
    fn new(text: &str) -> Result<Self, String> {
        let (mut rest, mut tokens, mut line) = (text.trim_start_matches('\u{feff}'), Vec::new(), 1);
        while !rest.is_empty() {
            let (token, after) =
                split_token(rest).map_err(|what| format!("line {line}: {what} is not closed"))?;
            tokens.extend(token.map(|token| (token, line)));
            line += rest[..rest.len() - after.len()].matches('\n').count();
            rest = after;
        }
        Ok(Self { tokens: tokens.into_iter().peekable(), line: 1 })
    }

    fn module(&mut self) -> Result<Module, String> {
        let class = self.text("the class of a login module")?;
        let flag = "the word required after the class";
        if !FLAGS.contains(&self.text(flag)?.to_lowercase().as_str()) {
            return Err(self.lacks(flag));
        }
        let mut options = BTreeMap::new();
        // An editor or a template easily loses the last semicolon, and nothing else could be meant.
        while !self.accept(';') && self.tokens.peek().is_some() {
            let name = self.text("an option or ;")?;
            self.expect('=')?;
            options.insert(name, self.text("a value, in double quotes,")?);
        }
        Ok(Module { class, options })
    }

    fn text(&mut self, wanted: &str) -> Result<String, String> {
        match self.next() {
            Some(Token::Text(text)) => Ok(text),
            _ => Err(self.lacks(wanted)),
        }
    }

    fn expect(&mut self, sign: char) -> Result<(), String> {
        if self.next() == Some(Token::Sign(sign)) { Ok(()) } else { Err(self.lacks(&sign.to_string())) }
    }

    fn accept(&mut self, sign: char) -> bool {
        self.tokens.next_if(|(token, _)| *token == Token::Sign(sign)).is_some()
    }

    fn next(&mut self) -> Option<Token> {
        let token;
        (token, self.line) = self.tokens.next()?;
        Some(token)
    }

    fn lacks(&self, wanted: &str) -> String {
        format!("line {}: {wanted} is expected", self.line)
    }
}

/// The first token and the rest. A blank or a comment gives no token. An error says what is left open.
fn split_token(text: &str) -> Result<(Option<Token>, &str), &'static str> {
    if text.starts_with("//") {
        return Ok((None, text.trim_start_matches(|c| c != '\n')));
    }
    if let Some(comment) = text.strip_prefix("/*") {
        return Ok((None, comment.split_once("*/").ok_or("a comment")?.1));
    }
    let is_blank = |c: char| c.is_whitespace() || c.is_control();
    let mut chars = text.chars();
    match chars.next() {
        Some(sign @ ('{' | '}' | '=' | ';')) => Ok((Some(Token::Sign(sign)), chars.as_str())),
        Some(quote @ ('"' | '\'')) => {
            let (inside, rest) = unquote(chars.as_str(), quote).ok_or("a quotation")?;
            Ok((Some(Token::Text(inside)), rest))
        }
        Some(first) if !is_blank(first) => {
            let rest = text.trim_start_matches(|c| !is_blank(c) && !"{}=;\"'".contains(c));
            Ok((Some(Token::Text(text[..text.len() - rest.len()].to_owned())), rest))
        }
        _ => Ok((None, chars.as_str())),
    }
}

/// What comes before the closing `quote`, with the escapes of Java's `StreamTokenizer`, and what comes after it.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut chars, mut inside) = (text.chars(), String::new());
    loop {
        inside.push(match chars.next()? {
            '\n' | '\r' => return None,
            c if c == quote => return Some((inside, chars.as_str())),
            '\\' => match chars.next()? {
                first @ '0'..='7' => {
                    let mut code = first as u8 - b'0';
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        let Some(digit) = chars.clone().next().and_then(|next| next.to_digit(8)) else {
                            break;
                        };
                        code = 8 * code + digit as u8;
                        chars.next();
                    }
                    code.into()
                }
                letter => "abtnvfr".find(letter).map_or(letter, |index| (7 + index as u8).into()),
            },
            c => c,
        });
    }
}
