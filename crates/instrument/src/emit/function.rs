//! Prints one function.

use super::bounds::Held;
use super::emitter::Emitter;
use super::outline::Caller;
use super::{BOUNDS_BYTES, CONTEXT, FRAME, FUNCTION_HEADER, KERNEL_HEADER, STACK_USED_AT, Whole, print, straight_run};
use crate::analysis::demand::Plan;
use crate::analysis::live::Liveness;
use crate::analysis::sources::Sources;
use crate::analysis::strides::Strides;
use crate::checks::{self, CheckPass};
use crate::ir::access;
use crate::ir::code::{Action, Body, Callee, Code, Instruction, Register};
use crate::{Result, Unsupported};
use culprit_check_abi::{Check, PrecomputedRange};
use culprit_ptx::{Type, Variable};
use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

/// For one function, tuned and compact. The driver would take many minutes to compile more.
const MOST_BYTES: [usize; 2] = [8 << 20, 256 << 20];
const FREQUENCY_SINCE: (u32, u32) = (9, 0);

pub struct Writer<'w, 'a> {
    pub whole: &'w mut Whole<'a>,
    pub body: &'a Body,
    pub plan: &'a Plan,
    pub liveness: Liveness<'a>,
    pub strides: Strides,
    pub sources: Sources,
    pub is_kernel: bool,
    pub emitter: Emitter,
    /// What seldom runs, to go after the rest.
    pub cold: String,
    /// How many calls of [`Self::aside`] are under way.
    pub depth_aside: usize,
    pub registers: Vec<String>,
    pub locals: Vec<String>,
    /// The name of the argument or result whose moves are being printed.
    pub passing: String,
    pub carried: HashMap<Register, Held>,
    /// The bounds of the buffer that was last looked up.
    pub latest: Option<Held>,
    /// How many loads of matrices there have been, and how many stores.
    pub matrices_tested: [usize; 2],
    pub passes: Vec<Box<dyn CheckPass>>,
    pub deferred: HashMap<&'static str, checks::DeferredStart>,
    pub caller: Caller,
    /// The predicate under which the race check has begun in this thread, if that is not always.
    pub watches_races: Option<String>,
    /// The code at hand runs only in launches that have none of the passes' rare calls there.
    pub skips_rare_calls: bool,
    /// The step that is being printed, and whether its instruction has been.
    pub position: (usize, bool),
    /// The atomics that can do without their results.
    pub reductions: HashSet<Register>,
    /// The steps whose accesses through these registers need no test.
    pub proven: HashSet<(usize, Register)>,
    /// The cap on a kernel's registers, unless its launch needs a lower one.
    pub usual_registers: Option<u32>,
    declarations: String,
    /// The file and line of the last `.loc`.
    line: Option<(usize, u32)>,
}

impl<'w, 'a> Writer<'w, 'a> {
    pub(super) fn new(whole: &'w mut Whole<'a>, number: usize) -> Self {
        let (body, plan) = (&whole.code.bodies[number], &whole.plans[number]);
        let text = &whole.program.units[body.symbol.unit()].text;
        let name =
            |(index, variable): (usize, &Variable)| format!("{}${index}", text[variable.name].trim_start_matches('%'));
        let mut locals: Vec<String> = body.locals.iter().enumerate().map(name).collect();
        body.parts.iter().for_each(|(&index, part)| locals[index] = format!("{}+{}", locals[part.frame], part.offset));
        let (registers, declarations) = print::registers(&body.registers, &locals);
        let (emitter, cold, passing, carried, deferred, depth_aside, matrices_tested) = Default::default();
        let (is_kernel, latest, line) = (number == 0, None, None);
        Self {
            passes: checks::passes(whole.options.checks, body),
            caller: Caller::new(if whole.options.variant.is_compact { &registers } else { &[] }),
            skips_rare_calls: false,
            usual_registers: None,
            watches_races: None,
            position: (0, false),
            reductions: unread_atomics(whole.code, body),
            proven: HashSet::new(),
            whole,
            body,
            plan,
            liveness: Liveness::new(body),
            strides: Strides::new(body, &plan.trace),
            sources: Sources::new(body, is_kernel),
            is_kernel,
            emitter,
            cold,
            registers,
            locals,
            passing,
            carried,
            latest,
            matrices_tested,
            deferred,
            depth_aside,
            declarations,
            line,
        }
    }

