//! Calls: the program's own, which gain a context, and those to the heap and to culprit's runtime.

use super::bounds::Held;
use super::emitter::Argument;
use super::function::{self, Writer};
use super::{BOUNDS_BYTES, CONTEXT, FRAME, FUNCTION_HEADER, print};
use crate::analysis::trace::Flow;
use crate::ir::code::{Call, Callee, Guard, Operand, Passed, Register, System};
use crate::ir::program::Symbol;
use crate::{Result, Unsupported};
use culprit_check_abi::{FAR, Operation, Owner, Root, STEERS, Site, tag};

/// After a `free`, at most this many of a function's pointers are asked whether it was theirs.
const MOST_REFRESHED: usize = 32;

/// The operands of the runtime's `Place`.
pub struct Place([String; 4]);

impl Place {
    pub fn fields(&self) -> [(u32, &str); 4] {
        self.0.each_ref().map(|field| (32, field.as_str()))
    }
}

impl Writer<'_, '_> {
    pub fn call_runtime(&mut self, function: &str, arguments: &[Argument], result: Argument) {
        self.whole.runtime.insert(function.into());
        self.emitter.call(function, arguments, result);
    }

    pub fn site(&mut self, index: usize, operation: Operation, root: Root) -> u32 {
        let (purpose, surroundings) = self.race_facts(index, operation);
        let site = Site { frames: self.body.steps[index].frames.to_vec(), operation, root, purpose };
        self.whole.sites.number(site, self.sources.dependencies(self.body, index), surroundings)
    }

    /// Whether a step is in a kernel whose shared memory a library has laid out.
    pub fn is_in_library(&self, index: usize) -> bool {
        let (frames, program) = (&self.body.steps[index].frames, self.whole.program);
        let has_line = frames.iter().any(|frame| frame.line.is_some());
        let is_librarys = if has_line { self.whole.sites.users(frames).is_none() } else { program.is_lifted() };
        self.is_kernel && (is_librarys || crate::triton::has_compiled(program, self.body))
    }

    pub fn is_users(&self, index: usize) -> bool {
        self.is_kernel || self.whole.sites.users(&self.body.steps[index].frames).is_some()
    }

    /// The site of a `Place`, with the trace's `marks`.
    pub fn marked_site(&mut self, index: usize, operation: Operation, root: Root, marks: u8) -> u32 {
        let steers = if self.sources.dependencies(self.body, index).steers { STEERS } else { 0 };
        self.site(index, operation, root) | u32::from(marks) << 24 | steers
    }

    pub fn place(&mut self, index: usize, operation: Operation, root: Root, marks: u8) -> Place {
        let site = self.marked_site(index, operation, root, marks);
        let caller = if self.is_users(index) { "0".into() } else { self.context(32, 8) };
        Place([self.context(32, 0), self.context(32, 4), site.to_string(), caller])
    }

    /// The place of a step that is no access.
    pub fn call_place(&mut self, index: usize) -> Place {
        self.place(index, Operation::Call, Root::Various, 0)
    }

    pub fn call(&mut self, index: usize, call: &Call) -> Result<()> {
        let done = self.emitter.label();
        if let Some(guard) = call.guard {
            emit!(self.emitter, "@{} bra {done};", self.condition(Guard { negated: !guard.negated, ..guard }));
        }
        match (&call.callee, &call.arguments[..]) {
            (Callee::System(System::Malloc, _), [bytes]) => self.malloc(index, bytes, call.result.as_ref())?,
            (Callee::System(System::Free, _), [pointer]) => self.free(index, pointer)?,
            (Callee::System(_, symbol), _) => {
                let mut name = self.whole.symbols.system(*symbol);
                if name == "vprintf" && self.whole.options.checks.has(culprit_check_abi::Check::LivePrintf) {
                    const LIVE: &str = "__culprit_print";
                    self.whole.runtime.insert(LIVE.into());
                    name = LIVE;
                }
                self.pass(call, name, &[], None, &[])?;
                self.carry(index, None)?;
            }
            (Callee::Function(symbol), _) => self.call_function(index, call, *symbol)?,
            (Callee::Pointer(pointer, targets), _) => self.dispatch(index, call, *pointer, targets)?,
        }
        let code = self.whole.code;
        if matches!(call.callee, Callee::System(System::Free, _))
            || call.targets().iter().any(|target| code.calls_system(code.numbers[target], &[System::Free]))
        {
            self.refresh(index);
        }
        if call.guard.is_some() {
            emit!(self.emitter, "{done}:");
        }
        Ok(())
    }

