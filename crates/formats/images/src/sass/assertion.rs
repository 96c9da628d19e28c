//! The arguments of a call that reports a failed `assert`.

use super::instruction::{Operand, Register};
use super::value::Value;
use super::{Code, data_flow};
use crate::bytes::Bytes;
use crate::dump::Assertion;

const ADDRESS_BANK: u8 = 4;
/// Where the calling convention puts the arguments of `__assertfail(text, file, line, function, _)`.
const TEXT: Register = 4;
const FILE: Register = 6;
const LINE: Register = 8;
const FUNCTION: Register = 10;

/// Whether a function is the driver's reporter, or a wrapper of it from the CUDA headers.
pub(crate) fn is_assert_routine(name: &str) -> bool {
    name.contains("__assertfail") || name.contains("__assert_fail")
}

impl Code<'_, '_> {
    /// Reads the arguments of the call at an address from the code before it, since the call overwrites the registers.
    ///
    /// `memory` reads device memory. It settles strings that the cubin alone leaves ambiguous.
    pub fn assertion(&self, call: u64, memory: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Option<Assertion> {
        let state = data_flow::state_before(self, self.index(call).filter(|_| self.is_call(call))?)?;
        let bank = self.cubin.address_bank();
        let string = |register: Register| {
            let symbol = match [register, register + 1].map(|half| state.get(Operand::Register(half))) {
                [Value::Constant { bank: ADDRESS_BANK, offset }, Value::Constant { bank: ADDRESS_BANK, .. }] => {
                    bank.get(&offset.into()).filter(|relocation| relocation.addend.unwrap_or(0) == 0)?.symbol
                }
                [Value::Symbol { index, upper: false }, Value::Symbol { upper: true, .. }] => index,
                _ => return None,
            };
            self.cubin.string(symbol).map(str::to_owned).or_else(|| {
                let (address, size) = self.cubin.variable(symbol)?;
                memory(address, size)?.str_at(0).map(str::to_owned)
            })
        };
        let line = match state.get(Operand::Register(LINE)) {
            Value::Number(line @ 1..) => Some(line),
            _ => None,
        };
        let assertion = Assertion { text: string(TEXT), file: string(FILE), line, function: string(FUNCTION) };
        (assertion != Assertion::default()).then_some(assertion)
    }
}
