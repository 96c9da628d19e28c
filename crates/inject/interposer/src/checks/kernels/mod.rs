//! Which instrumented kernel runs in place of each kernel.

mod fit;
mod frames;
mod load;
mod self_checked;
mod tuning;

use super::state::CheckState;
use super::{CheckedCall, Checker};
use crate::driver::{self, cuda};
use crate::process::Process;
use crate::record::images::{Image, Source};
use crate::record::libraries;
use culprit_check_abi::{BlockShape, Gap, SharedPlan, Variant};
use culprit_cuda_abi::launch::Shape;
use culprit_cuda_abi::types::{Handle, device_attribute, function_attribute};
use culprit_cuda_abi::{Argument, Call, Code, answer, ptx};
use culprit_journal::coverage::{Note, Obstacle, Refusal};
use culprit_journal::event::{Event, Memory};
use culprit_journal::instrumenter::{Answer, RequestKind, Urgency};
use culprit_os::sync::Mutex;
pub use load::{Loaded, compile};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// Larger modules are not read as they load, since most of those are libraries' and are never used.
const LARGEST_REPLACED: usize = 4 << 20;
const VIRTUAL_ARCHITECTURE: i32 = 5;

/// A block size, an amount of shared memory and a number of blocks per multiprocessor.
type Occupancy = (u32, u32, u64);
/// Whether an instrumented kernel is for a graph, its cap on registers, and the shape that it may rely on.
type Form = (bool, Option<u32>, Option<BlockShape>);
type Slot<T> = Arc<OnceLock<Result<Arc<T>, Refusal>>>;

#[derive(Default)]
pub struct InstrumentedKernels {
    /// By context, and by the handle that the program launches.
    originals: Mutex<HashMap<(Handle, Handle), Slot<Original>>>,
    recorded: Mutex<HashSet<(String, String)>>,
}

/// One of the program's kernels, in one context.
pub struct Original {
    name: String,
    /// As the program launches it.
    handle: Handle,
    function: Handle,
    /// Its module in this context, and the module or library that the program loaded.
    module: Handle,
    owner: Handle,
    source: Source,
    max_threads: u32,
    /// Of its first launch. Most kernels never get another, and those that do get a form that suits any.
    usual_shape: OnceLock<BlockShape>,
    forms: Mutex<HashMap<Form, Slot<Loaded>>>,
    /// The forms that have been replaced, which a launch or a graph may still use.
    retired: Mutex<Vec<Arc<Loaded>>>,
}

fn attribute(function: Handle, which: i32) -> Option<i32> {
    // SAFETY: the function is live, and the pointer is to a local.
    answer(|out| unsafe { cuda().cuFuncGetAttribute(out, which, function) }).ok()
}

fn block_shape(Shape { block, shared_bytes, .. }: Shape) -> BlockShape {
    BlockShape { block, shared_bytes }
}

pub fn architecture() -> u32 {
    let device = driver::current_device().unwrap_or_default();
    let get = |which| driver::device_attribute(device, which).unwrap_or_default() as u32;
    get(device_attribute::CAPABILITY_MAJOR) * 10 + get(device_attribute::CAPABILITY_MINOR)
}

impl InstrumentedKernels {
    fn slot(&self, handle: Handle) -> Slot<Original> {
        Arc::clone(self.originals.lock().entry((driver::current_context(), handle)).or_default())
    }

    /// Has a graph's kernel compiled beside those that come before it.
    pub fn order_for_graph(&self, process: &Process, handle: Handle, shape: Shape) {
        let known = self.slot(handle).get().cloned();
        let Ok(original) = known.unwrap_or_else(|| Original::new(process, handle)) else { return };
        let form = (true, None, Some(original.usual_shape.get().copied().unwrap_or(block_shape(shape))));
        if !original.forms.lock().contains_key(&form) {
            original.ask(process, &original.variant(form), Urgency::Soon);
        }
    }

    pub fn end_context(&self, context: Handle) {
        self.originals.lock().retain(|(own, _), _| *own != context);
    }
}

