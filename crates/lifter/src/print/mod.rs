//! Writes the PTX module.

mod blocks;
mod lines;
mod values;

use crate::Result;
use crate::code::Kernel;
use crate::flow::Flow;
use crate::instructions::{LITERALS, SYSTEM, parameter_name};
use crate::ssa::Body;
use blocks::Printer;
use culprit_check_abi::lifted;
use culprit_images::cubin::Variable;
use std::fmt::Write;

/// A larger variable is declared without its initial value, so it must be taken from the program's own module.
const LARGEST_INITIAL: usize = 1 << 20;
const STACK: &str = "__local_depot";

pub fn module(kernel: &Kernel<'_>, flow: &Flow, body: &Body<'_>, (major, minor): (u32, u32)) -> Result<String> {
    let mut printer = Printer::new(kernel, flow, body);
    printer.all()?;
    let target = kernel.architecture.target;
    let mut text = format!("{}\n.version {major}.{minor}\n.target sm_{target}\n.address_size 64\n\n", lifted::HEADER);
    for (name, result, parameters) in SYSTEM.iter().filter(|(name, ..)| body.needs.functions.contains(*name)) {
        let result = result.map(|ty| format!("(.param .b{} r) ", ty.bits())).unwrap_or_default();
        let parameters = parameters.iter().enumerate().map(|(index, ty)| format!(".param .b{} a{index}", ty.bits()));
        let _ = writeln!(text, ".extern .func {result}{name}({});", Vec::from_iter(parameters).join(", "));
    }
    let is_used = |name: &str| printer.names.contains(name);
    text.extend(body.needs.variables.iter().filter(|(name, _)| is_used(name)).map(|(name, it)| variable(name, it)));
    if is_used(LITERALS) {
        let _ = writeln!(
            text,
            ".const .align 16 .b8 {LITERALS}[{}]{};",
            kernel.literals.len(),
            initialiser(kernel.literals)
        );
    }
    match (is_used(lifted::SHARED), kernel.shared_bytes) {
        (false, _) => {}
        (true, 0) => _ = writeln!(text, ".extern .shared .align 16 .b8 {}[];", lifted::SHARED),
        (true, bytes) => _ = writeln!(text, ".shared .align 16 .b8 {}[{bytes}];", lifted::SHARED),
    }
    let _ = write!(text, "\n.visible .entry {}({})\n{}{{\n", kernel.name, parameters(kernel)?.join(","), kernel.tuning);
    if is_used(STACK) {
        let _ = writeln!(text, "\t.local .align 16 .b8 {STACK}[{}];", body.needs.stack_bytes.max(16));
    }
    text.extend([printer.declarations(), printer.needed_lines(), "}\n".into(), printer.lines.tables()]);
    Ok(text)
}

/// Each is so many bytes, with an alignment that puts it where the original has it.
fn parameters(kernel: &Kernel<'_>) -> Result<Vec<String>> {
    let (mut all, mut end) = (Vec::new(), 0u32);
    for (index, parameter) in kernel.parameters.iter().enumerate() {
        let fits = |alignment: &u32| end.next_multiple_of(*alignment) == parameter.offset;
        let Some(alignment) = [8, 16, 4, 2, 1].into_iter().find(fits) else {
            refuse!("a parameter of a large alignment")
        };
        all.push(format!("\n\t.param .align {alignment} .b8 {}[{}]", parameter_name(index), parameter.size));
        end = parameter.offset + parameter.size;
    }
    Ok(all)
}

fn variable(name: &str, variable: &Variable<'_>) -> String {
    let space = if variable.is_constant { "const" } else { "global" };
    let declaration =
        format!(".{space} .align {} .b8 {name}[{}]", 1 << (variable.offset | 16).trailing_zeros(), variable.bytes);
    match variable.holds_addresses || variable.initial.len() > LARGEST_INITIAL {
        true => format!(".extern {declaration};\n"),
        false => format!("{declaration}{};\n", initialiser(variable.initial)),
    }
}

fn initialiser(bytes: &[u8]) -> String {
    match bytes.iter().all(|byte| *byte == 0) {
        true => String::new(),
        false => format!(" = {{{}}}", Vec::from_iter(bytes.iter().map(u8::to_string)).join(", ")),
    }
}
