//! Tells apart the variables in a function's frame.
//!
//! LLVM puts them all in one array, and takes each one's address as `add.u64 %rd, %SP, offset`. Every other sum is
//! `add.s64`, so a member, an element or a pointer into the middle never looks like that. Variables that share their
//! place, as those of different scopes may, also share their start. Each is taken to reach to the next one's start.
//!
//! Each gets a local of its own, which lies in the frame, and those sums become moves of its address.

use super::code::{Action, Body, Instruction, Name, Operand, Register};
use crate::Program;
use culprit_check_abi::FRAME_PREFIX;
use culprit_ptx::{StateSpace, Type, Variable};
use std::collections::{BTreeMap, HashMap};

/// A local that lies in another.
pub struct Part {
    pub frame: usize,
    pub offset: u64,
    /// Empty unless the debug information has it.
    pub name: String,
}

/// The names of the variables that start at each offset of a frame.
pub type Starts = BTreeMap<u64, Vec<String>>;

/// Reads the rest of a variable's location, from after the frame's address, and the name that follows it.
fn described(length: u8, mut bytes: impl Iterator<Item = u8>) -> Option<(u64, String)> {
    const ADDRESS_BYTES: u8 = 9;
    const DW_OP_PLUS_UCONST: u8 = 35;
    (bytes.next()? == DW_OP_PLUS_UCONST).then_some(())?;
    let digits = Vec::from_iter(bytes.by_ref().take(length.checked_sub(ADDRESS_BYTES + 1)?.into()));
    // Anything after the offset makes it the place of something else.
    (digits.len() <= 5 && digits.iter().position(|digit| *digit < 128)? + 1 == digits.len()).then_some(())?;
    let offset = digits.iter().rev().fold(0, |sum, digit| sum << 7 | u64::from(digit & 127));
    let name = String::from_iter(bytes.take_while(|byte| *byte != 0).map(char::from));
    let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    Some((offset, if is_word { name } else { String::new() }))
}

/// By frame. Debug information also has the variables whose addresses the code never takes.
pub fn described_in(debug_info: &str) -> HashMap<String, Starts> {
    let numbers = |line: &str| -> Option<Vec<u8>> {
        line.trim().strip_prefix(".b8")?.split(',').map(|number| number.trim().parse().ok()).collect()
    };
    let (lines, mut all) = (Vec::from_iter(debug_info.lines()), HashMap::<String, Starts>::new());
    for (at, line) in lines.iter().enumerate().skip(2) {
        let frame = line.trim().strip_prefix(".b64").map(str::trim).filter(|name| name.starts_with(FRAME_PREFIX));
        let Some((frame, length)) = frame.and_then(|frame| Some((frame, *numbers(lines[at - 2])?.last()?))) else {
            continue;
        };
        if let Some((offset, name)) =
            described(length, lines[at + 1..].iter().map_while(|line| numbers(line)).flatten())
        {
            all.entry(frame.to_owned()).or_default().entry(offset).or_default().push(name);
        }
    }
    all
}

impl Body {
    /// The registers that only ever hold the frame's address, each with the opcode that gives a variable's in its space.
    fn frame_pointers(&self, frame: usize) -> HashMap<Register, &'static str> {
        let mut pointers = HashMap::new();
        for (_, it) in self.instructions().filter(|(_, it)| it.guard.is_none()) {
            let [Operand::Name(Name::Register(result), 0), Operand::Name(source, 0)] = &it.operands[..] else {
                continue;
            };
            match (it.name(), source) {
                ("mov", Name::Local(local)) if *local == frame => _ = pointers.insert(*result, "mov.u64"),
                ("cvta", Name::Register(own)) if it.opcode == "cvta.local.u64" && pointers.contains_key(own) => {
                    pointers.insert(*result, "cvta.local.u64");
                }
                _ => {}
            }
        }
        let results = Vec::from_iter(
            self.steps.iter().flat_map(|step| step.action.results()).filter(|it| pointers.contains_key(it)),
        );
        if results.len() == pointers.len() { pointers } else { HashMap::new() }
    }

    pub fn split_frame(&mut self, program: &Program) {
        let unit = &program.units[self.symbol.unit()];
        let is_frame = |it: &Variable| it.space == StateSpace::Local && unit.text[it.name].starts_with(FRAME_PREFIX);
        let Some(frame) = self.locals.iter().position(is_frame).filter(|_| !program.is_lifted()) else { return };
        let (whole, pointers) = (self.locals[frame].clone(), self.frame_pointers(frame));
        let taken = |it: &Instruction| match &it.operands[..] {
            [_, base, Operand::Integer(offset)] if it.opcode == "add.u64" => {
                let offset = u64::try_from(*offset).ok().filter(|offset| *offset < whole.bytes())?;
                Some((offset, *pointers.get(&base.register()?)?))
            }
            _ => None,
        };
        let mut starts = unit.described_frames().get(&unit.text[whole.name]).cloned().unwrap_or_default();
        starts.retain(|offset, _| *offset < whole.bytes());
        self.instructions()
            .filter_map(|(_, it)| taken(it))
            .for_each(|(offset, _)| _ = starts.entry(offset).or_default());

        let ends = starts.keys().skip(1).copied().chain([whole.bytes()]);
        let mut locals = HashMap::new();
        for ((&offset, names), end) in starts.iter().zip(ends) {
            let align = Some(1 << (offset | u64::from(whole.alignment())).trailing_zeros());
            let name =
                names.first().filter(|first| names.iter().all(|name| name == *first)).cloned().unwrap_or_default();
            locals.insert(offset, self.locals.len());
            self.parts.insert(self.locals.len(), Part { frame, offset, name });
            let (element, dimensions) = (Type::Bits(1), vec![end - offset]);
            self.locals.push(Variable { element, vector: 1, align, dimensions, ..whole.clone() });
        }
        for step in &mut self.steps {
            if let Action::Instruction(it) = &mut step.action
                && let Some((offset, opcode)) = taken(it)
            {
                it.operands.splice(1.., [Operand::Name(Name::Local(locals[&offset]), 0)]);
                it.opcode = opcode.into();
            }
        }
    }

    /// Whether the address of a variable in its frame goes to memory, where its bounds are lost.
    pub fn stores_local_address(&self) -> bool {
        let is_part = |name: &Name| matches!(name, Name::Local(local) if self.parts.contains_key(local));
        let is_address = |it: &&Instruction| it.operands.iter().flat_map(Operand::names).any(is_part);
        let addresses =
            Vec::from_iter(self.instructions().map(|(_, it)| it).filter(is_address).flat_map(Instruction::results));
        let stores = self.instructions().map(|(_, it)| it).filter(|it| it.name() == "st" && !it.is_in_parameters());
        !addresses.is_empty()
            && stores
                .flat_map(Instruction::elements)
                .any(|(value, _)| value.register().is_some_and(|it| addresses.contains(&it)))
    }

    /// The locals that take room of their own, each with its number.
    pub fn own_locals(&self) -> impl Iterator<Item = (usize, &Variable)> {
        self.locals.iter().enumerate().filter(|(index, _)| !self.parts.contains_key(index))
    }
}
