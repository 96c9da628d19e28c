//! Chooses the form of an instrumented kernel, and has it rewritten and compiled.
//!
//! A kernel's first form is quick to compile, and depends on nothing that only the program's process knows, so it can
//! be made ahead. Its tuned form is made in the background once the kernel is hot, and later runs start with that.

use super::compiler::{self, Failure, Job, Priority};
use super::lifting::{self, MachineCode};
use super::{cache, refused, source};
use crate::config::Config;
use culprit_check_abi::{Checks, Form, InstrumentedKernel, SiteTable, Variant};
use culprit_instrument::{Options, Program};
use culprit_journal::coverage::{Obstacle, Refusal};
use culprit_journal::instrumenter::{Answer, InstrumentRequest};
use std::sync::{Arc, OnceLock};

/// Makes every kernel's first form compact, for tests.
const TEST_VARIABLE: &str = "CULPRIT_TEST_COMPACT";
/// A graph keeps the form that it was given, so it waits for a tuned one with no more PTX than this.
const LARGEST_AWAITED: usize = 2 << 20;
/// More would take minutes and gigabytes.
const LARGEST_TUNED: usize = 8 << 20;

/// An answer, with the site table of an instrumented kernel.
pub type Made = (Answer, Option<SiteTable>);
type Rewritten = Result<(InstrumentedKernel, SiteTable), Refusal>;

pub struct Module {
    pub request: InstrumentRequest,
    pub compiled_for: Option<u32>,
    pub hash: u128,
    config: &'static Config,
    program: OnceLock<Result<Arc<Program>, Refusal>>,
    /// Why it has no PTX for the device, if its kernels are to be lifted.
    lacks_ptx: Option<Refusal>,
    machine_code: OnceLock<MachineCode>,
}

pub fn has_compiler(config: &Config) -> bool {
    (!config.is_simulated() || std::env::var_os(compiler::TEST_VARIABLE).is_some()) && compiler::VERSION.is_some()
}

fn is_always_compact() -> bool {
    std::env::var_os(TEST_VARIABLE).is_some()
}

fn made(rewritten: Rewritten) -> Made {
    match rewritten {
        Ok((kernel, table)) => (Answer::InstrumentedKernel(Box::new(kernel)), Some(table)),
        Err(refusal) => (Answer::Refused(refusal), None),
    }
}

impl Module {
    pub fn new(config: &'static Config, request: InstrumentRequest, compiled_for: Option<u32>) -> Self {
        let mut architectures = source::architectures(&request, compiled_for);
        let lacks_ptx = match (*lifting::FORCED, config.is_simulated()) {
            (Some(_), _) => Some(Obstacle::NoPtx.because("")),
            (None, true) => None,
            (None, false) if architectures.iter().any(Result::is_ok) => None,
            (None, false) => architectures.pop().and_then(Result::err),
        };
        let lifted_from = lacks_ptx.as_ref().map(|_| lifting::FORCED.unwrap_or(request.architecture));
        let hash = cache::hash(&(&request.images, architectures, lifted_from));
        Self { request, compiled_for, hash, config, program: OnceLock::new(), lacks_ptx, machine_code: OnceLock::new() }
    }

    pub fn is_lifted(&self) -> bool {
        self.lacks_ptx.is_some()
    }

    /// The PTX that holds a kernel.
    pub fn texts(&self, kernel: &str) -> Result<Vec<String>, Refusal> {
        match &self.lacks_ptx {
            Some(_) => self.lifted(kernel),
            None => source::texts(&self.request, self.compiled_for, kernel),
        }
    }

    fn lifted(&self, kernel: &str) -> Result<Vec<String>, Refusal> {
        let InstrumentRequest { images, architecture, callers, .. } = &self.request;
        let lift = || {
            let code =
                self.machine_code.get_or_init(|| MachineCode::new(images.iter().map(|it| &it[..]), *architecture));
            code.lift(kernel, callers.iter().map(|(file, _)| file.as_str()))
        };
        lifting::remembering(cache::hash(&("lifted", self.hash, kernel)), lift).map(|text| vec![text]).map_err(
            |refusal| match &self.lacks_ptx {
                // It says which PTX would do.
                Some(lack) if refusal.obstacle == Obstacle::NoPtx => {
                    Refusal { obstacle: lack.obstacle.clone(), ..refusal }
                }
                _ => refusal,
            },
        )
    }

    pub fn program(&self, kernel: &str) -> Result<Arc<Program>, Refusal> {
        let parse = |texts| Program::parse(texts).map(Arc::new).map_err(|why| Refusal::new(why.0, false));
        if self.is_lifted() {
            return self.lifted(kernel).and_then(parse);
        }
        let whole = self.program.get_or_init(|| self.texts(kernel).and_then(parse));
        match whole {
            // Of the files that were linked, only a library may have PTX.
            Ok(program) if kernel.is_empty() || program.kernels().any(|own| own == kernel) => whole.clone(),
            _ if self.config.is_simulated() || self.request.images.len() == 1 => whole.clone(),
            _ => self.lifted(kernel).and_then(parse),
        }
    }

