//! The two directives that every PTX text starts with.

use super::Architecture;

/// The `.version` and `.target`.
pub(super) fn parse(mut text: &[u8]) -> Option<((u32, u32), Architecture)> {
    let mut words = std::iter::from_fn(|| next_word(&mut text));
    let (".version", version, ".target") = (words.next()?, words.next()?, words.next()?) else { return None };
    let (major, minor) = version.split_once('.')?;
    // Options such as `debug` may come before the architecture.
    let target = words.take(4).find_map(|word| word.strip_prefix("sm_").or(word.strip_prefix("compute_")))?;
    let digits = target.trim_end_matches(['a', 'f']);
    let architecture = Architecture { sm: digits.parse().ok()?, suffix: target[digits.len()..].chars().next() };
    Some(((major.parse().ok()?, minor.parse().ok()?), architecture))
}

fn next_word<'a>(text: &mut &'a [u8]) -> Option<&'a str> {
    loop {
        *text = match text.trim_ascii_start() {
            [b',', rest @ ..] => rest,
            [b'/', b'/', rest @ ..] => &rest[rest.iter().position(|&byte| byte == b'\n')?..],
            [b'/', b'*', rest @ ..] => &rest[rest.windows(2).position(|pair| pair == b"*/")? + 2..],
            rest => {
                let len = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"._".contains(byte)).count();
                let (word, after) = rest.split_at(len);
                *text = after;
                return str::from_utf8(word).ok().filter(|word| !word.is_empty());
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_comments_and_options() {
        let text = b"// .version 1.0\n/* .target sm_10 */ .version 8.7 // why\n.target debug, sm_90a\n";
        assert_eq!(parse(text), Some(((8, 7), Architecture { sm: 90, suffix: Some('a') })));
    }

    #[test]
    fn rejects_other_text() {
        assert_eq!(parse(b"int main() {}"), None);
        assert_eq!(parse(b".version 8.7 .target"), None);
    }
}
