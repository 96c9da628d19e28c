//! `vprintf`. As with a GPU, the host's C library formats each conversion.

use super::system::string;
use crate::code::{LANES, Op, Step, each_lane};
use crate::machine::{Context, Via, Warp};
use std::ffi::{CString, c_char, c_int};

/// The longest string, and the greatest width or precision.
const LIMIT: usize = 1 << 20;

pub fn run(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let mut results = [u64::MAX; LANES];
    for lane in each_lane(warp.registers.mask) {
        let [format, next] = [1, 2].map(|slot| warp.registers.get(op.slots[slot], lane));
        if format == 0 {
            continue;
        }
        let mut call = Call { warp, op, context, lane, next, taken: 0 };
        let Some(text) = call.format(format) else { return Step::LEAVE };
        results[lane] = call.taken;
        context.grid.host.print(&text);
    }
    warp.registers.set_each(op.slots[0], &results);
    Step::NEXT
}

/// One thread's call. Its methods give `None` once they have recorded a fault.
struct Call<'a, 'b> {
    warp: &'a mut Warp,
    op: &'a Op,
    context: &'a mut Context<'b>,
    lane: usize,
    /// Where the arguments go on. Each is aligned to its size.
    next: u64,
    taken: u64,
}

enum Argument {
    Int(c_int),
    Long(i64),
    Double(f64),
    Text(CString),
}

impl Call<'_, '_> {
    /// A missing argument prints as garbage on a GPU and does not fault.
    fn argument(&mut self, bytes: u32) -> Option<u64> {
        if self.next == 0 {
            return Some(0);
        }
        let address = self.next.wrapping_add(u64::from(bytes) - 1) & u64::from(bytes).wrapping_neg();
        (self.next, self.taken) = (address.wrapping_add(bytes.into()), self.taken + 1);
        self.context.read(self.warp, self.op, self.lane, (Via::Generic, address), bytes).map(|value| value as u64)
    }

    fn format(&mut self, address: u64) -> Option<Vec<u8>> {
        let format = string(self.warp, self.op, self.context, self.lane, address, LIMIT)?;
        let (mut rest, mut output) = (&format[..], Vec::new());
        while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
            output.extend(&rest[..percent]);
            let whole = &rest[percent..];
            rest = &whole[1..];
            match self.conversion(&mut rest)? {
                Some(text) => output.extend(text),
                None => output.extend(&whole[..whole.len() - rest.len()]),
            }
        }
        output.extend(rest);
        Some(output)
    }

    /// A width or precision, which may come from the arguments.
    fn number(&mut self, rest: &mut &[u8]) -> Option<i32> {
        let number = match rest.strip_prefix(b"*") {
            Some(after) => {
                *rest = after;
                self.argument(4)? as i32
            }
            None => run_of(rest, b"0123456789")
                .iter()
                .fold(0i32, |number, digit| number.saturating_mul(10).saturating_add((digit - b'0').into())),
        };
        Some(number.clamp(-(LIMIT as i32), LIMIT as i32))
    }

    /// Reads what follows a `%`. The inner `None` is for something that is no conversion.
    fn conversion(&mut self, rest: &mut &[u8]) -> Option<Option<Vec<u8>>> {
        let mut specification = [b"%", run_of(rest, b"-+ #0"), b"*.*"].concat();
        let width = self.number(rest)?;
        let precision = if run_of(rest, b".").is_empty() { -1 } else { self.number(rest)? };
        let length = run_of(rest, b"hlLqjzt");
        let Some(&letter) = rest.split_off_first() else { return Some(None) };
        let argument = match letter {
            b'%' => return Some(Some(vec![b'%'])),
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' if length.iter().any(|&size| size != b'h') => {
                specification.extend(b"ll");
                Argument::Long(self.argument(8)? as i64)
            }
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => {
                specification.extend(length.iter().take(2));
                Argument::Int(self.argument(4)? as c_int)
            }
            b'c' => Argument::Int(self.argument(4)? as c_int),
            b'p' => Argument::Long(self.argument(8)? as i64),
            b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => {
                Argument::Double(f64::from_bits(self.argument(8)?))
            }
            b's' => {
                let (address, limit) = (self.argument(8)?, usize::try_from(precision).unwrap_or(LIMIT));
                Argument::Text(
                    CString::new(string(self.warp, self.op, self.context, self.lane, address, limit)?)
                        .unwrap_or_default(),
                )
            }
            _ => return Some(None),
        };
        specification.extend([letter, 0]);
        Some(Some(render(&specification, width, precision, &argument)))
    }
}

fn run_of<'a>(rest: &mut &'a [u8], members: &[u8]) -> &'a [u8] {
    let run;
    (run, *rest) = rest.split_at(rest.iter().take_while(|byte| members.contains(byte)).count());
    run
}

fn render(specification: &[u8], width: c_int, precision: c_int, argument: &Argument) -> Vec<u8> {
    let mut buffer = vec![0u8; 64];
    loop {
        let (start, room, format) = (buffer.as_mut_ptr().cast::<c_char>(), buffer.len(), specification.as_ptr().cast());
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
