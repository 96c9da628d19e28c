//! Writes a simulated dump. Its reader, in `culprit_images::dump`, describes the format.

use crate::fault::Crash;
use culprit_sim_device::{ARCHITECTURE, DEVICE_NAME, pci_bus};
use culprit_sim_interpreter::{AccessKind, Assertion, FaultKind, Space};
use std::fmt::Display;

const MAGIC: &str = "culprit simulated dump 1\n";

struct Records(String);

impl Records {
    fn add(&mut self, key: &str, fields: &[&dyn Display]) {
        self.0 += key;
        for field in fields {
            self.0 += "\t";
            self.0 += &field.to_string().replace('\\', "\\\\").replace('\t', "\\t").replace('\n', "\\n");
        }
        self.0 += "\n";
    }
}

fn exception(kind: &FaultKind) -> &'static str {
    match kind {
        FaultKind::IllegalAddress => "illegal-address",
        FaultKind::Misaligned => "misaligned",
        FaultKind::OutOfRange => "out-of-range",
        FaultKind::InvalidAddressSpace => "invalid-address-space",
        FaultKind::StackOverflow => "stack-overflow",
        FaultKind::Assert(_) => "assertion",
        FaultKind::Trap => "trap",
        FaultKind::InvalidFunctionPointer { .. } => "invalid-pc",
        FaultKind::Deadlock => "deadlock",
    }
}

fn triple([x, y, z]: [u32; 3]) -> String {
    format!("{x},{y},{z}")
}

fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn text(&Crash { fault, launch, number, threads }: &Crash) -> String {
    let mut records = Records(MAGIC.to_owned());
    records.add("device", &[&DEVICE_NAME, &ARCHITECTURE, &launch.device, &pci_bus(launch.device)]);
    records.add("fault", &[&exception(&fault.kind), &triple(fault.block), &triple(fault.thread), &threads]);
    records.add("instruction", &[&fault.instruction]);
    let (kernel, grid, block, arguments) = match &fault.child {
        Some(child) => (&launch.program.kernels[child.kernel.0], child.grid, child.block, &child.arguments),
        None => (launch.kernel(), launch.grid, launch.block, &launch.arguments),
    };
    records.add("kernel", &[&kernel.name.to_string_lossy()]);
    for parameter in &kernel.parameters {
        records.add("parameter", &[&parameter.offset, &parameter.size]);
    }
    let arguments: String = arguments.iter().map(|byte| format!("{byte:02x}")).collect();
    records.add("grid", &[&number, &triple(grid), &triple(block), &arguments]);
    for frame in &fault.stack {
        let source = frame.source.as_ref().filter(|source| source.line != 0);
        let (file, line) = (optional(source.map(|source| &source.file)), optional(source.map(|source| source.line)));
        records.add("frame", &[&frame.function, &file, &line, &frame.inlined]);
    }
    if let Some(access) = fault.access {
        let kind = match access.kind {
            AccessKind::Read => "read",
            AccessKind::Write => "write",
            AccessKind::Atomic => "atomic",
        };
        let space = match access.space {
            Space::Global => "global",
            // A GPU keeps a kernel's parameters in a constant bank.
            Space::Constant | Space::Parameter => "constant",
            Space::Shared => "shared",
            Space::Local => "local",
        };
        records.add("access", &[&kind, &space, &access.bytes, &access.address, &optional(access.parameter)]);
    }
    if let FaultKind::Assert(Assertion { text, file, line, function }) = &fault.kind {
        records.add("assertion", &[text, file, line, function]);
    }
    records.add("end", &[]);
    records.0
}
