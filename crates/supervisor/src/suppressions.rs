//! Findings that the user has asked not to hear of.
//!
//! A file has one rule a line: a kind, and then any of `kernel=`, `file=`, `line=` and `buffer=`. Each value may have
//! `*` and `?` in it, and a `#` at the start of a word begins a comment.

use culprit_report::{Finding, Kind, words};
use wildmatch::WildMatch;

/// Written into the case folder.
pub const FILE_NAME: &str = "suppressions.txt";
const KEYS: [&str; 4] = ["kernel", "file", "line", "buffer"];

#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    pub path: String,
    /// A pattern for the kind, and one for each of some keys.
    rules: Vec<(WildMatch, Vec<(usize, WildMatch)>)>,
}

/// What a finding has for each key.
fn values(finding: &Finding) -> [Option<String>; 4] {
    let (details, location) = (&finding.details, finding.details.location.as_ref());
    [
        details.kernel.as_ref().map(|kernel| kernel.name.clone()),
        location.and_then(|site| site.file.clone()),
        location.and_then(|site| site.line).map(|line| line.to_string()),
        details.buffer.as_ref().map(|buffer| buffer.name.clone()),
    ]
}

/// Without a `_`, so that a new kind does not compile until it is listed.
macro_rules! all_kinds {
    ($($name:ident)+) => {{
        let _ = |kind| match kind { $(Kind::$name)|+ | Kind::Other(_) => () };
        [$(Kind::$name),+]
    }};
}

fn kinds() -> impl Iterator<Item = String> {
    let kinds = all_kinds!(
        OutOfBounds UseAfterFree NullPointer HostPointer WrongDevice Misaligned IllegalAccess StackOverflow
        DeviceAssert KernelFault HeapExhausted HeapLeak PoolExhausted OutOfMemory InvalidLaunch InvalidCopy
        InvalidFree ApiError ManagedAccess DataRace UninitializedRead BarrierDivergence  NonFinite Runaway  Leak Hang HostCrash
        Watchdog Hardware Setup
    );
    kinds.into_iter().map(String::from)
}

fn suggestion(word: &str, known: impl Iterator<Item = impl AsRef<str>>) -> String {
    let word = word.to_lowercase();
    // `race` is nearer to `data-race` than to `hang`.
    let distance = |known: &str| (!known.contains(&word), strsim::damerau_levenshtein(&word, known));
    let nearest = known.min_by_key(|known| distance(known.as_ref()));
    nearest.map(|nearest| format!("; the nearest is `{}`", nearest.as_ref())).unwrap_or_default()
}

fn kind_pattern(word: &str) -> Result<WildMatch, String> {
    let pattern = WildMatch::new(word);
    if kinds().any(|kind| pattern.matches(&kind)) {
        return Ok(pattern);
    }
    let nearest = if word.contains('=') { String::new() } else { suggestion(word.trim_matches('*'), kinds()) };
    Err(format!("expected a kind of finding such as out-of-bounds, or *, not `{word}`{nearest}"))
}

fn condition(word: &str) -> Result<(usize, WildMatch), String> {
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    let Some(key) = KEYS.iter().position(|key| *key == name && word.contains('=')) else {
        let nearest = suggestion(name, KEYS.iter().map(|key| format!("{key}=")));
        return Err(format!("expected kernel=, file=, line= or buffer=, not `{word}`{nearest}"));
    };
    let is_number = !value.starts_with('0') && value.chars().all(|c| c.is_ascii_digit() || "*?".contains(c));
    match name {
        _ if value.is_empty() => Err(format!("`{word}` has no value; leave it out to match any")),
        "line" if !is_number => Err(format!("expected the number of a line, not `{value}`")),
        _ if value.starts_with(['"', '\'', '`']) => Err(format!("`{word}` has quotes; write ? for a space")),
        _ => Ok((key, WildMatch::new(value))),
    }
}

