//! Has an instrumented kernel made, and loads it beside the original.

use super::tuning::Tuning;
use super::{Occupancy, Original, architecture, attribute};
use crate::checks::Checker;
use crate::checks::repeats::WatchedLaunches;
use crate::checks::state::CheckState;
use crate::driver::{self, cuda, variable};
use crate::process::Process;
use crate::record::hooks::memory;
use culprit_check_abi::{CONSTANTS, Form, Gap, InstrumentedKernel, ShadowMap, Variant};
use culprit_cuda_abi::types::Handle;
use culprit_cuda_abi::{Call, Code, answer, ptx};
use culprit_journal::coverage::{Note, Refusal};
use culprit_journal::event::{Allocation, Event, Memory};
use culprit_journal::instrumenter::{Answer, RequestKind, Urgency};
use culprit_os::sync::Mutex;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicU32;

/// Values of `CUjit_option`.
const ERROR_LOG: u32 = 5;
const ERROR_LOG_BYTES: u32 = 6;
const OPTIMISATION: u32 = 7;
const LINE_TABLES: u32 = 13;
/// The attributes that a program can set on a function, but for its shared memory: the carve-out, and the cluster's
/// size, portability and scheduling.
const SETTINGS: [i32; 6] = [9, 11, 12, 13, 14, 15];

pub struct Loaded {
    pub function: Handle,
    module: Handle,
    /// Less its code.
    pub kernel: InstrumentedKernel,
    /// The most dynamic shared memory that it has been allowed.
    pub(super) shared_bytes: AtomicU32,
    /// The cap on registers that each sort of launch needs.
    pub(super) caps: Mutex<HashMap<Occupancy, Option<u32>>>,
    /// For a provisional form, until it has been replaced.
    pub(super) tuning: Mutex<Option<Tuning>>,
    pub watched: WatchedLaunches,
}

impl Loaded {
    pub(super) fn unload(&self, context: Handle) {
        // SAFETY: the module is ours.
        let _ = driver::in_context(context, || unsafe { cuda().cuModuleUnload(self.module) });
    }
}

/// The error has the first line of the compiler's complaint.
///
/// The optimiser has faults of its own, and a slow instrumented kernel is better than none.
pub fn compile(mut ptx: String) -> Result<Handle, (Code, String)> {
    ptx.push('\0');
    let attempt = |ptx: &str, is_optimised: bool| {
        let mut log = [0u8; 1024];
        let mut values = [log.as_mut_ptr() as usize, log.len() - 1, 1, 0];
        let options = [ERROR_LOG, ERROR_LOG_BYTES, LINE_TABLES, OPTIMISATION];
        let count = options.len() as u32 - u32::from(is_optimised);
        // SAFETY: the text ends in a null, and the log has the room that it is said to have.
        let loaded = answer(|out| unsafe {
            cuda().cuModuleLoadDataEx(out, ptx.as_ptr(), count, options.as_ptr(), values.as_mut_ptr())
        });
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        loaded.map_err(|code| (code, log.lines().next().map_or(code.to_string(), str::to_owned)))
    };
    ptx::load_for_driver(&ptx, |ptx| match attempt(ptx, true) {
        Err((Code::INVALID_PTX, _)) => attempt(ptx, false),
        loaded => loaded,
    })
}

impl Original {
    pub(super) fn ask(&self, process: &Process, variant: &Variant, urgency: Urgency) -> Answer {
        process.instrumenter.ask(
            &self.source,
            architecture(),
            RequestKind::InstrumentedKernel(variant.clone(), urgency, self.handle),
        )
    }

    pub(super) fn load(
        &self,
        checker: &Checker,
        process: &Process,
        state: &CheckState,
        mut variant: Variant,
    ) -> Result<Loaded, Refusal> {
        let compiling = |kernel| process.recorder.note(None, Event::Checked(Note::Compiling(kernel)));
        compiling(Some(self.name.clone()));
        let loaded = loop {
            let kernel = match self.ask(process, &variant, Urgency::Now) {
                Answer::InstrumentedKernel(kernel) => *kernel,
                Answer::Pending => continue,
                Answer::Refused(refusal) => break Err(refusal),
                _ => break Err(Refusal::new("culprit gave the wrong answer", false)),
            };
            let absent = kernel.variables.iter().filter(|name| variable(self.module, name) == Err(Code::NOT_FOUND));
            let known = variant.absent.len();
            variant.absent.extend(absent.cloned());
            if variant.absent.len() == known {
                break self.install(checker, process, state, variant, kernel);
            }
        };
        compiling(None);
        loaded
    }