    fn call_function(&mut self, index: usize, call: &Call, callee: Symbol) -> Result<()> {
        let number = self.whole.code.numbers[&callee];
        let (body, plan) = (&self.whole.code.bodies[number], &self.whole.plans[number]);
        let caller = match self.is_users(index) {
            true => self.site(index, Operation::Call, Root::Various).to_string(),
            false => self.context(32, 8),
        };
        let frame = if self.is_kernel { self.emitter.value(32, "mov.u32", FRAME) } else { self.context(32, 12) };
        let mut context =
            vec![(32, 0, self.context(32, 0)), (32, 4, self.context(32, 4)), (32, 8, caller), (32, 12, frame)];
        for (slot, &(parameter, offset)) in plan.parameters.keys().enumerate() {
            let bounds =
                self.bounds_to_pass(call.arguments.get(parameter).and_then(|argument| argument.word(offset)))?;
            context.extend(placed(&bounds, FUNCTION_HEADER + slot * BOUNDS_BYTES));
        }
        let (mut returned, mut looked_up) = (Vec::new(), Vec::new());
        for (register, flow) in &self.plan.trace.flows[index] {
            let Some(held) = self.carried.get(register).cloned() else { continue };
            match plan.results.keys().position(|offset| *flow == Flow::Result(callee, *offset)) {
                Some(slot) => returned.extend(placed(&held, function::result_bounds_at(body) + slot * BOUNDS_BYTES)),
                None => looked_up.push((*register, held)),
            }
        }
        let result = body.has_result.then(|| function::result(body, plan, "retval"));
        let name = self.whole.symbols.name(callee);
        self.counting_stack(index, callee, |this| this.pass(call, &name, &context, result, &returned))?;
        for (register, held) in looked_up {
            let pointer = (self.body.bytes(register) == 8).then(|| self.register(register));
            let bounds = self.bounds(&Flow::Lookup, pointer.as_deref())?;
            self.assign("", &held, &bounds);
        }
        Ok(())
    }

    /// The call itself. `context` is stored for the callee, and `returned` is loaded from the `result` that it
    /// declares.
    fn pass(
        &mut self,
        call: &Call,
        name: &str,
        context: &[Field],
        result: Option<String>,
        returned: &[Field],
    ) -> Result<()> {
        // Nothing may come between the moves, so whatever their operands need is emitted first.
        let (mut lines, mut arguments) = (Vec::new(), Vec::new());
        for (index, argument) in call.arguments.iter().enumerate() {
            self.passing = format!("param{index}");
            arguments.push(match argument {
                Passed::Direct(operand) => self.operand(operand)?,
                Passed::Parameter(variable, stores) => {
                    lines.push(print::declaration(variable, &self.passing) + ";");
                    for store in stores {
                        lines.push(self.instruction(store)?);
                    }
                    self.passing.clone()
                }
            });
        }
        if let Some((_, last, _)) = context.last() {
            let name = format!("{CONTEXT}_passed");
            lines.push(format!(".param .align 8 .b8 {name}[{}];", (last + 4).next_multiple_of(8)));
            lines.extend(context.iter().map(|(bits, at, value)| format!("st.param.b{bits} [{name}+{at}], {value};")));
            arguments.push(name);
        }
        self.passing = "retval".into();
        let (declared, results) = match (&call.result, result) {
            (Some(Passed::Direct(operand)), _) if returned.is_empty() => {
                (None, format!("({}), ", self.operand(operand)?))
            }
            (Some(Passed::Direct(_)), _) => {
                return Err(Unsupported("it takes a function's result in a register".into()));
            }
            (_, Some(declared)) => (Some(declared), "(retval), ".into()),
            (Some(Passed::Parameter(variable, _)), None) => {
                (Some(print::declaration(variable, "retval")), "(retval), ".into())
            }
            (None, None) => (None, String::new()),
        };
        lines.extend(declared.map(|declared| declared + ";"));
        let uniform = if call.is_uniform && !matches!(call.callee, Callee::Pointer(..)) { ".uni" } else { "" };
        lines.push(format!("call{uniform} {results}{name}, ({});", arguments.join(", ")));
        if let Some(Passed::Parameter(_, loads)) = &call.result {
            for load in loads {
                lines.push(self.instruction(load)?);
            }
        }
        lines.extend(returned.iter().map(|(bits, at, value)| format!("ld.param.b{bits} {value}, [retval+{at}];")));
        emit!(self.emitter, "{{\n\t{}\n\t}}", lines.join("\n\t"));
        Ok(())
    }

    /// A call through a pointer becomes a direct call of whichever function the pointer leads to.
    fn dispatch(&mut self, index: usize, call: &Call, pointer: Register, targets: &[Symbol]) -> Result<()> {
        let (pointer, done) = (self.register(pointer), self.emitter.label());
        for &target in targets {
            let (address, next) = (self.function_address(target)?, self.emitter.label());
            let differs = self.emitter.value(1, "setp.ne.u64", &format!("{pointer}, {address}"));
            emit!(self.emitter, "@{differs} bra {next};");
            self.call_function(index, call, target)?;
            emit!(self.emitter, "bra {done};");
            emit!(self.emitter, "{next}:");
        }
        let place = self.call_place(index);
        self.call_runtime("__culprit_bad_call", &[&[(64, &pointer)], &place.fields()], &[]);
        for register in call.result.iter().flat_map(Passed::registers) {
            self.clear("", register);
            if let Some(held) = self.carried.get(&register).cloned() {
                self.assign("", &held, &Held::ownerless("0"));
            }
        }
        emit!(self.emitter, "{done}:");
        Ok(())
    }

