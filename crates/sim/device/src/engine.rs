//! What the host half asks of whatever runs the kernels.

use crate::state::Sim;
use crate::{Launch, Mapping, Program, Result, Span};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_images::fatbin::Entry;
use culprit_os::sync::Mutex;
use std::any::Any;
use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

static ENGINE: OnceLock<Box<dyn Engine>> = OnceLock::new();

/// Gives the simulator its engine. Until then it has no devices. Only the first call counts.
pub fn install(engine: impl Engine + 'static) {
    let _ = ENGINE.set(Box::new(engine));
}

pub(crate) fn engine() -> Result<&'static dyn Engine> {
    ENGINE.get().map(Box::as_ref).ok_or(Code::NO_DEVICE)
}

/// A value of the engine's own, which the host half only keeps.
pub type EngineData = Box<dyn Any + Send + Sync>;

/// Runs kernels.
pub trait Engine: Send + Sync {
    /// Runs a launch whose turn has come. No lock is held, and other launches may be running on other threads.
    fn run(&self, launch: &Arc<Launch>, memory: &DeviceMemory) -> Outcome;

    /// The engine's part of `cuInit`.
    fn start(&self) -> Result {
        Ok(())
    }

    /// Chooses among the entries of an image, and says what the chosen code holds.
    fn load(&self, entries: &[Entry]) -> std::result::Result<Program, Rejection> {
        Ok(Program::from_machine_code(entries)?)
    }

    /// Prepares a program for one context, given the place of each of its variables. The simulator's lock is held.
    fn instantiate(&self, _program: &Program, _variables: &[(Address, Span)]) -> Result<EngineData> {
        Ok(Box::new(()))
    }

    /// How long the end of a context waits for its work before cancelling it.
    fn grace(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether `cuCoredumpSetAttributeGlobal` is supported.
    fn supports_dumps(&self) -> bool {
        false
    }

    /// A call of the engine's own, for `cuGetProcAddress` to find.
    fn symbol(&self, _name: &str) -> Option<*const c_void> {
        None
    }
}

/// Why an image does not load.
pub struct Rejection {
    pub code: Code,
    /// For the compiler's error log.
    pub reason: Option<String>,
}

impl From<Code> for Rejection {
    fn from(code: Code) -> Self {
        Self { code, reason: None }
    }
}

/// The rest of a launch, which runs on a thread of its own.
pub type Task = Box<dyn FnOnce(&Control) + Send>;

/// How a launch went.
pub enum Outcome {
    Finished,
    /// Nothing more runs in the context. The next wait gives the code, and so does every call after that.
    Faulted(Code),
    /// The stream stays busy until the task returns.
    Running(Task),
    /// The stream moves on, but no kernel or memset starts in the context until the task returns.
    Lingering(Task),
}

/// The core dump attributes that the program has set.
#[derive(Clone)]
pub struct DumpSettings {
    pub enabled: bool,
    pub file: Option<PathBuf>,
    pub flags: u32,
}

pub static DUMP_SETTINGS: Mutex<DumpSettings> = Mutex::new(DumpSettings { enabled: false, file: None, flags: 0 });

/// A task's hold on the context of its launch.
pub struct Control(pub(crate) Handle);

impl Control {
    /// Drops the context's work, queued and future, so that waits succeed although it never ran.
    pub fn abandon(&self) {
        let mut sim = Sim::lock();
        if let Some(context) = sim.contexts.get_mut(&self.0) {
            context.abandoned = true;
        }
        sim.drop_work(self.0);
        sim.advance();
    }

    /// Returns once the program waits for the device, or after `timeout`. That is counted in pauses and not timed,
    /// so that it lasts longer on a busy machine, as the program's own steps do.
    pub fn until_awaited(&self, timeout: Duration) {
        const PAUSE: Duration = Duration::from_micros(200);
        for _ in (0..timeout.as_micros() / PAUSE.as_micros()).take_while(|_| !Sim::lock().is_awaited()) {
            std::thread::sleep(PAUSE);
        }
    }

    /// Stops the context, and makes every call from now on give `code`.
    pub fn fail(&self, code: Code) {
        let mut sim = Sim::lock();
        sim.fault(self.0, code);
        if let Some(context) = sim.contexts.get_mut(&self.0) {
            context.sticky = context.fault;
        }
        sim.advance();
    }
}

/// Memory as the kernels of one context see it.
#[derive(Clone, Copy)]
pub struct DeviceMemory(pub(crate) Handle);

impl DeviceMemory {
    /// All that is mapped around `address`, which as on a card is more than was allocated.
    pub fn mapping(&self, address: Address) -> Option<Mapping> {
        Sim::lock().mapping(self.0, address)
    }

    /// The bytes at `address`, if they lie within an allocation that a kernel may use.
    pub fn span(&self, address: Address, bytes: usize, write: bool) -> Option<Span> {
        Sim::lock().kernel_span(self.0, address, bytes, write)
    }

    /// Every allocation that a kernel can read, by address.
    pub fn allocations(&self) -> Vec<(Address, Span)> {
        let sim = Sim::lock();
        let all = sim.memory.regions.iter();
        all.filter_map(|(&start, region)| Some((start, sim.kernel_span(self.0, start, region.bytes, false)?))).collect()
    }
}
