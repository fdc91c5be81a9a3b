//! The tokens of JSON.

use super::{Invalid, MAX_DEPTH};

/// Takes one token after another. Strings may hold bytes that are not UTF-8.
pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    /// At the start of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// How many bytes it has taken.
    #[inline]
    pub fn position(&self) -> usize {
        self.at
    }

    /// Skips blanks, and shows the first byte of the next token.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        while self.take_if(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')) {}
        self.bytes.get(self.at).copied()
    }

    #[inline]
    fn advance(&mut self) {
        self.at += 1;
    }

    /// Takes `token` if it comes next.
    #[inline]
    fn eat(&mut self, token: u8) -> bool {
        self.peek();
        self.take_if(|byte| byte == token)
    }

    /// Takes `token`, which must come next.
    #[inline]
    fn expect(&mut self, token: u8) -> Result<(), Invalid> {
        let is_there = self.eat(token);
        self.require(is_there)
    }

    /// Only blanks may be left.
    #[inline]
    pub fn end(&mut self) -> Result<(), Invalid> {
        let is_at_end = self.peek().is_none();
        self.require(is_at_end)
    }

    /// Takes a key and its colon. Returns what stands between the quotes.
    #[inline]
    pub fn key(&mut self) -> Result<&'a [u8], Invalid> {
        let key = self.string()?;
        self.expect(b':').map(|()| key)
    }

    /// Takes a string, a number, `true`, `false` or `null`.
    #[inline]
    pub fn scalar(&mut self) -> Result<(), Invalid> {
        match self.peek() {
            Some(b'"') => self.string().map(drop),
            Some(b't') => self.word(b"true"),
            Some(b'f') => self.word(b"false"),
            Some(b'n') => self.word(b"null"),
            _ => self.number(),
        }
    }

    /// Takes the bracket that [`Self::peek`] has shown. Returns whether an item follows; if not, takes `close`.
    #[inline]
    pub fn enter(&mut self, close: u8) -> bool {
        self.advance();
        !self.eat(close)
    }

    /// After an item, takes the comma before another, or `close`.
    #[inline]
    pub fn has_more(&mut self, close: u8) -> Result<bool, Invalid> {
        if self.eat(b',') { Ok(true) } else { self.expect(close).map(|()| false) }
    }

    /// Takes any value, and returns it as it is written.
    #[inline]
    pub fn value(&mut self) -> Result<&'a [u8], Invalid> {
        self.peek();
        let start = self.at;
        self.skip(0).map(|()| &self.bytes[start..self.at])
    }

    /// Takes a value that has `depth` others around it.
    #[inline]
    pub fn skip(&mut self, depth: usize) -> Result<(), Invalid> {
        let close = match self.peek() {
            Some(b'{' | b'[') if depth >= MAX_DEPTH => return Err(Invalid::Depth),
            Some(b'{') => b'}',
            Some(b'[') => b']',
            _ => return self.scalar(),
        };
        let mut more = self.enter(close);
        while more {
            if close == b'}' {
                self.key()?;
            }
            self.skip(depth + 1)?;
            more = self.has_more(close)?;
        }
        Ok(())
    }

    #[inline]
    fn require(&self, condition: bool) -> Result<(), Invalid> {
        if condition { Ok(()) } else { Err(Invalid::Syntax(self.at)) }
    }

    #[inline]
    fn take_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> bool {
        let is_taken = self.bytes.get(self.at).is_some_and(|byte| is_wanted(*byte));
        if is_taken {
            self.advance();
        }
        is_taken
    }

    #[inline]
    fn word(&mut self, word: &[u8]) -> Result<(), Invalid> {
        self.require(self.bytes[self.at..].starts_with(word)).map(|()| self.at += word.len())
    }

    #[inline]
    fn number(&mut self) -> Result<(), Invalid> {
        self.take_if(|byte| byte == b'-');
        if !self.take_if(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.take_if(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.take_if(|byte| matches!(byte, b'e' | b'E')) {
            self.take_if(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline]
    fn digits(&mut self) -> Result<(), Invalid> {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.require(count > 0).map(|()| self.at += count)
    }

    /// Takes a string, and returns what stands between its quotes.
    #[inline]
    pub fn string(&mut self) -> Result<&'a [u8], Invalid> {
        self.expect(b'"')?;
        let start = self.at;
        loop {
            self.at += plain_len(&self.bytes[self.at..]);
            self.at += match &self.bytes[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', rest @ ..]
                    if rest.get(..4).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) =>
                {
                    6
                }
                _ => return Err(Invalid::Syntax(self.at)),
            };
        }
        self.advance();
        Ok(&self.bytes[start..self.at - 1])
    }
}

/// How many bytes come before a quote, a backslash or a control character. It reads eight at a time.
#[inline]
fn plain_len(bytes: &[u8]) -> usize {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    // Sets the top bit of the first byte that is below the limit. Later ones may be wrong.
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let marks = below(word, b' ') | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1);
        if marks != 0 {
            return 8 * index + marks.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}