    fn word_of(&mut self, passed: &Passed) -> Result<String> {
        let word = passed.word(0).ok_or_else(|| Unsupported("it calls `malloc` or `free` in an unusual way".into()))?;
        let word = self.operand(word)?;
        Ok(self.emitter.copy(64, &word))
    }

    fn malloc(&mut self, index: usize, bytes: &Passed, result: Option<&Passed>) -> Result<()> {
        let (bytes, start) = (self.word_of(bytes)?, self.emitter.wide());
        let place = self.call_place(index);
        self.call_runtime("__culprit_malloc", &[&[(64, &bytes)], &place.fields()], &[(64, &start)]);
        for register in result.iter().flat_map(|result| result.words()).filter_map(|(word, _)| word.register()) {
            emit!(self.emitter, "mov.b64 {}, {start};", self.register(register));
            if let Some(held) = self.carried.get(&register).cloned() {
                let failed = self.emitter.value(1, "setp.eq.u64", &format!("{start}, 0"));
                let end = self.emitter.value(64, "add.s64", &format!("{start}, {bytes}"));
                let [null, block] = [Owner::FailedMalloc, Owner::HeapBlock].map(|owner| owner as u32 | tag::SURE);
                let high = self.emitter.value(64, "selp.b64", &format!("{}, {end}, {failed}", -FAR));
                let tag = self.emitter.value(32, "selp.b32", &format!("{null}, {block}, {failed}"));
                self.assign("", &held, &Held { low: start.clone(), high, tag });
            }
        }
        Ok(())
    }

    fn free(&mut self, index: usize, pointer: &Passed) -> Result<()> {
        let (start, bounds) = (self.word_of(pointer)?, self.bounds_to_pass(pointer.word(0))?);
        let place = self.call_place(index);
        self.call_runtime("__culprit_free", &[&[(64, &start)], &bounds.fields(), &place.fields()], &[]);
        Ok(())
    }

    /// Tells the pointers that outlast a `free` whether their block has gone.
    fn refresh(&mut self, index: usize) {
        let later = self.body.steps[index + 1..].iter().flat_map(|step| step.action.inputs());
        let mut lasting: Vec<Register> = Vec::new();
        for register in later.filter(|register| self.carried.contains_key(register)) {
            let is_earlier = self.plan.trace.setters[register.0].first().is_some_and(|setter| *setter < index);
            if is_earlier && lasting.len() < MOST_REFRESHED && !lasting.contains(&register) {
                lasting.push(register);
            }
        }
        for register in lasting {
            let (held, done) = (self.carried[&register].clone(), self.emitter.label());
            let is_block = self.is_owned_by(&held, Owner::HeapBlock);
            emit!(self.emitter, "@!{is_block} bra {done};");
            let now = self.look_up(&held.low);
            let is_freed = self.is_owned_by(&now, Owner::FreedHeapBlock);
            self.assign(&format!("@{is_freed} "), &held, &now);
            emit!(self.emitter, "{done}:");
        }
    }

    /// Makes a register zero, where PTX has a move for its size.
    pub fn clear(&mut self, prefix: &str, register: Register) {
        self.set(prefix, register, &Operand::Integer(0));
    }

    /// Keeps the compiler from holding a register's old value alive, all the way up the function. Unlike clearing it,
    /// a copy of a register that nothing sets takes no instruction.
    pub fn forget(&mut self, register: Register) {
        let (bits, never_set) = match self.body.bytes(register) {
            4 => (32, self.emitter.narrow()),
            8 => (64, self.emitter.wide()),
            _ => return self.clear("", register),
        };
        emit!(self.emitter, "mov.b{bits} {}, {never_set};", self.register(register));
    }

    pub fn set(&mut self, prefix: &str, register: Register, value: &Operand) {
        if let (bytes @ (2 | 4 | 8), Ok(value)) = (self.body.bytes(register), self.operand(value)) {
            emit!(self.emitter, "{prefix}mov.b{} {}, {value};", bytes * 8, self.register(register));
        }
    }
}

/// Part of a context or a result: its bits, its offset, and the operand that holds it.
type Field = (u32, usize, String);

fn placed(bounds: &Held, at: usize) -> Vec<Field> {
    bounds.fields().into_iter().zip((at..).step_by(8)).map(|((bits, value), at)| (bits, at, value.to_owned())).collect()
}
