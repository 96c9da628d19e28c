//! What CUDA's errors mean, and from a log to its first real error and likeliest causes.
//!
//! The knowledge is data, in `knowledge/`. A log is cut into pages (`log`), searched for errors and clues (`scan`), and
//! judged (`judge`). Nothing here is specific to an operating system.

#![forbid(unsafe_code)]

mod advice;
mod causes;
mod evidence;
mod explanation;
mod judge;
mod knowledge;
mod log;
mod pattern;
mod query;
mod scan;
mod template;
mod text;
mod triggers;
mod value;

pub use advice::{Advice, advice, advice_on, step_for, step_to_start};
pub use explanation::{Blame, Cause, Confidence, Error, Explanation, Other, Quote};
pub use log::decode;
use std::io::{self, Read};

/// Input of this size or less may be just a code, a name or a message.
const LONGEST_QUERY: u64 = 256;

/// Reads a log of any size and encoding, in bounded memory.
pub fn explain_log(log: impl Read) -> io::Result<Explanation> {
    let (mut log, mut start) = (log::decode(log), Vec::new());
    log.by_ref().take(LONGEST_QUERY).read_to_end(&mut start)?;
    if let Some(explanation) = str::from_utf8(&start).ok().and_then(query::exact) {
        return Ok(explanation);
    }
    let mut scanner = scan::Scanner::new();
    let lines = log::read_pages(start.chain(log), |page| scanner.scan(page))?;
    Ok(judge::judge(&scanner.evidence, lines))
}

/// Explains a code, a name or a message that somebody typed.
pub fn explain_words(words: &str) -> Explanation {
    let explanation = explain_log(words.as_bytes()).unwrap_or_default();
    if explanation.error.is_some() { explanation } else { query::loose(words).unwrap_or(explanation) }
}