    /// The function's head, and what goes between its braces.
    pub fn write(mut self) -> Result<(String, String)> {
        if self.body.locals.iter().any(|variable| variable.element == Type::Opaque) {
            return Err(Unsupported("it takes a texture or surface reference".into()));
        }
        self.prove_accesses();
        self.prepare_bounds();
        self.usual_registers = self.usual_registers();
        self.enter_passes()?;
        if self.is_kernel && self.whole.code.recurses() {
            emit!(self.emitter, "st.local.u32 [{FRAME}+{STACK_USED_AT}], 0;");
        }
        let (steps, mut index) = (&self.body.steps, 0);
        while index < steps.len() {
            let length =
                steps[index..].iter().take_while(|step| straight_run::can_hold(self.body, &step.action)).count();
            match length {
                0 => self.step(index)?,
                _ if self.is_compact() => self.singly(index..index + length)?,
                _ => self.around_calls(index..index + length)?,
            }
            self.each_pass(|pass, writer| pass.settle(writer))?;
            if self.emitter.text.len() + self.cold.len() > MOST_BYTES[usize::from(self.is_compact())] {
                return Err(too_large());
            }
            index += length.max(1);
        }
        let mut accesses = self.body.instructions().flat_map(|(_, it)| self.body.accesses(it));
        if accesses.any(|it| it.space == access::Space::Shared && !self.has_bounds(&it)) {
            self.whole.limits.insert("an overflow of a shared array whose address is hidden in an integer");
        }

        self.emitter.separate_warp_operations();
        let prologue = self.caller.prologue(&mut self.emitter);
        let mut text = std::mem::take(&mut self.declarations) + &self.emitter.declarations();
        for (index, variable) in self.body.own_locals().skip(self.body.parameters + usize::from(self.body.has_result)) {
            text += &format!("\t{};\n", print::declaration(variable, &self.locals[index]));
        }
        if self.is_kernel {
            text += &format!("\t.local .align 8 .b8 {FRAME}[{}];\n", self.whole.frame_bytes);
        }
        text.extend([
            &prologue,
            &*self.with_frequency(&self.emitter.text, 1000),
            "\tret;\n",
            &self.with_frequency(&self.cold, 1),
        ]);
        Ok((self.head(), text))
    }

