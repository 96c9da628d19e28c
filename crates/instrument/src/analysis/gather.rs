//! Picks out the functions that a kernel reaches.

use crate::ir::code::{Call, Code};
use crate::ir::read;
use crate::{Program, Result, Unsupported};

pub fn gather(program: &Program, kernel: &str) -> Result<Code> {
    let kernel = program.kernel(kernel).ok_or_else(|| Unsupported("its module's PTX does not hold it".into()))?;
    let (mut code, mut symbols) = (Code::default(), vec![kernel]);
    code.numbers.insert(kernel, 0);
    while let Some(&symbol) = symbols.get(code.bodies.len()) {
        let body = read::body(program, symbol)?;
        for &callee in body.calls().flat_map(Call::targets) {
            code.numbers.entry(callee).or_insert_with(|| {
                symbols.push(callee);
                symbols.len() - 1
            });
        }
        code.bodies.push(body);
    }
    Ok(code)
}
