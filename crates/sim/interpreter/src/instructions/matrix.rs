//! `ldmatrix` and `stmatrix`, which Triton also uses just to move values between lanes.
//!
//! A matrix has eight rows of eight halves, and eight lanes give the rows' addresses. Each lane holds two neighbouring
//! halves of one row or, transposed, of one column.

use super::formula::scalar;
use super::{collective, memory, moves, special};
use crate::code::Class::Narrow;
use crate::decode::{Address, Decoder, Lowered, Type, Value, require};
use crate::machine::Via;

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    d.ignore(&["sync", "aligned"]);
    d.required(&["m8n8"])?;
    let (count, transposed) = (1 << d.required(&["x1", "x2", "x4"])?, d.has("trans"));
    let (via, is_load) = (memory::space(d), name == "ldmatrix");
    d.ty_among(&[Type::B16])?;
    require(via == Via::Shared)?;
    let rows = d.address(usize::from(is_load), via)?;
    let (base, lane) = (moves::resize(d, rows.base, Narrow, false)?, special::register(d, "%laneid")?);
    // Where this lane's word is in a matrix, or one half of that word.
    let place = |d: &mut Decoder, matrix: u32, half: u32| {
        let (row, byte) = match transposed {
            false => (scalar(Narrow, |[lane, ..], _| lane / 4), scalar(Narrow, |[lane, ..], _| lane % 4 * 4)),
            true => (scalar(Narrow, |[lane, ..], _| lane % 4 * 2), scalar(Narrow, |[lane, ..], _| lane / 4 * 2)),
        };
        let (row, byte) = (d.apply(row, &[lane]), d.apply(byte, &[lane]));
        let owner = moves::displace(d, row, (8 * matrix + half).into());
        let start = collective::from_lane(d, base, owner);
        Address { base: d.apply(scalar(Narrow, |[start, byte, ..], _| start + byte), &[start, byte]), ..rows }
    };
    if is_load {
        let load = |matrix| -> Value {
            let first = place(d, matrix, 0);
            if !transposed {
                return memory::load(d, first, 4)[0];
            }
            let second = place(d, matrix, 1);
            let halves = [memory::load(d, first, 2)[0], memory::load(d, second, 2)[0]];
            d.apply(scalar(Narrow, |[low, high, ..], _| low & 0xffff | (high & 0xffff) << 16), &halves)
        };
        let words: Vec<Value> = (0..count).map(load).collect();
        return d.write_parts(d.operand(0)?, &words, Type::B32);
    }
    let words = d.read_parts(d.operand(1)?, Type::B32)?;
    require(words.len() == count as usize)?;
    for (matrix, word) in (0..).zip(words) {
        let first = place(d, matrix, 0);
        memory::store(d, first, if transposed { 2 } else { 4 }, &[word]);
        if transposed {
            let (second, high) = (place(d, matrix, 1), d.apply(scalar(Narrow, |[word, ..], _| word >> 16), &[word]));
            memory::store(d, second, 2, &[high]);
        }
    }
    Ok(())
}
