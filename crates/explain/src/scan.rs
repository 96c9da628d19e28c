//! Finds the errors and the clues on each page of a log.

use crate::evidence::{Evidence, Hit, Mention};
use crate::knowledge::{Form, Rank, Sign, knowledge, patterns};
use crate::log::Page;
use crate::pattern::Lazy;
use crate::triggers;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Two signs this close, in squeezed bytes, are parts of one message.
const ONE_MESSAGE: usize = 160;
/// This close to a new error, every clue is looked at.
const NEAR: usize = 24 << 10;
/// Elsewhere a pattern gets this many tries on a page, until it has this many hits.
const TRIES: usize = 128;
const ENOUGH_HITS: usize = 16;
const MOST_HITS: usize = 2048;
/// On a page with a flood of one sign, a message that has been read this often is only counted.
const ENOUGH_REPEATS: u64 = 8;
const FLOOD: usize = 100;
/// In a flood, text that begins like the last text that did not match is not tried.
const SAME_BEGINNING: usize = 24;
const FLOOD_END: usize = 1 << 10;
const SHORT_LOG: u64 = 512 << 10;
const MOST_MENTIONS: usize = 4096;

pub struct Scanner {
    pub evidence: Evidence,
    /// For each pattern, where on this page it may match.
    starts: Vec<Vec<usize>>,
    seen: HashSet<(usize, usize, Rank, Option<u32>)>,
}

struct Candidate {
    sign: usize,
    range: Range<usize>,
    reading: Reading,
}

/// How often a page has one message.
#[derive(Default)]
struct Tally<'a> {
    message: &'a [u8],
    error: Option<usize>,
    mentions: usize,
    read: u64,
    unread: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    error: usize,
    rank: Rank,
    number: Option<u32>,
    /// If not, it counts only in the log of a CUDA program.
    is_sure: bool,
}

impl Scanner {
    pub fn new() -> Self {
        let starts = vec![Vec::new(); patterns().signs.len() + patterns().clues.len()];
        Self { evidence: Evidence::default(), starts, seen: HashSet::new() }
    }

    pub fn scan(&mut self, page: &Page) {
        self.find_starts(page);
        let candidates = self.candidates(page);
        let news = self.record(page, &candidates);
        self.gather_clues(page, &news);
    }

    fn find_starts(&mut self, page: &Page) {
        self.starts.iter_mut().for_each(Vec::clear);
        triggers::find(&page.squeezed[page.own.start..], page.origin >= SHORT_LOG, |pattern, start| {
            let (at, starts) = (page.own.start + start, &mut self.starts[pattern]);
            if at < page.own.end && starts.last() != Some(&at) {
                starts.push(at);
            }
        });
    }

    /// In the order of the text, and of two that start together, the longer first.
    fn candidates(&mut self, page: &Page) -> Vec<Candidate> {
        let (mut candidates, mut unread) = (Vec::new(), HashMap::<usize, u64>::new());
        for (sign, starts) in self.starts[..patterns().signs.len()].iter().enumerate() {
            for tally in try_sign(sign, starts, page, &mut candidates) {
                // Several signs of one error are usually on the same lines.
                let most = tally.error.map(|error| unread.entry(error).or_default());
                most.into_iter().for_each(|most| *most = tally.unread.max(*most));
            }
        }
        for (error, count) in unread {
            self.evidence.repeats.entry(error).or_default().0 += count;
        }
        candidates.sort_by_key(|candidate| (candidate.range.start, std::cmp::Reverse(candidate.range.end)));
        candidates
    }

    /// Returns where something was seen for the first time.
    fn record(&mut self, page: &Page, candidates: &[Candidate]) -> Vec<usize> {
        let mut news = Vec::new();
        for (index, candidate) in candidates.iter().enumerate() {
            let neighbours = &candidates[index.saturating_sub(4)..candidates.len().min(index + 5)];
            if neighbours.iter().any(|other| overrules(other, candidate, page)) {
                continue;
            }
            let (Reading { error, rank, number, is_sure }, at) = (candidate.reading, candidate.range.start);
            let (count, last_line) = self.evidence.repeats.entry(error).or_default();
            let line = page.line_number(at);
            (*count, *last_line) = (*count + u64::from(*last_line != line), line);
            if self.seen.len() >= MOST_MENTIONS || !self.seen.insert((candidate.sign, error, rank, number)) {
                continue;
            }
            let sign = &patterns().signs[candidate.sign];
            self.evidence.mentions.push(Mention {
                error,
                rank,
                position: page.origin + at as u64,
                quote: Some(page.quote(candidate.range.clone())),
                from_device: sign.from_device,
                when: if is_sure { sign.when.clone() } else { vec!["@cuda_program".into()] },
                number,
                process_rank: process_rank(&page.around(candidate.range.clone()).0),
            });
            news.push(at);
        }
        news
    }