impl Original {
    fn new(process: &Process, handle: Handle) -> Result<Arc<Self>, Refusal> {
        let (owner, source) =
            process.images.of_kernel(handle).ok_or(Obstacle::NoPtx.because("culprit found no code for it"))?;
        if process.libraries.of(owner).is_some() {
            return Err(Obstacle::NvidiasLibrary.because("it is NVIDIA's"));
        } else if self_checked::covers(&source) {
            return Err(Obstacle::SelfChecked.because("its compiler checks it"));
        }
        // SAFETY: the program is about to launch this handle, and the pointers are to locals.
        let (function, module) = unsafe {
            let function = answer(|out| cuda().cuKernelGetFunction(out, handle)).unwrap_or(handle);
            (function, answer(|out| cuda().cuFuncGetModule(out, function)))
        };
        let max_threads = attribute(function, function_attribute::MAX_THREADS_PER_BLOCK).map(|most| most as u32);
        let (Ok(module), Some(max_threads)) = (module, max_threads) else {
            return Err(Obstacle::Other.because("the driver does not describe it"));
        };
        let (name, (usual_shape, forms, retired)) = (process.kernels.name(handle), Default::default());
        Ok(Arc::new(Self { name, handle, function, module, owner, source, max_threads, usual_shape, forms, retired }))
    }

    fn variant(&self, (for_graph, registers, shape): Form) -> Variant {
        Variant {
            kernel: self.name.clone(),
            compiled_for: attribute(self.function, VIRTUAL_ARCHITECTURE).filter(|sm| *sm > 0).map(|sm| sm as u32),
            for_graph,
            original_registers: attribute(self.function, function_attribute::REGISTERS).unwrap_or_default() as u32,
            registers,
            shape,
            ..Variant::default()
        }
    }

    /// Gives whether the tuned form has taken the place of one that is about to be launched.
    fn tune(
        &self,
        checker: &Checker,
        process: &Process,
        state: &CheckState,
        loaded: &Arc<Loaded>,
        shape: Shape,
    ) -> bool {
        let Some((variant, kernel)) = self.tuned(process, loaded, shape.threads()) else { return false };
        let key = (variant.for_graph, variant.registers, variant.shape);
        let Ok(tuned) = driver::relaxed(|| self.install(checker, process, state, variant, kernel)) else {
            return false;
        };
        log::debug!("{} has been tuned", self.name);
        self.forms.lock().insert(key, Arc::new(OnceLock::from(Ok(Arc::new(tuned)))));
        self.retired.lock().push(loaded.clone());
        true
    }

    fn instrumented(
        &self,
        checker: &Checker,
        process: &Process,
        state: &CheckState,
        key: Form,
    ) -> Result<Arc<Loaded>, Refusal> {
        let slot = Arc::clone(self.forms.lock().entry(key).or_default());
        let make = || {
            let (variant, start) = (self.variant(key), Instant::now());
            let load = || {
                let loaded = self.load(checker, process, state, variant.clone())?;
                let frames =
                    if loaded.kernel.recurses { frames::of(process, &self.source, &variant) } else { Vec::new() };
                if frames.is_empty() {
                    return Ok(loaded);
                }
                loaded.unload(state.context.handle);
                self.load(checker, process, state, Variant { frames, ..variant })
            };
            driver::relaxed(load)
                .map(Arc::new)
                .inspect(|_| log::debug!("waited {:?} for {}", start.elapsed(), self.name))
        };
        slot.get_or_init(make).clone()
    }
}

impl Checker {
    /// The instrumented kernel to launch in a kernel's place. There is none if the launch is bound to fail, or if the
    /// kernel must go unchecked, which has then been recorded.
    pub(super) fn instrumented(
        &self,
        process: &Process,
        handle: Handle,
        shape: Shape,
        for_graph: bool,
    ) -> Option<(Arc<CheckState>, Arc<Loaded>, SharedPlan)> {
        let slot = self.kernels.slot(handle);
        let is_first = slot.get().is_none();
        let original = match slot.get_or_init(|| driver::relaxed(|| Original::new(process, handle))) {
            Ok(original) => original,
            Err(refusal) if refusal.obstacle == Obstacle::SelfChecked => {
                process.mailbox().count_launches(0, u64::from(!for_graph));
                return None;
            }
            Err(refusal) => {
                // Most of a framework's launches come this way.
                if is_first {
                    self.record_unchecked(process, &process.kernels.name(handle), refusal);
                }
                return None;
            }
        };
        let no_room =
            |code: Code| Obstacle::Other.because(format!("culprit could not set itself up on the GPU ({code})"));
        let chosen = self.state(process).map_err(no_room).and_then(|state| {
            let usual = Some(*original.usual_shape.get_or_init(|| block_shape(shape)));
            let load = |cap| match original.instrumented(self, process, &state, (for_graph, cap, usual))? {
                loaded if loaded.kernel.shape.is_none_or(|own| own == block_shape(shape)) => Ok(loaded),
                _ => original.instrumented(self, process, &state, (for_graph, cap, None)),
            };
            let mut chosen = original.choose(load, &state, shape)?;
            if chosen.as_ref().is_some_and(|(loaded, _)| original.tune(self, process, &state, loaded, shape)) {
                chosen = original.choose(load, &state, shape)?;
            }
            let Some((loaded, plan)) = chosen else { return Ok(None) };
            if loaded.kernel.shared != Default::default() && plan.span == 0 && !loaded.kernel.can_spare_shared {
                self.leave_out_shared(process, &original.name);
            }
            Ok(Some((state, loaded, plan)))
        });
        chosen.inspect_err(|refusal| self.record_unchecked(process, &original.name, refusal)).ok()?
    }