impl Suppressions {
    pub fn read(path: &str) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let text = match bytes.as_slice() {
            [0xff, 0xfe, rest @ ..] => String::from_utf16_lossy(&Vec::from_iter(
                rest.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit)),
            )),
            _ => String::from_utf8_lossy(&bytes).into_owned(),
        };
        Self::parse(text.trim_start_matches('\u{feff}')).map(|rules| Self { path: path.into(), ..rules })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for (line, number) in text.lines().zip(1..) {
            let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            let Some(kind) = words.next() else { continue };
            let rule = kind_pattern(kind).and_then(|kind| Ok((kind, words.map(condition).collect::<Result<_, _>>()?)));
            rules.push(rule.map_err(|mistake| format!("line {number}: {mistake}"))?);
        }
        Ok(Self { path: String::new(), rules })
    }

    pub fn cover(&self, finding: &Finding) -> bool {
        let values = values(finding);
        let holds = |(key, pattern): &(usize, WildMatch)| {
            let Some(value) = &values[*key] else { return false };
            pattern.matches(value) || (KEYS[*key] == "file" && pattern.matches(words::file_name(value)))
        };
        self.rules.iter().any(|(kind, conditions)| kind.matches(finding.kind.as_str()) && conditions.iter().all(holds))
    }
}

/// A file with a rule for each finding.
pub fn suggest(findings: &[Finding]) -> String {
    let mut text =
        "# Keep the rules for the findings that you accept, and give this file to --suppressions.\n".to_owned();
    for finding in findings {
        let [kernel, file, line, _] = values(finding);
        let values = [kernel, file.map(|file| words::file_name(&file).to_owned()), line];
        let word = |value: &str| value.replace(|c: char| c.is_whitespace() || c.is_control(), "?");
        let conditions = KEYS.iter().zip(values).filter_map(|(key, value)| Some(format!(" {key}={}", word(&value?))));
        let comment = finding.message.replace(char::is_control, " ");
        text += &format!("\n# {comment}\n{}{}\n", word(finding.kind.as_str()), conditions.collect::<String>());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use culprit_report::{Kernel, Site};

    fn finding(kernel: &str, line: u32) -> Finding {
        let mut finding = Finding::new(Kind::OutOfBounds, "a message\nnull-pointer");
        finding.details.kernel = Some(Kernel { name: kernel.into(), ..Kernel::default() });
        finding.details.location =
            Some(Site { file: Some("/a/my sim.cu".into()), line: Some(line), ..Site::default() });
        finding
    }

    #[test]
    fn a_suggested_rule_covers_its_finding_and_no_other() {
        let rules = Suppressions::parse(&suggest(&[finding("(anonymous namespace)::step", 7)])).unwrap();
        assert!(rules.cover(&finding("(anonymous namespace)::step", 7)));
        assert!(!rules.cover(&finding("(anonymous namespace)::step", 8)) && !rules.cover(&finding("step", 7)));
        assert!(!rules.cover(&Finding::new(Kind::NullPointer, "")));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        assert!(Suppressions::parse("* kernel=cub::* # theirs\r\n").unwrap().cover(&finding("cub::scan", 1)));
        assert!(Suppressions::parse("\nleak kernal=x").unwrap_err().starts_with("line 2: expected kernel="));
        assert!(Suppressions::parse("kernel=x").unwrap_err().contains("expected a kind"));
    }

    #[test]
    fn a_rule_that_could_never_match_is_refused() {
        let mistakes = [
            ("out-of-bound", "the nearest is `out-of-bounds`"),
            ("Use_After_Free kernel=k", "the nearest is `use-after-free`"),
            ("race", "the nearest is `data-race`"),
            ("uninitialised-*", "the nearest is `uninitialized-read`"),
            ("leak fiel=a.cu", "the nearest is `file=`"),
            ("leak line=l2", "number of a line"),
            ("leak line=10-20", "number of a line"),
            ("leak kernel=", "no value"),
            ("leak kernel=\"k\"", "quotes"),
        ];
        for (rule, words) in mistakes {
            let error = Suppressions::parse(&format!("*-leak line=1?\n{rule}")).unwrap_err();
            assert!(error.starts_with("line 2: ") && error.contains(words), "{error}");
        }
    }
}
