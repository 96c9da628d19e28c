//! Some lines of a log, and the same text squeezed: in lower case, with no spaces, quotes or prefixes.
//!
//! Patterns are matched against the squeezed text, so it does not matter where a console wrapped a line. A line's end
//! stays in it, as `\n`, only where the line is too short to have been wrapped.

use super::clean::{self, Prefixes};
use crate::Quote;
use std::borrow::Cow;
use std::ops::Range;

/// How much squeezed text a match may need on either side of its start.
const REACH: usize = 4 << 10;
const NARROWEST_CONSOLE: usize = 20;
/// Prefixes differ in length, and tabs in width.
const WRAP_SLACK: usize = 8;
const USUAL_WIDTHS: [usize; 4] = [79, 80, 119, 120];
/// A quote keeps this much of its line before and after the match.
const QUOTE_MARGINS: (usize, usize) = (140, 220);
const LONGEST_QUOTE: usize = 420;

#[derive(Clone, Copy)]
struct Line {
    number: u64,
    /// Where in `Page::text` the line starts, its prefix ends, and it ends.
    start: usize,
    body: usize,
    end: usize,
    /// Where it starts in `Page::squeezed`.
    squeezed: usize,
    /// Its length in characters as shown, and in bytes as written. A tool may have wrapped by either.
    width: usize,
    bytes: usize,
}

#[derive(Clone, Default)]
pub struct Page {
    pub squeezed: Vec<u8>,
    /// The part in which matches start. The rest is context, shared with the neighbouring pages.
    pub own: Range<usize>,
    /// How much squeezed text came before this page.
    pub origin: u64,
    text: Vec<u8>,
    lines: Vec<Line>,
    widest: (usize, usize),
}

impl Page {
    pub(super) fn push(&mut self, number: u64, raw: &[u8], prefixes: &mut Prefixes) {
        let start = self.text.len();
        clean::visible_into(raw, &mut self.text);
        // The right side of a box that was drawn around the text.
        let side = [" |", " │"].iter().find(|side| self.text[start..].ends_with(side.as_bytes()));
        self.text.truncate(self.text.len() - side.map_or(0, |side| side.len()));
        let visible = &self.text[start..];
        let prefix = prefixes.length(visible);
        let body = visible[prefix..].trim_ascii();
        if body.is_empty() {
            return self.text.truncate(start);
        }
        let is_character = |byte: &&u8| !(0x80..0xc0).contains(*byte);
        let width = if visible.is_ascii() { visible.len() } else { visible.iter().filter(is_character).count() };
        if let Some(previous) = self.lines.last() {
            let with_next_word = previous.bytes + 1 + memchr::memchr(b' ', body).unwrap_or(body.len());
            if with_next_word < NARROWEST_CONSOLE || with_next_word + WRAP_SLACK < width {
                self.squeezed.push(b'\n');
            }
        }
        let (end, squeezed) = (self.text.len(), self.squeezed.len());
        self.lines.push(Line { number, start, body: start + prefix, end, squeezed, width, bytes: raw.len() });
        self.widest = (self.widest.0.max(width), self.widest.1.max(raw.len()));
        clean::squeeze_into(body, &mut self.squeezed);
    }

    pub(super) fn close(&mut self, is_last: bool) {
        let held_back = if is_last { 0 } else { REACH };
        self.own.end = self.squeezed.len().saturating_sub(held_back).max(self.own.start);
    }

    /// Forgets all but what the next page needs.
    pub(super) fn turn(&mut self) {
        // Lines with nothing in them to match must not pile up.
        let recent = self.lines.partition_point(|line| line.end + 64 * REACH < self.text.len());
        let kept = self.line_at(self.own.end.saturating_sub(REACH)).max(recent);
        let Some(&Line { start, squeezed, .. }) = self.lines.get(kept) else { return };
        self.lines.drain(..kept);
        self.text.drain(..start);
        self.squeezed.drain(..squeezed);
        for line in &mut self.lines {
            (line.start, line.body, line.end) = (line.start - start, line.body - start, line.end - start);
            line.squeezed -= squeezed;
        }
        self.origin += squeezed as u64;
        self.own.start = self.own.end.saturating_sub(squeezed);
    }

    /// The index of the line that holds a squeezed byte.
    fn line_at(&self, at: usize) -> usize {
        self.lines.partition_point(|line| line.squeezed <= at).saturating_sub(1)
    }

    pub fn line_number(&self, at: usize) -> u64 {
        self.lines[self.line_at(at)].number
    }

    /// The line of a squeezed byte, and its place in the text.
    fn locate(&self, at: usize) -> (usize, usize) {
        let index = self.line_at(at);
        let line = &self.lines[index];
        let place = (line.body..line.end).filter(|&place| clean::survives(self.text[place])).nth(at - line.squeezed);
        (index, place.unwrap_or(line.end - 1))
    }