    fn gather_clues(&mut self, page: &Page, news: &[usize]) {
        for ((name, pattern), starts) in patterns().clues.iter().zip(&self.starts[patterns().signs.len()..]) {
            if starts.is_empty() {
                continue;
            }
            let hits = self.evidence.clues.entry(name).or_default();
            for (index, &at) in starts.iter().enumerate() {
                let is_near = news.iter().any(|new| new.abs_diff(at) < NEAR);
                if !is_near && (hits.len() >= ENOUGH_HITS || (index >= TRIES && index + TRIES < starts.len())) {
                    continue;
                }
                let Some(range) = pattern.at(&page.squeezed, at).filter(|_| !page.splits_word(at)) else { continue };
                let values = pattern.values(page, at);
                // A clue with nothing in it to read is worth keeping once in a while.
                let position = page.origin + at as u64;
                let is_same = |last: &Hit| last.values == values && last.position.abs_diff(position) < NEAR as u64;
                if hits.len() < MOST_HITS && !(hits.len() >= ENOUGH_HITS && hits.last().is_some_and(is_same)) {
                    let process_rank = process_rank(&page.around(range.clone()).0);
                    hits.push(Hit { position, quote: page.quote(range), values, process_rank });
                }
            }
        }
    }
}

/// Adds the sign's matches to `candidates`. Of a flood, it reads the first few and the end, where one may be fatal.
fn try_sign<'a>(index: usize, starts: &[usize], page: &'a Page, candidates: &mut Vec<Candidate>) -> Vec<Tally<'a>> {
    let (sign, mut tallies, mut last_miss) = (&patterns().signs[index], Vec::<Tally>::new(), None);
    if starts.len() > FLOOD && !sign.pattern.may_be_in(&page.squeezed) {
        return tallies;
    }
    for &at in starts {
        let is_flood = starts.len() > FLOOD && at + FLOOD_END < page.own.end;
        let beginning = page.squeezed.get(at..at + SAME_BEGINNING).filter(|_| is_flood);
        if beginning.is_some() && beginning == last_miss {
            continue;
        }
        let Some(range) = sign.pattern.at(&page.squeezed, at) else {
            last_miss = beginning;
            continue;
        };
        // An empty slice of the page, since AVX-512's `memcmp` is very slow on the dangling pointer of `&[]`.
        let message = &page.squeezed[if sign.error.is_some() { at..at } else { range.clone() }];
        let known = tallies.iter().position(|tally| tally.message == message).unwrap_or(tallies.len());
        if known == tallies.len() {
            tallies.push(Tally { message, ..Tally::default() });
        }
        let tally = &mut tallies[known];
        // Among many mentions, the one that CUDA has just been named in front of may be real.
        let follows_cuda = || page.squeezed[at.saturating_sub(SAME_BEGINNING)..at].windows(4).any(|it| it == b"cuda");
        if is_flood && tally.read >= ENOUGH_REPEATS {
            tally.unread += 1;
        } else if !is_flood || tally.mentions < FLOOD || (sign.form == Form::CommonWords && follows_cuda()) {
            let reading = read(sign, page, at, &range);
            tally.mentions += usize::from(reading.is_none());
            if let Some(reading) = reading {
                (tally.error, tally.read) = (Some(reading.error), tally.read + 1);
                candidates.push(Candidate { sign: index, range, reading });
            }
        }
    }
    tallies
}

