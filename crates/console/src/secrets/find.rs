//! Finds the secrets in a command line, by the names that they are given and by how they look.

use std::ops::Range;

/// Each is followed by a long run of characters that is no phrase.
const PREFIXES: &str = "hf_ api_org_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- sk_live_ sk_test_ rk_live_ xoxb- \
    xoxp- xoxa- xapp- AKIA ASIA AIza ya29. nvapi- npm_ pypi- dckr_pat_ gsk_ r8_ wandb_v1_ eyJ";
/// A name that ends in one of these is a secret's, even with no break before it, as in `PGPASSWORD`.
const ENDINGS: &str = "password passwd passphrase secret apikey accesskey secretkey authtoken accesstoken apitoken \
    credential credentials authorization";
/// The tokens of a language model.
const PLAIN_TOKENS: &str = "eos bos eot eod pad padding unk sep cls mask start end stop special max min num per first \
    last next new image video audio placeholder initializer prefix suffix blank class target trigger";
const SECRET_KEYS: &str = "api secret access private license licence auth account app client master encryption signing \
    subscription wandb openai anthropic comet hf aws ngc";
const SECRET_PASSES: &str = "db user admin root smtp mail proxy ftp ssh mysql pg redis";
/// Where a secret is, or which one is meant.
const REFERENCES: &str = "file path dir name id ids type url env";
const SCHEMES: &str = "bearer basic token";

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|each| each.eq_ignore_ascii_case(word))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

pub fn ends_value(c: char) -> bool {
    c.is_whitespace() || "\0\"'`&;|,#)}<>\\".contains(c)
}

/// In order, and apart. A null separates the words of `line`.
pub fn secrets(line: &str) -> Vec<Range<usize>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = line[at..].find(is_in_name).map(|offset| at + offset) {
        let name = start..end_of(line, start, |c| !is_in_name(c));
        let secret = well_known(line, &name).or_else(|| in_url(line, &name)).or_else(|| named(line, &name));
        at = secret.as_ref().map_or(name.end, |secret| secret.end);
        found.extend(secret.filter(|secret| !secret.is_empty()));
    }
    found
}

fn end_of(line: &str, start: usize, is_end: impl FnMut(char) -> bool) -> usize {
    line[start..].find(is_end).map_or(line.len(), |length| start + length)
}

/// Whether it has a long run of letters and digits, or of both cases.
fn looks_random(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let sorts = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
        run.len() >= 24 || (run.len() >= 12 && sorts.iter().filter(|is| run.contains(|c| is(&c))).count() > 1)
    })
}

fn well_known(line: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let word = &line[name.clone()];
    let is_token = |rest: &str| rest.len() >= 16 && looks_random(word);
    PREFIXES.split(' ').any(|prefix| word.strip_prefix(prefix).is_some_and(is_token)).then(|| name.clone())
}

/// The password in `scheme://user:password@host`, or a token in the place of the user.
fn in_url(line: &str, scheme: &Range<usize>) -> Option<Range<usize>> {
    let start = line[scheme.end..].starts_with("://").then_some(scheme.end + "://".len())?;
    let url = &line[start..end_of(line, start, |c| c.is_whitespace() || "\0\"'".contains(c))];
    let first_part = url.split(['/', '?']).next()?;
    // Passwords are often written with a slash in them, though they should not be.
    let is_host = first_part.rsplit_once(':').is_none_or(|(_, port)| !port.contains(char::is_alphabetic));
    let first_at = url.find('@').filter(|at| *at < first_part.len() || !is_host)?;
    let end = url[..end_of(url, first_at, |c| c == '/')].rfind('@')?;
    match url[..end].split_once(':') {
        Some((user, _)) if !looks_random(user) => Some(start + user.len() + 1..start + end),
        None if !line[scheme.clone()].contains("http") => None,
        _ => Some(start..start + end),
    }
}

