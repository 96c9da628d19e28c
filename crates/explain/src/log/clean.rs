//! What consoles, launchers and issue trackers add to a line.

use crate::knowledge::knowledge;
use crate::pattern::compile;
use regex_automata::meta::{Cache, Regex};
use regex_automata::{Anchored, Input};

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
const BELL: u8 = 0x07;
const SPELT_ESCAPES: [&str; 9] = ["^[", "\\x1b", "\\033", "#033", "\\u001b", "\\e", "␛", "←", "\u{fffd}"];
const ENTITIES: [(&str, u8); 7] = [
    ("&lt;", b'<'),
    ("&gt;", b'>'),
    ("&amp;", b'&'),
    ("&quot;", b'"'),
    ("&#39;", b'\''),
    ("&#x27;", b'\''),
    ("&nbsp;", b' '),
];

/// Each byte in lower case, or 0 for one that copying, quoting or wrapping may add, drop or change.
const SQUEEZED: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = b'!';
    while byte <= b'~' {
        if !matches!(byte, b'"' | b'\'' | b'`' | b'*' | b'\\' | b'|') {
            table[byte as usize] = byte.to_ascii_lowercase();
        }
        byte += 1;
    }
    table
};

pub fn survives(byte: u8) -> bool {
    SQUEEZED[usize::from(byte)] != 0
}

/// Appends the form of `text` that patterns are matched against.
pub fn squeeze_into(text: &[u8], squeezed: &mut Vec<u8>) {
    let start = squeezed.len();
    squeezed.resize(start + text.len(), 0);
    let (room, mut length) = (&mut squeezed[start..], 0);
    // Without a branch, since spaces come at random.
    for &byte in text {
        let byte = SQUEEZED[usize::from(byte)];
        room[length] = byte;
        length += usize::from(byte != 0);
    }
    squeezed.truncate(start + length);
}

pub fn squeeze(text: &str) -> Vec<u8> {
    let mut squeezed = Vec::new();
    squeeze_into(text.as_bytes(), &mut squeezed);
    squeezed
}

/// Appends `line` without its escape sequences, and with its HTML entities read.
pub fn visible_into(line: &[u8], text: &mut Vec<u8>) {
    let mut copied = 0;
    for at in memchr::memchr3_iter(ESCAPE, b'[', b'&', line) {
        let Some((start, end, meaning)) = Some(at).filter(|&at| at >= copied).and_then(|at| markup(line, at)) else {
            continue;
        };
        text.extend_from_slice(&line[copied..start.max(copied)]);
        text.extend(meaning);
        copied = end;
    }
    text.extend_from_slice(&line[copied..]);
}

/// Where the markup at this place starts and ends, and the character that it stands for.
fn markup(line: &[u8], at: usize) -> Option<(usize, usize, Option<u8>)> {
    let until = |rest: &[u8], ends: fn(&u8) -> bool| rest.iter().position(ends).map_or(rest.len(), |end| end + 1);
    let length = match &line[at..] {
        [ESCAPE, b'[', rest @ ..] => 2 + until(rest, |byte| !(b' '..=b'?').contains(byte)),
        [ESCAPE, b']', rest @ ..] => 2 + until(rest, |byte| matches!(*byte, BELL | b'\\')),
        [ESCAPE, rest @ ..] => 1 + until(rest, |byte| !(b' '..=b'/').contains(byte)),
        // A colour code whose escape was spelt out or lost.
        [b'[', rest @ ..] => {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b';').count();
            rest.get(digits).filter(|&&last| last == b'm' && digits > 0)?;
            let escape = SPELT_ESCAPES.iter().find(|escape| line[..at].ends_with(escape.as_bytes()));
            return Some((at - escape.map_or(0, |escape| escape.len()), at + digits + 2, None));
        }
        rest => {
            let (entity, meaning) = ENTITIES.iter().find(|(entity, _)| rest.starts_with(entity.as_bytes()))?;
            return Some((at, at + entity.len(), Some(*meaning)));
        }
    };
    Some((at, at + length, None))
}

/// Removes what backspaces have deleted.
pub fn apply_backspaces(text: &mut Vec<u8>) {
    if memchr::memchr(BACKSPACE, text).is_none() {
        return;
    }
    let mut length = 0;
    for at in 0..text.len() {
        let byte = text[at];
        text[length] = byte;
        if byte != BACKSPACE {
            length += 1;
        } else if text[..length].last().is_some_and(|last| !matches!(last, b'\n' | b'\r')) {
            length -= 1;
        }
    }
    text.truncate(length);
}

/// Timestamps, ranks and quoting, which would otherwise stand between the halves of a wrapped message.
pub struct Prefixes(Regex, Cache);

impl Default for Prefixes {
    fn default() -> Self {
        let regex = compile(&format!(r"(?:\s*(?:{}))+", knowledge().context.prefixes.join("|")));
        let cache = regex.create_cache();
        Self(regex, cache)
    }
}

impl Prefixes {
    pub fn length(&mut self, line: &[u8]) -> usize {
        self.0.search_half_with(&mut self.1, &Input::new(line).anchored(Anchored::Yes)).map_or(0, |end| end.offset())
    }
}