    /// Says how often each block runs. Otherwise the compiler takes the slow paths for as likely as the quick ones, and
    /// spills registers on the quick ones for their sake. Where functions call themselves or call through pointers,
    /// ptxas 13.0 to 13.5 may then lose the stack pointer's value.
    fn with_frequency<'t>(&self, blocks: &'t str, frequency: u32) -> Cow<'t, str> {
        let mut calls = self.whole.code.bodies.iter().flat_map(Body::calls);
        let is_unsafe = self.whole.code.recurses() || calls.any(|call| matches!(call.callee, Callee::Pointer(..)));
        if self.is_compact() || self.whole.has_passes || self.whole.version < FREQUENCY_SINCE || is_unsafe {
            return blocks.into();
        }
        blocks.replace(":\n", &format!(":\n\t.pragma \"frequency {frequency}\";\n")).into()
    }

    pub fn is_compact(&self) -> bool {
        self.whole.options.variant.is_compact
    }

    fn head(&self) -> String {
        let (body, whole) = (self.body, &*self.whole);
        let ranges = whole.precomputed_ranges.iter().map(PrecomputedRange::size);
        let context = match self.is_kernel {
            true if whole.options.variant.for_graph => 8,
            true => KERNEL_HEADER + whole.slots * BOUNDS_BYTES + ranges.sum::<usize>(),
            false => FUNCTION_HEADER + self.plan.parameters.len() * BOUNDS_BYTES,
        };
        let own = (0..body.parameters).map(|index| print::declaration(&body.locals[index], &self.locals[index]));
        let parameters: Vec<String> = own.chain([format!(".param .align 8 .b8 {CONTEXT}[{context}]")]).collect();
        let signature = format!("{}(\n\t{}\n)", whole.symbols.name(body.symbol), parameters.join(",\n\t"));
        if !self.is_kernel {
            let result =
                body.has_result.then(|| format!("({}) ", result(body, self.plan, &self.locals[body.parameters])));
            return format!(".func {}{signature}", result.unwrap_or_default());
        }
        let (text, cap) = (&whole.program.units[body.symbol.unit()].text, whole.options.variant.registers);
        let is_tuned = !whole.program.function(body.symbol).tuning.is_empty();
        let mut head = format!(".visible .entry {signature}");
        for tuning in &whole.program.function(body.symbol).tuning {
            // These three set the number of registers, and would overrule the cap.
            if cap.is_none() || !matches!(&text[tuning.name], ".maxntid" | ".minnctapersm" | ".maxnreg") {
                let values: Vec<String> = tuning.values.iter().map(u32::to_string).collect();
                head += &format!("\n{} {}", &text[tuning.name], values.join(", "));
            }
        }
        let usual = if is_tuned { None } else { self.usual_registers };
        head + &cap.or(usual).map(|cap| format!("\n.maxnreg {cap}")).unwrap_or_default()
    }

    /// Left to itself the compiler gives the runtime 40 registers, and a GPU is full only with 32. Bounds that are
    /// carried need registers of their own, and so do `__constant__` values, which an instrumented kernel has to load.
    /// Then the compiler knows best.
    fn usual_registers(&self) -> Option<u32> {
        const FEW_CONSTANTS: usize = 4;
        let original = self.whole.options.variant.original_registers;
        if self.is_compact() {
            // That fits any block, and so needs no second compilation.
            return (original <= 64).then_some(64);
        }
        let constants = self.body.instructions().filter(|(_, it)| it.name() == "ld" && it.has("const")).count();
        let is_plain = self.carried.is_empty() && constants <= FEW_CONSTANTS && self.whole.code.bodies.len() == 1;
        let checks = self.whole.options.checks;
        // These two keep values in registers until they test them.
        let follows_values = checks.has(Check::Init) || checks.has(Check::Nan);
        match (original, follows_values) {
            // The race check's slow paths would take over a hundred.
            (1..=24, false) if checks.has(Check::Race) => Some(48),
            (1..=40, _) if checks.has(Check::Race) => Some(64),
            _ if !is_plain => None,
            (1..=28, false) | (1..=18, true) => Some(32),
            (29..=32, false) | (19..=24, true) => Some(40),
            _ => None,
        }
    }

    /// A step that is printed once.
    fn step(&mut self, index: usize) -> Result<()> {
        match &self.body.steps[index].action {
            Action::Label(label) => emit!(self.emitter, "$L{label}:"),
            Action::Targets { label, targets } => {
                let targets: Vec<String> = targets.iter().map(|target| format!("$L{target}")).collect();
                emit!(self.emitter, "$L{label}: .branchtargets {};", targets.join(", "));
            }
            Action::Verbatim(text) => self.emitter.line(text),
            Action::Call(call) => {
                self.locate(index);
                self.call(index, call)?;
            }
            Action::Instruction(instruction) if let Some(matrix) = self.body.matrix(instruction) => {
                self.locate(index);
                self.matrix(index, instruction, &matrix)?;
            }
            Action::Instruction(instruction) => {
                self.whole.skipped.extend(access::skipped(instruction));
                self.locate(index);
                if let Some(object) = instruction.texture() {
                    return self.use_texture(index, instruction, object);
                } else if instruction.name() == "trap" {
                    self.before_trap(index, instruction)?;
                }
                self.plain(index, instruction)?;
                self.return_bounds(instruction)?;
            }
        }
        Ok(())
    }

    /// An instruction as it was, and then the bounds of what it set.
    pub fn plain(&mut self, index: usize, instruction: &Instruction) -> Result<()> {
        let when = self.guard(instruction);
        self.passes_before(index, instruction, when.as_deref())?;
        self.make(index, instruction)
    }

    /// The same, once the check passes have seen it.
    pub fn make(&mut self, index: usize, instruction: &Instruction) -> Result<()> {
        let text = self.instruction(instruction)?;
        emit!(self.emitter, "{}{text}", self.prefix(instruction.guard));
        self.carry(index, instruction.guard)?;
        self.passes_after(index, instruction)
    }

    /// Gives what follows the step's line, so that a fault that no check caught still has one. The chain of inlined
    /// calls is left out, so it is the user's own line where there is one.
    pub fn locate(&mut self, index: usize) {
        self.position = (index, false);
        let frames = &self.body.steps[index].frames;
        let frame = self.whole.sites.users(frames).or(frames.first());
        let Some((file, line)) = frame.and_then(|frame| frame.file.as_ref().zip(frame.line)) else { return };
        let files = &mut self.whole.files;
        let number = files.iter().position(|known| known == file).unwrap_or(files.len());
        files.extend((number == files.len()).then(|| file.clone()));
        if self.line.replace((number, line)) != Some((number, line)) {
            emit!(self.emitter, ".loc {} {line} 0", number + 1);
        }
    }

    /// Sends what `write` prints to the end of the function.
    pub fn aside(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (hot, line) = (std::mem::take(&mut self.emitter.text), self.line.take());
        self.depth_aside += 1;
        write(self)?;
        self.depth_aside -= 1;
        let cold = std::mem::replace(&mut self.emitter.text, hot);
        self.cold += &cold;
        self.line = line;
        Ok(())
    }

    /// Runs what `write` prints only if the predicate `when` holds.
    pub fn only_if(&mut self, when: Option<&str>, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Some(when) = when else { return write(self) };
        let (skip, unless) = (self.emitter.label(), when.strip_prefix('!').map_or(format!("!{when}"), str::to_owned));
        emit!(self.emitter, "@{unless} bra {skip};");
        write(self)?;
        emit!(self.emitter, "{skip}:");
        Ok(())
    }

    /// The same, out of the way, for what seldom runs.
    pub fn rarely(&mut self, when: &str, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (there, back) = (self.emitter.label(), self.emitter.label());
        emit!(self.emitter, "@{when} bra {there};");
        emit!(self.emitter, "{back}:");
        self.aside(|this| {
            emit!(this.emitter, "{there}:");
            write(this)?;
            emit!(this.emitter, "bra {back};");
            Ok(())
        })
    }
}

