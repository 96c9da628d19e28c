//! A kernel's `printf`. As with NVIDIA's driver, the host's C library formats each conversion.

use std::ffi::{CString, c_int};

/// The longest string, and the greatest width or precision.
pub const LIMIT: usize = 1 << 20;

/// Each method takes the next argument. `None` ends the formatting.
pub trait Arguments {
    /// The bits of one that has 4 or 8 bytes.
    fn number(&mut self, bytes: u32) -> Option<u64>;
    /// More than `limit` bytes of it are not needed.
    fn text(&mut self, limit: usize) -> Option<Vec<u8>>;
    /// For a letter that is no conversion.
    fn skip(&mut self) {}
}

enum Argument {
    Int(c_int),
    Long(i64),
    Double(f64),
    Text(CString),
}

pub fn format(mut rest: &[u8], arguments: &mut impl Arguments) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        output.extend(&rest[..percent]);
        let whole = &rest[percent..];
        rest = &whole[1..];
        match conversion(arguments, &mut rest)? {
            Some(text) => output.extend(text),
            None => output.extend(&whole[..whole.len() - rest.len()]),
        }
    }
    output.extend(rest);
    Some(output)
}

/// A width or precision, which may come from the arguments.
fn number(arguments: &mut impl Arguments, rest: &mut &[u8]) -> Option<i32> {
    let append = |number: i32, digit: &u8| number.saturating_mul(10).saturating_add((digit - b'0').into());
    let number = match rest.strip_prefix(b"*") {
        Some(after) => {
            *rest = after;
            arguments.number(4)? as i32
        }
        None => run_of(rest, b"0123456789").iter().fold(0, append),
    };
    Some(number.clamp(-(LIMIT as i32), LIMIT as i32))
}

/// Reads what follows a `%`. The inner `None` is for something that is no conversion.
fn conversion(arguments: &mut impl Arguments, rest: &mut &[u8]) -> Option<Option<Vec<u8>>> {
    let mut specification = [b"%", run_of(rest, b"-+ #0"), b"*.*"].concat();
    let width = number(arguments, rest)?;
    let precision = if run_of(rest, b".").is_empty() { -1 } else { number(arguments, rest)? };
    let length = run_of(rest, b"hlLqjzt");
    let Some(&letter) = rest.split_off_first() else { return Some(None) };
    let argument = match letter {
        b'%' => return Some(Some(vec![b'%'])),
        b'd' | b'i' | b'o' | b'u' | b'x' | b'X' if length.iter().any(|&size| size != b'h') => {
            specification.extend(b"ll");
            Argument::Long(arguments.number(8)? as i64)
        }
        b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => {
            specification.extend(length.iter().take(2));
            Argument::Int(arguments.number(4)? as c_int)
        }
        b'c' => Argument::Int(arguments.number(4)? as c_int),
        b'p' => Argument::Long(arguments.number(8)? as i64),
        b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => Argument::Double(f64::from_bits(arguments.number(8)?)),
        b's' => Argument::Text(
            CString::new(arguments.text(usize::try_from(precision).unwrap_or(LIMIT))?).unwrap_or_default(),
        ),
        _ => {
            if letter.is_ascii_alphabetic() {
                arguments.skip();
            }
            return Some(None);
        }
    };
    specification.extend([letter, 0]);
    Some(Some(render(&specification, width, precision, &argument)))
}

fn run_of<'a>(rest: &mut &'a [u8], members: &[u8]) -> &'a [u8] {
    let run;
    (run, *rest) = rest.split_at(rest.iter().take_while(|byte| members.contains(byte)).count());
    run
}

fn render(specification: &[u8], width: c_int, precision: c_int, argument: &Argument) -> Vec<u8> {
    let mut buffer = vec![0u8; 64];
    loop {
        let (start, room, format) = (buffer.as_mut_ptr().cast(), buffer.len(), specification.as_ptr().cast());
        // SAFETY: the specification was built above, ends in NUL, and takes two ints and then this type of argument.
        let length = unsafe {
            match argument {
                Argument::Int(value) => libc::snprintf(start, room, format, width, precision, *value),
                Argument::Long(value) => libc::snprintf(start, room, format, width, precision, *value),
                Argument::Double(value) => libc::snprintf(start, room, format, width, precision, *value),
                Argument::Text(text) => libc::snprintf(start, room, format, width, precision, text.as_ptr()),
            }
        };
        let length = usize::try_from(length).unwrap_or(0);
        if length < room {
            buffer.truncate(length);
            return buffer;
        }
        buffer.resize(length + 1, 0);
    }
}