    pub(super) fn install(
        &self,
        checker: &Checker,
        process: &Process,
        state: &CheckState,
        variant: Variant,
        mut kernel: InstrumentedKernel,
    ) -> Result<Loaded, Refusal> {
        let uses_heap = kernel.uses_heap;
        let failed = |why: String| Refusal::new(format!("its checked form could not be loaded: {why}"), uses_heap);
        let failed_with = |code: Code| failed(code.to_string());
        let places = kernel.variables.iter().map(|name| variable(self.module, name));
        let places = places.collect::<Result<Vec<_>, _>>().map_err(failed_with)?;
        let (ptx, machine_code) = (std::mem::take(&mut kernel.ptx), std::mem::take(&mut kernel.machine_code));
        let ready = || {
            let text = CString::new(ptx.as_str()).ok().filter(|_| !machine_code.is_empty())?;
            // SAFETY: it is a whole image, and the pointer is to a local.
            unsafe {
                driver::attach_ptx(machine_code.as_ptr(), text.as_ptr());
                answer(|out| cuda().cuModuleLoadData(out, machine_code.as_ptr().cast())).ok()
            }
        };
        let load = || ready().map_or_else(|| compile(ptx.clone()), Ok);
        let module = match load() {
            Err((Code::OUT_OF_MEMORY, _)) if checker.empty_quarantine() => load(),
            module => module,
        };
        let module = module.map_err(|(_, log)| failed(log))?;

        let variables = kernel.variables.iter().zip(&places);
        for (name, &(address, bytes)) in variables.filter(|(name, _)| !name.starts_with("__culprit")) {
            let allocation = Allocation { name: Some(name.clone()), ..memory::here(address, bytes, Memory::Variable) };
            process.recorder.note(Some(Call::cuModuleGetGlobal_v2), Event::Allocated(allocation));
        }
        if kernel.uses_heap {
            // The driver is about to make its heap, perhaps where a buffer was.
            checker.regions.lock().forget_gone();
            if state.track_heap().is_err() || kernel.hides_blocks {
                process.mailbox().note_gap(Gap::HeapUntracked);
            }
        }
        let mut constants = vec![state.address, kernel.first_site.into()];
        for map in ShadowMap::ALL {
            let is_used = kernel.shadow_maps & 1 << map as u32 != 0;
            constants.push(if is_used { state.shadow_table(map).map_err(failed_with)? } else { 0 });
        }
        constants.extend(places.iter().map(|(address, _)| *address));
        let function = self.prepare(module, state, &constants);
        let tuning = Mutex::new((kernel.form == Form::Provisional).then(|| Tuning::new(variant, kernel.is_compact)));
        let (shared_bytes, caps, watched) = Default::default();
        let mut loaded = Loaded { function: 0, module, kernel, shared_bytes, caps, tuning, watched };
        loaded.function = function.inspect_err(|_| loaded.unload(state.context.handle)).map_err(failed_with)?;
        Ok(loaded)
    }

    fn prepare(&self, module: Handle, state: &CheckState, constants: &[u64]) -> Result<Handle, Code> {
        let name = CString::new(self.name.as_str()).map_err(|_| Code::NOT_FOUND)?;
        // SAFETY: the module is live, and the pointers are to locals.
        let function = answer(|function| unsafe { cuda().cuModuleGetFunction(function, module, name.as_ptr()) })?;
        for which in SETTINGS {
            if let Some(value) = attribute(self.function, which).filter(|it| Some(*it) != attribute(function, which)) {
                // SAFETY: the function is live.
                unsafe { cuda().cuFuncSetAttribute(function, which, value)? };
            }
        }
        state.write([(variable(module, CONSTANTS)?.0, constants)]).map(|()| function)
    }
}