    /// Whether a line fills the console, so that its last word goes on in the next.
    fn is_full(&self, index: usize) -> bool {
        let line = &self.lines[index];
        let as_wide = |other: usize| self.lines.get(other).is_some_and(|other| other.width == line.width);
        let is_widest = line.width == self.widest.0 || line.bytes == self.widest.1;
        // One line of any log is the widest. Only in a wrapped log are there several.
        let has_peers = || self.lines.iter().filter(|other| other.bytes.abs_diff(line.bytes) < 2).nth(1).is_some();
        self.lines.get(index + 1).is_some_and(|next| next.width <= line.width || next.bytes <= line.bytes)
            && line.width >= NARROWEST_CONSOLE
            && !self.text[..line.end].ends_with(b"  ")
            && (USUAL_WIDTHS.contains(&line.width)
                || (is_widest && (line.width.is_multiple_of(10) || as_wide(index + 1) || has_peers())))
    }

    /// The text from one place to another, unwrapped.
    fn between(&self, (first, from): (usize, usize), (last, to): (usize, usize)) -> Cow<'_, [u8]> {
        if first == last {
            return Cow::Borrowed(&self.text[from..to]);
        }
        let mut text = self.text[from..self.lines[first].end].to_vec();
        for index in first + 1..=last {
            if !self.is_full(index - 1) {
                text.push(b' ');
            }
            let line = &self.lines[index];
            // A prefix is followed by a space of its own.
            let body = line.body + usize::from(line.body > line.start && self.text[line.body] == b' ');
            text.extend_from_slice(&self.text[body..if index == last { to.max(body) } else { line.end }]);
        }
        Cow::Owned(text)
    }

    /// What the log really says in this part of the squeezed text.
    pub fn restore(&self, range: Range<usize>) -> String {
        if range.is_empty() {
            return String::new();
        }
        let (last, end) = self.locate(range.end - 1);
        readable(&self.between(self.locate(range.start), (last, end + 1)))
    }

    /// The rest of a match's line, before it and after it, with its prefix and spaces.
    pub fn around(&self, range: Range<usize>) -> (Cow<'_, [u8]>, Cow<'_, [u8]>) {
        let (start, (line, end)) = (self.locate(range.start), self.locate(range.end - 1));
        let first = start.0 - (0..start.0).rev().take(3).take_while(|&index| self.is_full(index)).count();
        let last = line + (line..).take(3).take_while(|&index| self.is_full(index)).count();
        let before = self.between((first, self.lines[first].start), start);
        (before, self.between((line, end + 1), (last, self.lines[last].end)))
    }

    /// Whether a match starts in the middle of a word, as `cuda` does in `barracuda`.
    pub fn splits_word(&self, at: usize) -> bool {
        let (index, place) = self.locate(at);
        match &self.text[self.lines[index].body..=place] {
            // An escaped line end, in JSON.
            [.., b'\\', _, _] => false,
            [.., before, first] => before.is_ascii_alphabetic() && first.is_ascii_lowercase(),
            _ => false,
        }
    }

    pub fn is_capital(&self, at: usize) -> bool {
        self.text[self.locate(at).1].is_ascii_uppercase()
    }

    pub fn quote(&self, range: Range<usize>) -> Quote {
        let ((first, start), (last, end)) = (self.locate(range.start), self.locate(range.end - 1));
        let from = self.lines[first].body.max(start.saturating_sub(QUOTE_MARGINS.0));
        let to = self.lines[last].end.min(end + QUOTE_MARGINS.1);
        // Neither end may cut a character in two.
        let from = (self.lines[first].body..=from).rev().find(|&at| self.text[at].is_ascii()).unwrap_or(from);
        let to = (to..self.lines[last].end).find(|&at| self.text[at].is_ascii()).unwrap_or(self.lines[last].end);
        let mut text = readable(&self.between((first, from), (last, to)));
        let is_cut = to < self.lines[last].end || text.len() > LONGEST_QUOTE;
        text.truncate(text.floor_char_boundary(LONGEST_QUOTE));
        let dots = |is_cut: bool| if is_cut { "…" } else { "" };
        let starts_late = from > self.lines[first].body;
        let text = format!("{}{text}{}", dots(starts_late), dots(is_cut));
        Quote { line: self.lines[first].number, text, is_cut: is_cut || starts_late }
    }
}

/// Decodes text, and leaves in it no control characters and no runs of spaces.
fn readable(bytes: &[u8]) -> String {
    let text = str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
        let mut detector = chardetng::EncodingDetector::new(chardetng::Iso2022JpDetection::Deny);
        detector.feed(bytes, true);
        detector.guess(None, chardetng::Utf8Detection::Deny).decode_without_bom_handling(bytes).0
    });
    let turns_text = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || turns_text(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
