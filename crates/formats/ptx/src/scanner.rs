//! The one layer that touches the text's bytes.

use std::fmt;
use std::ops::Index;

/// How deep brackets, scopes and expressions may nest.
pub(crate) const MAX_DEPTH: usize = 200;

/// A range of bytes in the text that was parsed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Index<Span> for str {
    type Output = str;

    /// A span from another text may give nonsense, but never a panic.
    fn index(&self, span: Span) -> &str {
        self.get(span.start as usize..span.end as usize).unwrap_or("")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub offset: u32,
    /// Counted from 1.
    pub line: u32,
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) type Result<T> = std::result::Result<T, Error>;

const fn byte_set(members: &[u8], alphanumeric: bool) -> [bool; 256] {
    let mut set = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        set[byte] = alphanumeric && (byte as u8).is_ascii_alphanumeric();
        byte += 1;
    }
    let mut index = 0;
    while index < members.len() {
        set[members[index] as usize] = true;
        index += 1;
    }
    set
}

const NAME: [bool; 256] = byte_set(b"_$", true);
const DOTTED_NAME: [bool; 256] = byte_set(b"_$.", true);
const STRUCTURE: [bool; 256] = byte_set(b"{}/\"", false);

#[derive(Clone)]
pub(crate) struct Scanner<'a> {
    pub text: &'a str,
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, within: Span) -> Self {
        let end = text.len().min(within.end as usize);
        Self { text, bytes: &text.as_bytes()[..end], at: end.min(within.start as usize) }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        let line = 1 + self.bytes[..self.at].iter().filter(|&&byte| byte == b'\n').count() as u32;
        Error { offset: self.at as u32, line, message: message.into() }
    }

    pub fn byte(&self, ahead: usize) -> u8 {
        self.bytes.get(self.at + ahead).copied().unwrap_or(0)
    }

    pub fn advance(&mut self, bytes: usize) {
        self.at = self.bytes.len().min(self.at + bytes);
    }

    fn advance_while(&mut self, wanted: impl Fn(u8) -> bool) {
        let rest = &self.bytes[self.at..];
        self.at += rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
    }

    /// Skips blanks and comments, and returns the next byte, or 0 at the end.
    pub fn peek(&mut self) -> u8 {
        loop {
            self.advance_while(|byte| byte.is_ascii_whitespace());
            match (self.byte(0), self.byte(1)) {
                (b'/', b'/') | (b'#', _) => self.skip_line(),
                (b'/', b'*') => {
                    self.advance(2);
                    let rest = &self.bytes[self.at..];
                    self.advance(rest.windows(2).position(|pair| pair == b"*/").unwrap_or(rest.len()) + 2);
                }
                (byte, _) => return byte,
            }
        }
    }

    pub fn skip_line(&mut self) {
        self.advance_while(|byte| byte != b'\n');
    }

    /// Where the next token starts.
    pub fn mark(&mut self) -> u32 {
        self.peek();
        self.at as u32
    }

    pub fn since(&self, start: u32) -> Span {
        Span { start, end: self.at as u32 }
    }

    /// Runs `read`, and goes back to where it started if that gives nothing, so that spans end at a token.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let at = self.at;
        let found = read(self);
        if found.is_none() {
            self.at = at;
        }
        found
    }

    pub fn eat(&mut self, byte: u8) -> bool {
        self.attempt(|scanner| (scanner.peek() == byte).then(|| scanner.advance(1))).is_some()
    }

    pub fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.error(format!("expected `{}`", byte as char))) }
    }

    /// An identifier or opcode, with its dotted parts: `%tid.x`, `ld.shared::cta.u32`.
    pub fn name(&mut self) -> Result<Span> {
        let start = self.mark();
        if !matches!(self.byte(0), b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%') {
            return Err(self.error("expected a name"));
        }
        self.advance(1);
        self.advance_words(&DOTTED_NAME);
        Ok(self.since(start))
    }

    fn advance_words(&mut self, set: &[bool; 256]) {
        loop {
            self.advance_while(|byte| set[byte as usize]);
            if (self.byte(0), self.byte(1)) != (b':', b':') {
                return;
            }
            self.advance(2);
        }
    }

    /// One `.word`, without its dot.
    pub fn directive(&mut self) -> Option<&'a str> {
        if !self.eat(b'.') {
            return None;
        }
        let start = self.at as u32;
        self.advance_words(&NAME);
        Some(&self.text[self.since(start)])
    }

    /// The spelling of a number, of any kind.
    pub fn numeral(&mut self) -> &'a str {
        let start = self.mark();
        self.advance_while(|byte| DOTTED_NAME[byte as usize]);
        let so_far = &self.text[self.since(start)];
        let decimal = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if matches!(self.byte(0), b'+' | b'-') && so_far.strip_suffix(['e', 'E']).is_some_and(decimal) {
            self.advance(1);
            self.advance_while(|byte| byte.is_ascii_digit());
        }
        &self.text[self.since(start)]
    }

    pub fn unsigned<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let number = parse_integer(self.numeral()).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| self.error("expected a number"))
    }

    /// What is between a pair of quotes, escapes untouched.
    pub fn string(&mut self) -> Result<Span> {
        self.expect(b'"')?;
        let start = self.at as u32;
        loop {
            self.advance_while(|byte| !matches!(byte, b'"' | b'\\' | b'\n'));
            match self.byte(0) {
                b'"' => break,
                b'\\' => self.advance(2),
                _ => return Err(self.error("a string is not closed")),
            }
        }
        let inside = self.since(start);
        self.advance(1);
        Ok(inside)
    }

    /// Skips a pair of braces, and returns what is between them.
    pub fn braces(&mut self) -> Result<Span> {
        self.expect(b'{')?;
        let start = self.at as u32;
        let mut depth = 1;
        loop {
            self.advance_while(|byte| !STRUCTURE[byte as usize]);
            match self.peek() {
                0 => return Err(self.error("a `{` is not closed")),
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' if depth == MAX_DEPTH => return Err(self.error("braces nest too deeply")),
                b'{' => depth += 1,
                b'}' if depth == 1 => break,
                b'}' => depth -= 1,
                _ => {}
            }
            self.advance(1);
        }
        let inside = self.since(start);
        self.advance(1);
        Ok(inside)
    }

    /// Skips to just after the next semicolon, and returns what came before it.
    pub fn rest_of_statement(&mut self) -> Result<Span> {
        let start = self.mark();
        loop {
            self.advance_while(|byte| !matches!(byte, b';' | b'/' | b'"'));
            match self.peek() {
                0 => return Err(self.error("expected `;`")),
                b';' => break,
                b'"' => drop(self.string()?),
                _ => self.advance(1),
            }
        }
        let rest = self.since(start);
        self.advance(1);
        Ok(rest)
    }

    /// One or more of something, between commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            items.push(item(self)?);
            if !self.eat(b',') {
                return Ok(items);
            }
        }
    }
}

pub(crate) fn parse_integer(numeral: &str) -> Option<u64> {
    let numeral = numeral.strip_suffix(['U', 'u']).unwrap_or(numeral);
    match numeral.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&numeral[2..], 16),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&numeral[2..], 2),
        [b'0', _, ..] => u64::from_str_radix(numeral, 8),
        _ => numeral.parse(),
    }
    .ok()
}