    fn checks(&self) -> Checks {
        self.config.checks()
    }

    /// With `is_first`, the first form of that variant.
    fn rewritten(&self, variant: &Variant, is_first: bool) -> Rewritten {
        let (original_registers, shape) =
            if is_first { (0, None) } else { (variant.original_registers, variant.shape) };
        let variant = Variant { compiled_for: None, original_registers, shape, ..variant.clone() };
        let left_out = self.config.checking.as_ref().and_then(|checking| checking.leaves_out(&variant.kernel));
        let key = cache::hash(&(self.hash, &variant, self.checks(), left_out, is_first, is_always_compact()));
        let rewrite = || {
            if let Some(option) = left_out.filter(|_| self.is_lifted()) {
                // That spares lifting it, only to see whether it uses the heap.
                return Err(Refusal::new(format!("{option} leaves it out"), false));
            }
            let program = self.program(&variant.kernel)?;
            let refusal = |why| Refusal::new(why, program.uses_heap(&variant.kernel));
            if let Some(option) = left_out {
                return Err(refusal(format!("{option} leaves it out")));
            }
            let mut variant = if is_first { program.first_variant(&variant, self.checks()) } else { variant.clone() };
            variant.is_compact |= is_first && is_always_compact();
            let options = Options { variant: &variant, checks: self.checks(), is_header: culprit_diagnose::is_header };
            program.instrumented(&options).map_err(|why| refusal(why.0))
        };
        lifting::remembering(key, rewrite)
    }

    fn job(&self, kernel: &InstrumentedKernel) -> Job {
        Job::new(&kernel.ptx, self.request.architecture, kernel.is_compact, self.config.core_dump == Some(true))
    }

    fn compiled(&self, (mut kernel, table): (InstrumentedKernel, SiteTable), priority: Priority) -> Made {
        log::debug!("compiling {}", table.kernel);
        match self.job(&kernel).compile(priority) {
            Ok(machine_code) => kernel.machine_code = machine_code,
            Err(Failure::Crashed) => return (refused("the driver's compiler crashed on it", kernel.uses_heap), None),
            Err(Failure::Other) if priority == Priority::Background => return (refused("", false), None),
            Err(Failure::Other) => {}
        }
        made(Ok((kernel, table)))
    }

    /// Stands for the fact that this first form has been tuned, in this run or in an earlier one, perhaps of another
    /// build of the program. Other kernels are not even rewritten for a tuned form.
    fn tuned_mark(&self, first: &InstrumentedKernel) -> u128 {
        cache::hash(&("tuned", self.job(first).key()))
    }

    /// The best form that takes no long wait.
    pub fn soonest(&self, variant: &Variant) -> Made {
        let tuned = |most: usize| self.rewritten(variant, false).ok().filter(|(kernel, _)| kernel.ptx.len() <= most);
        if !has_compiler(self.config) {
            let tuned = (!is_always_compact()).then(|| tuned(LARGEST_TUNED)).flatten();
            return made(tuned.map_or_else(|| self.rewritten(variant, true), Ok));
        } else if let Some(tuned) = variant.for_graph.then(|| tuned(LARGEST_AWAITED)).flatten() {
            return self.compiled(tuned, Priority::Awaited);
        }
        let Ok((mut first, table)) = self.rewritten(variant, true) else {
            return self
                .rewritten(variant, false)
                .map_or_else(|it| made(Err(it)), |it| self.compiled(it, Priority::Awaited));
        };
        first.form = Form::Provisional;
        if !first.is_compact || cache::get::<()>(self.tuned_mark(&first)).is_some() {
            match tuned(LARGEST_TUNED) {
                Some((tuned, _)) if tuned.ptx == first.ptx => first.form = Form::Final,
                Some((tuned, table)) if let Some(machine_code) = self.job(&tuned).cached() => {
                    return made(Ok((InstrumentedKernel { machine_code, ..tuned }, table)));
                }
                Some(_) => {}
                None => first.form = Form::Final,
            }
        }
        self.compiled((first, table), Priority::Awaited)
    }

    pub fn tuned(&self, variant: &Variant) -> Made {
        self.rewritten(variant, true).iter().for_each(|(first, _)| cache::put(self.tuned_mark(first), &()));
        match self.rewritten(variant, false) {
            Ok(tuned) if tuned.0.ptx.len() <= LARGEST_TUNED => self.compiled(tuned, Priority::Background),
            _ => (refused("it is too large to tune", false), None),
        }
    }

    /// Leaves a kernel's first form in the cache.
    pub fn compile_ahead(&self, kernel: &str) {
        let first = self.rewritten(&Variant { kernel: kernel.into(), ..Variant::default() }, true);
        first.iter().for_each(|(first, _)| _ = self.job(first).compile(Priority::Ahead));
    }
}
