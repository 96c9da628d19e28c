//! Appends to the journal from any thread.

use super::stacks::python::{self, PythonStack};
use super::stacks::{Stack, Unwinder};
use crate::process::Process;
use culprit_cuda_abi::Call;
use culprit_journal::annotation::Annotation;
use culprit_journal::event::{Event, Position, Record, StackId};
use culprit_journal::torch::Scope;
use culprit_journal::{Journal, STACK_SLOTS, Writer};
use culprit_os::channel::Channel;
use culprit_os::descriptors::Kept;
use culprit_os::sync::Mutex;
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const PAUSE: Duration = Duration::from_micros(200);
/// How many pauses the program spends on a supervisor that has stopped reading: about five seconds. Counted, not
/// timed, so that suspending the whole job does not use them up.
const PATIENCE: u32 = 20_000;

thread_local! {
    static LAST_LAUNCH: Cell<Position> = const { Cell::new(0) };
}

pub struct Recorder {
    pub journal: Journal,
    pub supervisor: Kept<Channel>,
    pub unwinder: Unwinder,
    /// The supervisor has been waited for in vain, and nothing has been read since.
    stalled: AtomicBool,
    output: Mutex<Output>,
}

#[derive(Default)]
struct Output {
    writer: Writer,
    stacks_sent: Vec<StackId>,
    objects_sent: u64,
    python_frames_sent: HashSet<u64>,
    python_excused: bool,
    /// The last, with its thread.
    scope_sent: Option<(u32, Scope)>,
}

impl Recorder {
    pub fn new(journal: Journal, supervisor: Kept<Channel>) -> Self {
        let output = Mutex::new(Output { stacks_sent: vec![StackId(0); STACK_SLOTS], ..Output::default() });
        Self { journal, supervisor, unwinder: Unwinder::default(), stalled: false.into(), output }
    }

    pub fn position(&self) -> Position {
        self.journal.written()
    }

    /// The position of the calling thread's last launch.
    pub fn last_launch(&self) -> Position {
        LAST_LAUNCH.get()
    }

    /// Records `event` with the calling thread's stack.
    pub fn record(&self, call: Option<Call>, event: Event) {
        let python = PythonStack::current();
        let scope = crate::torch::scope::current(python);
        self.unwinder.capture(|stack| {
            crate::torch::quiet::note_stack(stack.frames());
            self.append_in(call, Some(stack), python, scope, event);
        });
    }

    /// Records an event whose stack nobody will ask for.
    pub fn note(&self, call: Option<Call>, event: Event) {
        self.append(call, None, event);
    }

    pub fn append(&self, call: Option<Call>, stack: Option<&Stack>, event: Event) {
        self.append_in(call, stack, stack.and_then(|_| PythonStack::current()), None, event);
    }

    fn append_in(
        &self,
        call: Option<Call>,
        stack: Option<&Stack>,
        python: Option<PythonStack>,
        scope: Option<Scope>,
        event: Event,
    ) {
        if let Some(process) = Process::existing() {
            process.checker.iter().for_each(|checker| checker.observe(process, &event));
            process.mirrors.observe(process, &event);
            process.claims.observe(process, &event);
            process.full_card.observe(&event);
        }
        let thread = culprit_os::threads::id();
        let announcement = |event| Record { call: None, thread, stack: StackId(0), event };
        let native = stack.map(|stack| stack.id).unwrap_or_default();
        let id = python.map_or(native, |python| python.id(native));
        let mut output = self.output.lock();
        if let Some(stack) = stack
            && output.stacks_sent[id.slot()] != id
        {
            if output.objects_sent < stack.generation {
                let (generation, objects) = self.unwinder.objects();
                if self.write(&mut output, &announcement(Event::Objects(objects))) {
                    output.objects_sent = generation;
                }
            }
            if self.write(&mut output, &announcement(Event::Stack(id, stack.frames().to_vec()))) {
                output.stacks_sent[id.slot()] = id;
            }
            if let Some(annotation) = Self::python_half(&mut output, python, id)
                && !self.write(&mut output, &announcement(Event::Annotation(annotation)))
            {
                output.python_frames_sent.clear();
            }
        }
        if let Some(scope) = scope.filter(|scope| output.scope_sent != Some((thread, *scope))) {
            let is_sent = self.write(&mut output, &announcement(Event::Annotation(Annotation::Scope(scope))));
            output.scope_sent = is_sent.then_some((thread, scope));
        }
        if matches!(event, Event::Launched { .. }) {
            LAST_LAUNCH.set(self.position());
        }
        self.write(&mut output, &Record { call, thread, stack: id, event });
    }

    /// What there is to say of a new stack's Python frames.
    fn python_half(output: &mut Output, python: Option<PythonStack>, id: StackId) -> Option<Annotation> {
        if let Some(python) = python {
            return Some(python.announce(id, &mut output.python_frames_sent));
        }
        let version = python::unreadable().filter(|_| !std::mem::replace(&mut output.python_excused, true))?;
        let why = format!("culprit reads the usual builds of CPython 3.8 to 3.15, and not this one of {version}");
        Some(Annotation::NotChecked { what: "Python lines".into(), why })
    }

    fn write(&self, output: &mut Output, record: &Record) -> bool {
        let mut write = || output.writer.write(&self.journal, record).is_ok();
        let written = write() || self.wait_for_supervisor(write);
        if !written {
            self.journal.header().lost.fetch_add(1, Ordering::Relaxed);
        }
        written
    }

    /// Waits until the supervisor has taken the process on. What it can see of the process is gone once the process is.
    pub fn await_supervisor(&self) {
        self.wait_for_supervisor(|| self.journal.header().heartbeat.load(Ordering::Acquire) != 0);
    }

    /// Waits until the supervisor has taken in everything recorded so far.
    pub fn flush(&self) {
        let end = self.position();
        self.wait_for_supervisor(|| self.journal.read() >= end);
    }

    #[cold]
    fn wait_for_supervisor(&self, mut done: impl FnMut() -> bool) -> bool {
        if self.stalled.load(Ordering::Relaxed) {
            // A ring that is nearly empty shows that the supervisor is reading again.
            if self.position().wrapping_sub(self.journal.read()) > 4096 {
                return false;
            }
            self.stalled.store(false, Ordering::Relaxed);
        }
        self.supervisor.ring();
        for _ in 0..PATIENCE {
            if self.supervisor.closes_within(PAUSE) {
                break;
            }
            if done() {
                return true;
            }
        }
        self.stalled.store(true, Ordering::Relaxed);
        false
    }
}
