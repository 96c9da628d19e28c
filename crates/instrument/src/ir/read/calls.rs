//! Folds a call, and the instructions that pass its arguments and fetch its result, into one step.

use super::Reader;
use crate::ir::code::{Action, Call, Callee, Guard, Instruction, Name, Operand, Passed, Register, System};
use crate::ir::program::{FUNCTION_TABLE, Symbol};
use crate::{Result, Unsupported};
use culprit_ptx::{self as ptx, OperandKind, Span};

#[derive(Default)]
pub struct Passing {
    /// The `st.param`s since the last call, each with where its variable is declared.
    stores: Vec<(Span, Instruction)>,
    /// The last call's step, and the registers that have been touched since.
    last: Option<(usize, Vec<Register>)>,
}

fn unusual_call() -> Unsupported {
    Unsupported("its PTX passes arguments in a way that culprit cannot follow".into())
}

impl Reader<'_> {
    /// Gives the instruction back unless it belongs to a call.
    pub(super) fn absorb(&mut self, raw: &ptx::Instruction, instruction: Instruction) -> Result<Option<Instruction>> {
        let passed = raw.operands.iter().map(|it| &it.kind).zip(&instruction.operands).find_map(|pair| match pair {
            (OperandKind::Address { base, .. }, Operand::Address(Some(Name::Passed), _)) => *base,
            _ => None,
        });
        let Some(variable) = passed.and_then(|name| Some(self.names.passed(&self.text[name])?.name)) else {
            // The stores move down to their call, and the loads up to theirs.
            let results = instruction.results();
            let is_stored = |register| self.passing.stores.iter().any(|(_, store)| store.inputs().contains(register));
            let mut names = instruction.operands.iter().flat_map(Operand::names);
            if results.iter().any(is_stored) || names.any(|name| *name == Name::Passed) {
                return Err(unusual_call());
            }
            match &mut self.passing.last {
                Some((_, touched)) if touched.len() < 256 => {
                    touched.extend(results.into_iter().chain(instruction.inputs()))
                }
                last => *last = None,
            }
            return Ok(Some(instruction));
        };
        if instruction.name() == "st" {
            self.passing.stores.push((variable, instruction));
            return Ok(None);
        }
        let (step, touched) = self.passing.last.as_ref().ok_or_else(unusual_call)?;
        match &mut self.steps[*step].action {
            Action::Call(Call { result: Some(Passed::Parameter(result, loads)), .. })
                if result.name == variable
                    && !instruction.results().iter().any(|register| touched.contains(register)) =>
            {
                loads.push(instruction);
                Ok(None)
            }
            _ => Err(unusual_call()),
        }
    }

    pub(super) fn call(&mut self, guard: Option<Guard>, opcode: &str, operands: &[ptx::Operand]) -> Result<Call> {
        let list = |operand: Option<&ptx::Operand>| match operand.map(|operand| &operand.kind) {
            Some(OperandKind::List(all)) => all.clone(),
            _ => Vec::new(),
        };
        let at = operands.iter().position(|it| !matches!(it.kind, OperandKind::List(_))).ok_or_else(unusual_call)?;
        let (results, arguments) = (list(operands[..at].first()), list(operands.get(at + 1)));
        let arguments: Vec<Passed> = arguments.iter().map(|argument| self.passed(argument)).collect::<Result<_>>()?;
        if results.len() > 1 || !self.passing.stores.is_empty() {
            return Err(unusual_call());
        }
        let result = results.first().map(|result| self.passed(result)).transpose()?;
        let callee = match self.operand(&operands[at])? {
            Operand::Name(Name::Symbol(symbol @ Symbol::Function { .. }), 0) => self.named(symbol)?,
            Operand::Name(Name::Register(pointer), 0) => {
                Callee::Pointer(pointer, self.candidates(&arguments, &result)?)
            }
            _ => return Err(self.unreadable(operands[at].span)),
        };
        self.passing.last = Some((self.steps.len(), Vec::new()));
        Ok(Call { guard, is_uniform: opcode.contains(".uni"), callee, arguments, result })
    }

    fn passed(&mut self, operand: &ptx::Operand) -> Result<Passed> {
        Ok(match (self.operand(operand)?, self.names.passed(&self.text[operand.span])) {
            (Operand::Name(Name::Passed, _), Some(variable)) => {
                let stores = self.passing.stores.extract_if(.., |(name, _)| *name == variable.name);
                Passed::Parameter(variable.clone(), stores.map(|(_, store)| store).collect())
            }
            (direct, _) => Passed::Direct(direct),
        })
    }

    fn named(&self, symbol: Symbol) -> Result<Callee> {
        let system = match self.program.name(symbol) {
            _ if self.program.function(symbol).body.is_some() => return Ok(Callee::Function(symbol)),
            "malloc" => System::Malloc,
            "free" => System::Free,
            "__cuda_syscall_aligned_malloc" => System::AlignedMalloc,
            "vprintf" | "__assertfail" => System::Other,
            name if name.contains("cuda") && (name.contains("Launch") || name.contains("GetParameterBuffer")) => {
                return Err(Unsupported("it launches kernels itself".into()));
            }
            name => return Err(Unsupported(format!("it calls `{name}`, for which there is no PTX"))),
        };
        Ok(Callee::System(system, symbol))
    }

    /// The functions that take and give values of these sizes.
    fn candidates(&self, arguments: &[Passed], result: &Option<Passed>) -> Result<Vec<Symbol>> {
        let all = self.program.address_taken();
        if all.is_empty() || !self.program.declares(FUNCTION_TABLE) {
            return Err(Unsupported("it calls through function pointers that culprit cannot resolve".into()));
        }
        let agree = |passed: &[Passed], declared: &[ptx::Variable]| {
            passed.len() == declared.len()
                && passed.iter().zip(declared).all(|(passed, declared)| match passed {
                    Passed::Parameter(variable, _) => variable.bytes() == declared.bytes(),
                    Passed::Direct(_) => true,
                })
        };
        let fits = |symbol: &Symbol| {
            let function = self.program.function(*symbol);
            // C code may ignore a result by way of the pointer's type.
            agree(arguments, &function.parameters) && (result.is_none() || agree(result.as_slice(), &function.results))
        };
        Ok(all.iter().copied().filter(fits).collect())
    }
}