/// What a match means, unless it is only a mention.
fn read(sign: &Sign, page: &Page, at: usize, range: &Range<usize>) -> Option<Reading> {
    let known = patterns();
    let (before, after) = page.around(at..range.end);
    let is_sure = sign.form != Form::CommonWords || is_cudas(page, range, &before)?;
    let is_mention = known.mention_before.get().is_match(&*before) || known.mention_after.get().is_match(&*after);
    if is_mention || page.splits_word(at) {
        return None;
    }
    let (error, number) = match sign.error {
        Some(error) => (error, None),
        None => {
            let (family, number) = sign.pattern.values(page, at).pop()?;
            let number = number.parse().ok()?;
            let family =
                if family == "code" && is_old_number(number, &page.squeezed[range.clone()]) { "old" } else { &family };
            (knowledge().numbered(family, number)?, Some(number))
        }
    };
    let mut rank = sign.rank.max(knowledge().errors[error].rank);
    let is_survived = || {
        let line_has = |what: &Lazy| [&before, &after].iter().any(|text| what.get().is_match(&***text));
        (line_has(&known.survived) && !line_has(&known.fatal))
            || known.probe.get().is_match(&page.squeezed[range.end..])
    };
    if rank < Rank::Mild && !sign.from_device && !knowledge().errors[error].sticky && is_survived() {
        rank = Rank::Mild;
    }
    Some(Reading { error, rank: if is_sure { rank } else { rank.max(Rank::Echo) }, number, is_sure })
}

/// Whether common words are surely CUDA's. Absent if they are surely not.
fn is_cudas(page: &Page, range: &Range<usize>, line_before: &[u8]) -> Option<bool> {
    let known = patterns();
    let (before, after) = (&page.squeezed[range.start.saturating_sub(240)..range.start], &page.squeezed[range.end..]);
    if known.speaker_just_before.get().is_match(before) {
        return Some(true);
    } else if page.is_capital(range.start) {
        // The C library's texts start with a capital, and CUDA's do not.
        return None;
    }
    let is_sure = known.cuda_speaks.get().is_match(line_before)
        || known.speaker_before.get().is_match(before)
        || known.speaker_after.get().is_match(after);
    (is_sure || known.may_speak.get().is_match(line_before)).then_some(is_sure)
}

/// Today's 5 to 8 are never returned, and a wait in the middle of a program does not meet today's 4.
fn is_old_number(number: u32, matched: &[u8]) -> bool {
    (5..=8).contains(&number) || (number == 4 && memchr::memmem::find(matched, b"synchronize").is_some())
}

/// Whether `other` is a better reading of the same words: a longer name, or a name or message beside a bare number.
fn overrules(other: &Candidate, candidate: &Candidate, page: &Page) -> bool {
    let (theirs, ours) = (&other.range, &candidate.range);
    let may_not_count = |it: &Candidate| {
        matches!(it.reading.rank, Rank::Echo | Rank::Blank | Rank::Aside) || !patterns().signs[it.sign].when.is_empty()
    };
    if may_not_count(other)
        || other.reading.error == candidate.reading.error
        || theirs.start.abs_diff(ours.start) > ONE_MESSAGE
    {
        return false;
    }
    let form = |candidate: &Candidate| patterns().signs[candidate.sign].form;
    let error = |candidate: &Candidate| &knowledge().errors[candidate.reading.error];
    if theirs.start <= ours.start && ours.end <= theirs.end && form(other) != Form::Number {
        return theirs != ours || other.sign < candidate.sign;
    }
    let is_its_old_number = |number| knowledge().numbered("old", number) == Some(other.reading.error);
    let is_adjacent =
        (theirs.end..theirs.end + 12).contains(&ours.start) && !page.squeezed[theirs.end..ours.start].contains(&b'\n');
    error(other).code.is_some()
        && error(candidate).code.is_some()
        && match form(candidate) {
            Form::Number => {
                form(other) != Form::Number
                    && (page.line_number(theirs.start) == page.line_number(ours.start)
                        || candidate.reading.number.is_some_and(is_its_old_number))
            }
            _ => form(other) == Form::Name && form(candidate) != Form::Name && is_adjacent,
        }
}

fn process_rank(line: &[u8]) -> Option<u32> {
    let found = &line[patterns().rank.get().find(line)?.range()];
    let number = found.rsplit(|byte| !byte.is_ascii_digit()).find(|digits| !digits.is_empty())?;
    str::from_utf8(number).ok()?.parse().ok()
}