/// The registers that take the results of atomics, and that nothing reads. The compiler drops such a result by itself,
/// but not in a kernel with a fence, and the runtime has some.
fn unread_atomics(code: &Code, body: &Body) -> HashSet<Register> {
    let atomics = body.instructions().filter(|(_, it)| it.name() == "atom");
    let mut unread = HashSet::from_iter(atomics.filter_map(|(_, it)| it.operands.first()?.register()));
    if !unread.is_empty() && code.instructions().any(|it| matches!(it.name(), "membar" | "fence")) {
        return HashSet::new();
    }
    unread.retain(|it| body.registers[it.0].local.is_none());
    body.steps.iter().flat_map(|step| step.action.inputs()).for_each(|input| _ = unread.remove(&input));
    unread
}

pub fn too_large() -> Unsupported {
    Unsupported("it would be too large with checks".into())
}

/// Where the bounds start in a function's result, which they make longer.
pub fn result_bounds_at(body: &Body) -> usize {
    (body.locals[body.parameters].bytes() as usize).next_multiple_of(8)
}

/// The declaration of a function's result.
pub fn result(body: &Body, plan: &Plan, name: &str) -> String {
    let variable = &body.locals[body.parameters];
    if plan.results.is_empty() {
        return print::declaration(variable, name);
    }
    let alignment = variable.alignment().max(8) as usize;
    let bytes = (result_bounds_at(body) + plan.results.len() * BOUNDS_BYTES).next_multiple_of(alignment);
    format!(".param .align {alignment} .b8 {name}[{bytes}]")
}