    fn leave_out_shared(&self, process: &Process, kernel: &str) {
        let why = "its shared memory leaves no room for the shadow that --for needs";
        if self.kernels.recorded.lock().insert((kernel.to_owned(), why.into())) {
            let note = Note::Unchecked { kernel: kernel.to_owned(), refusal: Refusal::new(why, false) };
            process.recorder.note(None, Event::Checked(note));
        }
    }

    /// Records that a kernel runs unchecked.
    pub(super) fn record_unchecked(&self, process: &Process, kernel: &str, refusal: &Refusal) {
        let mailbox = process.mailbox();
        mailbox.note_gap(if refusal.uses_heap { Gap::HeapUntracked } else { Gap::UncheckedRan });
        if self.kernels.recorded.lock().insert((kernel.to_owned(), refusal.why.clone())) {
            // With the stack, which shows a library that is linked statically.
            let note = Note::Unchecked { kernel: kernel.to_owned(), refusal: refusal.clone() };
            process.recorder.record(None, Event::Checked(note));
        }
    }
}

impl CheckedCall<'_> {
    /// A module with function pointers is loaded with a table of them.
    pub(super) fn load(self) -> Code {
        let [_, image, ..] = self.words;
        if image == 0
            || self.invocation.call == Call::cuModuleLoadFatBinary
            || libraries::loader_of(self.process, image).is_some()
        {
            return self.forward();
        }
        // SAFETY: the driver is about to read the same image.
        let source = unsafe { self.process.images.read(image as _) };
        let source = Vec::from_iter(source.into_iter().filter(|image| image.ptx_bytes() > 0));
        if let [only] = &source[..]
            && (only.ptx_bytes() <= LARGEST_REPLACED || self_checked::covers(&source))
            && let Answer::Replacement { ptx: mut text, has_machine_code } =
                self.process.instrumenter.ask(&source, architecture(), RequestKind::Replacement)
        {
            let kept = Image::Copied(text.as_bytes().into());
            text.push('\0');
            // A library's own options speak of the fatbin, and one of them lets the driver keep the pointer.
            let count = if self.invocation.call == Call::cuLibraryLoadData { 2 } else { 1 };
            let load = |text: &str| {
                // SAFETY: the text outlasts the call.
                let code = unsafe { self.forward_with(&[(1, text.as_ptr() as u64), (7, 0)][..count]) };
                if code.is_ok() { Ok(()) } else { Err((code, String::new())) }
            };
            // A program that has only PTX which is too new for the driver must fail as it would.
            let loaded = if has_machine_code { ptx::load_for_driver(&text, load) } else { load(&text) };
            if loaded.is_ok() {
                self.process.images.remember(self.invocation.output(), vec![kept]);
                if text.contains(culprit_check_abi::MAILBOX_VARIABLE) {
                    // Otherwise the adapter finds a failure later, in the framework's own record.
                    let _ = driver::relaxed(|| self_checked::connect(self.process, self.invocation.output()));
                }
                return Code::SUCCESS;
            }
        }
        self.forward()
    }

    pub(super) fn unload(self) -> Code {
        let is_over = |_: &_, slot: &mut Slot<Original>| match slot.get() {
            Some(Ok(original)) => original.owner == self.invocation.get(Argument::Module),
            // Its handle may be about to mean another kernel.
            _ => true,
        };
        let over: Vec<_> = self.checker.kernels.originals.lock().extract_if(is_over).collect();
        let code = self.forward();
        for ((context, _), original) in over.iter().filter_map(|(key, slot)| Some((key, slot.get()?.as_ref().ok()?))) {
            let mut forms: Vec<_> =
                original.forms.lock().values().filter_map(|slot| slot.get()?.clone().ok()).collect();
            forms.append(&mut original.retired.lock());
            // A graph's instrumented kernel may be in use still, if the unloading failed.
            forms.iter().filter(|_| code.is_ok()).for_each(|loaded| loaded.unload(*context));
        }
        // Nothing says which variables were this module's. The rest keep their bounds where instrumented kernels name
        // them.
        let mailbox = self.process.mailbox();
        self.checker.regions.lock().remove_where(|region| region.memory == Memory::Variable, mailbox);
        code
    }
}
