//! Faults that mostly keep an input's syntax, so that they get past its parser.

use fastrand::Rng;
use serde_json::{Value, json};

const EDGES: [u64; 16] = [
    0,
    1,
    2,
    3,
    33,
    255,
    65_536,
    0xff_ffff,
    i32::MAX as u64,
    1 << 31,
    u32::MAX as u64,
    1 << 32,
    1 << 48,
    i64::MAX as u64,
    1 << 63,
    u64::MAX,
];
const ODD_TEXTS: [&str; 8] = ["", "é", "\u{1b}[2J\u{202e}", "<script>", "`", "../x", "float16", "rank-0/"];

pub fn any(input: &[u8], donor: &[u8], random: &mut Rng) -> Vec<u8> {
    let count = 1 + random.usize(..4) * random.usize(..3);
    let keeps_syntax = random.u8(..10) > 0;
    if let Some(mut json) = serde_json::from_slice::<Value>(input).ok().filter(|_| keeps_syntax) {
        (0..3 * count).for_each(|_| of_json(&mut json, random));
        return json.to_string().into_bytes();
    }
    let mut bytes = input.to_vec();
    let is_text = input.contains(&b' ') && !input.iter().take(4096).any(|&byte| byte == 0);
    match is_text && keeps_syntax {
        true => (0..count).for_each(|_| of_text(&mut bytes, donor, random)),
        // Most of a large binary is never read.
        false => (0..count * (1 + input.len() / 4096).min(40)).for_each(|_| of_bytes(&mut bytes, random)),
    }
    if !keeps_syntax && random.bool() {
        bytes.truncate(random.usize(..=bytes.len()).max(random.usize(..=bytes.len())));
    }
    bytes
}

fn edge(random: &mut Rng) -> u64 {
    EDGES[random.usize(..EDGES.len())]
}

/// Keeps the length, and with it every offset.
fn of_bytes(bytes: &mut [u8], random: &mut Rng) {
    let (at, from) = (random.usize(..=bytes.len()), random.usize(..=bytes.len()));
    let (at, new) = match random.u8(..5) {
        0 => (at, vec![random.u8(..)]),
        1 => (at, Vec::from_iter(bytes.get(at).map(|byte| byte ^ 1 << random.u8(..8)))),
        2 => (at / 4 * 4, edge(random).to_le_bytes()[..4].to_vec()),
        3 => (at / 8 * 8, edge(random).to_le_bytes().to_vec()),
        _ => (at / 4 * 4, bytes[from / 4 * 4..].iter().take(4 << random.u8(..3)).copied().collect()),
    };
    bytes[at..].iter_mut().zip(new).for_each(|(old, new)| *old = new);
}

fn of_text(text: &mut Vec<u8>, donor: &[u8], random: &mut Rng) {
    let own = text.clone();
    let donor = if random.bool() { donor } else { &own };
    let grain = random.u8(..4);
    let joins = |&a: &u8, &b: &u8| match grain {
        0 => a != b'\n',
        // A whole operand, or an opcode with its modifiers.
        1 => ![a, b].iter().any(|byte| b",; \t\n".contains(byte)),
        // A word comes with the dot or the percent sign before it, and so tends to be replaced by its like.
        _ => (is_letter(a) || b".%".contains(&a)) && is_letter(b),
    };
    let (mut pieces, others): (Vec<_>, Vec<_>) = (own.chunk_by(joins).collect(), donor.chunk_by(joins).collect());
    let Some(first) = random.choice(0..pieces.len()) else { return };
    // Most faults in the punctuation only have the whole text refused.
    let is_fit = |at: &usize| pieces[*at].iter().any(|&byte| is_letter(byte)) || random.u8(..8) == 0;
    let at = (first..pieces.len()).find(is_fit).unwrap_or(first);
    let sort = |piece: &[u8]| if piece[0].is_ascii_alphabetic() { b'a' } else { piece[0] };
    let alike: Vec<&[u8]> = others.iter().copied().filter(|other| sort(other) == sort(pieces[at])).collect();
    let (alike, other) = (random.choice(alike).unwrap_or_default(), random.choice(others).unwrap_or_default());
    let end = pieces.len().min(at + 1 + random.usize(..4) * random.usize(..2));
    let new = match random.u8(..12) {
        0..4 if pieces[at][0].is_ascii_digit() => {
            format!("{}{}", if random.u8(..4) == 0 { "-" } else { "" }, edge(random)).into_bytes()
        }
        0..6 => alike.to_vec(),
        6 => other.to_vec(),
        7 if grain == 1 => [b"{", pieces[at], b",", alike, b"}"].concat(),
        7 | 8 => [alike, pieces[at]].concat(),
        9 | 10 => {
            pieces.drain(at + 1..end);
            Vec::new()
        }
        _ => pieces[at..end].concat().repeat(if random.u8(..8) == 0 { 300 } else { 2 }),
    };
    pieces[at] = &new;
    *text = pieces.concat();
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(&byte)
}

/// The JSON pointer of each value inside `value`.
fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    let inside: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (format!("{at}/{index}"), item)).collect(),
        Value::Object(fields) => {
            let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
            fields.iter().map(|(key, field)| (format!("{at}/{}", escaped(key)), field)).collect()
        }
        _ => Vec::new(),
    };
    for (pointer, value) in inside {
        pointers(value, &pointer, all);
        all.push(pointer);
    }
}

fn of_json(json: &mut Value, random: &mut Rng) {
    let mut all = Vec::new();
    pointers(json, "", &mut all);
    let Some(chosen) = random.choice(&all) else { return };
    let namesakes: Vec<_> = all.iter().filter(|it| it.rsplit('/').next() == chosen.rsplit('/').next()).collect();
    let namesake = random.choice(namesakes).and_then(|pointer| json.pointer(pointer)).cloned().unwrap_or_default();
    let Some(value) = json.pointer_mut(chosen) else { return };
    match (&mut *value, random.u8(..4)) {
        (_, 0) => *value = namesake,
        (Value::Bool(truth), _) => *truth = !*truth,
        (Value::Number(number), _) if number.is_f64() => *value = json!([-1.0, 0.0, 1e308, -1e308][random.usize(..4)]),
        // Most fields have 32 bits, and a number that does not fit would only have the whole text refused.
        (Value::Number(_), 1) => *value = json!(edge(random).wrapping_sub(random.u64(..2) * random.u64(..5000))),
        (Value::Number(number), 2) if number.as_u64() > Some(u32::MAX.into()) => {
            *value = json!(number.as_u64().map(|address| address.wrapping_add_signed(random.i64(-5000..5000))));
        }
        (Value::String(text), _) if let Ok(mut inner @ Value::Object(_)) = serde_json::from_str(text) => {
            of_json(&mut inner, random);
            *text = inner.to_string();
        }
        (Value::Number(_), _) => *value = json!(edge(random) as u32),
        (Value::String(text), _) if text.starts_with("0x") => *text = format!("{:#x}", edge(random)),
        (Value::String(text), 1) => text.truncate(text.floor_char_boundary(random.usize(..=text.len()))),
        (Value::String(text), _) => {
            *text = ODD_TEXTS[random.usize(..ODD_TEXTS.len())].repeat(1 + 99 * random.usize(..2))
        }
        (Value::Array(items), 1) => items.truncate(random.usize(..=items.len())),
        (Value::Array(items), 2) => items.extend(random.choice(items.clone())),
        (Value::Array(items), _) => random.shuffle(items),
        (Value::Object(fields), _) => fields.retain(|_, _| random.u8(..6) > 0),
        (Value::Null, _) => {}
    }
}
