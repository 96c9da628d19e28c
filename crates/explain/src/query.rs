//! A question that is only a code, a name or a message.

use crate::evidence::{Evidence, Mention};
use crate::knowledge::{Error, Rank, knowledge};
use crate::{Explanation, judge};

/// Letters and digits in lower case, so that `illegal address` is `ILLEGAL_ADDRESS`.
fn bare(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn spellings(error: &Error) -> impl Iterator<Item = String> {
    let of_code = error.code.into_iter().flat_map(|code| {
        let short = code.runtime_name().and_then(|name| name.strip_prefix("cudaError"));
        [code.driver_name(), code.runtime_name(), code.text(), short]
    });
    of_code.flatten().chain([error.name]).map(bare)
}

/// The answer, if the whole of `words` is a number or a name.
pub fn exact(words: &str) -> Option<Explanation> {
    let words = words.trim();
    if words.contains('\n') || !words.is_ascii() {
        return None;
    }
    let lower = words.to_lowercase();
    let (family, digits) = lower.split_at(lower.find(|c: char| c.is_ascii_digit()).unwrap_or(lower.len()));
    let number = digits.strip_prefix("0x").map_or(digits.parse().ok(), |hex| u32::from_str_radix(hex, 16).ok());
    let Some(number) = number else {
        let wanted = bare(words);
        if ["cudasuccess", "noerror"].contains(&wanted.as_str()) {
            return Some(remark(format!("{words} means success")));
        }
        let mut errors = knowledge().errors.iter();
        return errors.position(|error| spellings(error).any(|it| it == wanted)).map(|error| answer(error, None));
    };
    let family = ["error", "status", "code"].iter().fold(bare(family), |family, word| family.replace(word, ""));
    let family = match family.as_str() {
        "" | "cuda" | "cudaruntime" | "curesult" => "code",
        known @ ("xid" | "cublas" | "cudnn" | "nccl" | "cufft" | "cusparse" | "cusolver" | "curand") => known,
        _ => return None,
    };
    Some(match knowledge().numbered(family, number).filter(|_| !lower.starts_with('-')) {
        Some(error) => answer(error, Some(number)),
        None if number == 0 => remark("0 means success".into()),
        None => remark(format!("{words} is no code that culprit knows")),
    })
}

/// The answer, if `words` are part of one error's message.
pub fn loose(words: &str) -> Option<Explanation> {
    const FEWEST_LETTERS: usize = 12;
    let wanted = Some(bare(words)).filter(|wanted| wanted.len() >= FEWEST_LETTERS)?;
    let has = |(_, error): &(usize, &Error)| error.code.is_some() && spellings(error).any(|it| it.contains(&wanted));
    match knowledge().errors.iter().enumerate().filter(has).collect::<Vec<_>>()[..] {
        [(error, _)] => Some(answer(error, None)),
        _ => None,
    }
}

fn remark(note: String) -> Explanation {
    Explanation { notes: vec![note], ..Explanation::default() }
}

fn answer(error: usize, number: Option<u32>) -> Explanation {
    let (rank, when) = (Rank::Real, Vec::new());
    let asked = Mention { error, rank, position: 0, quote: None, from_device: false, when, number, process_rank: None };
    judge::explain(&Evidence::default(), &asked, &[])
}
