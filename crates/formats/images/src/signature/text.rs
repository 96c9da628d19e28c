//! Takes demangled text apart at its outermost brackets.

/// Each character with its offset and how many brackets enclose it. A bracket counts as inside itself.
fn nesting(text: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let mut open = Vec::new();
    text.char_indices().map(move |(at, character)| {
        let before = &text[..at];
        // Within parentheses, angle brackets may be comparisons. Skipping them there is harmless.
        let is_angle =
            matches!(open.last(), None | Some('<')) && !before.trim_end_matches(['<', '>', '-']).ends_with("operator");
        let depth = open.len();
        match character {
            '(' | '[' | '{' => open.push(character),
            '<' if is_angle => open.push(character),
            ')' | ']' | '}' => drop(open.pop()),
            '>' if is_angle && !before.ends_with('-') => drop(open.pop()),
            _ => {}
        }
        (at, character, depth.max(open.len()))
    })
}

pub(super) fn without_template_arguments(text: &str) -> String {
    let mut outermost = ' ';
    let kept = nesting(text).filter(|&(_, character, depth)| {
        if depth == 1 && "<([{".contains(character) && outermost == ' ' {
            outermost = character;
        }
        let is_kept = outermost != '<';
        if depth == 1 && matches!((outermost, character), ('<', '>') | ('(', ')') | ('[', ']') | ('{', '}')) {
            outermost = ' ';
        }
        is_kept
    });
    kept.map(|(_, character, _)| character).collect()
}

/// The types between the last outermost parentheses.
pub(super) fn parameter_list(text: &str) -> Option<Vec<&str>> {
    let (open, ..) = nesting(text).filter(|&(_, character, depth)| (character, depth) == ('(', 1)).last()?;
    let list = text[open + 1..].strip_suffix(')')?;
    let commas = nesting(list).filter(|&(_, character, depth)| (character, depth) == (',', 0)).map(|(at, ..)| at);
    let mut start = 0;
    let types = commas.chain([list.len()]).map(|end| list[std::mem::replace(&mut start, end + 1)..end].trim());
    // An empty parameter pack leaves an empty place.
    Some(types.filter(|text| !matches!(*text, "" | "void")).collect())
}