/// In lower case. `--hfToken`, `HF_TOKEN` and `hf.token` have the same.
fn words_of(name: &str) -> Vec<String> {
    let pieces = name.as_bytes().chunk_by(|one, next| !(one.is_ascii_lowercase() && next.is_ascii_uppercase()));
    let words = pieces.flat_map(|piece| piece.split(|byte| !byte.is_ascii_alphanumeric()));
    words.filter(|word| !word.is_empty()).map(|word| String::from_utf8_lossy(word).to_lowercase()).collect()
}

/// The value after `name`, if that is a secret's name.
fn named(line: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let (key, mut place) = (&line[name.clone()], value_after(line, name)?);
    let (words, value) = (words_of(key), &line[place.clone()]);
    let (last, earlier) = words.split_last()?;
    let previous = earlier.last().map_or("", String::as_str);
    if value.starts_with('$') || is_among("true false none null yes no", value) || previous == "no" {
        return None;
    }
    let is_number = |text: &str| text.chars().all(|c| c.is_ascii_digit());
    let is_count = is_number(value) && value.len() < 8;
    if matches!(key, "-u" | "--user") {
        place.start += value.find(':').filter(|_| !value.contains("://"))? + 1;
        return (!is_number(&line[place.clone()])).then_some(place);
    }
    let is_secret = match last.as_str() {
        "token" => !is_among(PLAIN_TOKENS, previous) && !is_count && !value.starts_with(['<', '[']),
        "key" => is_among(SECRET_KEYS, previous),
        "pass" | "pw" => is_among(SECRET_PASSES, previous) || (previous.is_empty() && !is_count),
        "pwd" => !value.starts_with('/'),
        "sig" | "signature" => line[..name.start].ends_with(['?', '&']),
        "auth" | "bearer" | "cookie" | "pat" | "jwt" => true,
        last => ENDINGS.split(' ').any(|ending| last.ends_with(ending)),
    };
    let is_suspect =
        words.iter().any(|word| is_among("key token secret password login", word) || word.ends_with("token"));
    let is_reference = is_among(REFERENCES, last) || value.starts_with(['/', '.', '~']);
    (is_secret || (is_suspect && !is_reference && looks_random(value))).then_some(place)
}

/// As in `name=value`, `"name": "value"`, `--name value` or `Name: Bearer value`.
fn value_after(line: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let (before, key, after) = (&line[..name.start], &line[name.clone()], &line[name.end..]);
    let (is_flag, is_gap) = (key.starts_with('-'), |c: char| c.is_whitespace() || c == '\0');
    let mut rest = match after.trim_start_matches(['\\', '"', '\'']).trim_start_matches(' ').split_at_checked(1) {
        Some(("=", rest)) if !after.starts_with(' ') => rest,
        Some(("=" | ":", rest)) if !rest.starts_with([':', '/']) => rest.trim_start_matches(' '),
        _ if after.starts_with(is_gap) && (is_flag || is_among("bearer login", key)) => {
            Some(after.trim_start_matches(is_gap)).filter(|rest| !rest.starts_with("--"))?
        }
        _ => return None,
    };
    let quote = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote));
    rest = &rest[quote.map_or(0, str::len)..];
    rest = rest.split_once(' ').filter(|(word, _)| is_among(SCHEMES, word)).map_or(rest, |(_, rest)| rest);

    let start = line.len() - rest.len();
    let word = &line[start..end_of(line, start, |c| c == '\0')];
    // An argument is one value whatever it holds, unless it is a script for a shell.
    let previous_word = before.strip_suffix('\0').and_then(|earlier| earlier.rsplit('\0').next());
    let is_script = |flag: &str| flag.starts_with('-') && flag.len() <= 4 && flag.ends_with('c');
    let is_argument = line[..start].ends_with('\0') || previous_word.is_some_and(|it| !is_script(it));
    let is_unescaped = |&at: &usize| !word[..at].ends_with('\\');
    let length = match quote {
        Some(quote) => word.match_indices(quote).map(|(at, _)| at).find(is_unescaped),
        None if is_argument || (before.is_empty() && is_flag) => None,
        None => word.find(ends_value),
    };
    Some(start..start + length.unwrap_or(word.len()))
}
