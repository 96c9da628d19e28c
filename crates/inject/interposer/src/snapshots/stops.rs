//! Stops before and after the launches that `--save-at` may mean, until the supervisor has what it wants.

use crate::driver::{self, cuda};
use crate::fault;
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::hooks::launches;
use culprit_cuda_abi::types::Handle;
use culprit_cuda_abi::{Code, Role, answer};
use culprit_journal::event::Event;
use culprit_os::sync::Mutex;
use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::atomic::Ordering;

#[derive(Default)]
pub struct Stops {
    wanted: Vec<(String, u64)>,
    /// By the kernel's name.
    launches: Mutex<HashMap<String, u64>>,
    /// How many pauses have been recorded.
    pauses: Mutex<u32>,
}

impl Stops {
    pub fn parse(list: &str) -> Self {
        let stop = |text: &str| text.rsplit_once(':').and_then(|(word, n)| Some((word.to_owned(), n.parse().ok()?)));
        Self { wanted: list.split(',').filter_map(stop).collect(), ..Self::default() }
    }

    pub fn around(&self, process: &Process, invocation: &Invocation, call: impl FnOnce() -> Code) -> Code {
        let is_launch = matches!(invocation.call.role(), Role::Launch | Role::LaunchCooperative | Role::LaunchEx);
        let decoded = (is_launch && !self.wanted.is_empty()).then(|| launches::decode(invocation)).flatten();
        let Some((node, _)) = decoded.filter(|(_, stream)| !process.captures.includes(*stream)) else { return call() };
        let Some(number) = self.count(node.function) else { return call() };
        // The copies need a context, and this may be its first launch.
        process.contexts.enter();
        // SAFETY: the driver is about to read the same pointers.
        let launch = unsafe { launches::read(process, &node) };
        self.pause(process, Event::Paused { launch: launch.clone(), number, after: false });
        let code = call();
        self.pause(process, Event::Paused { launch, number, after: true });
        code
    }

    /// The launch's number, if it is one to stop at.
    fn count(&self, kernel: Handle) -> Option<u64> {
        // SAFETY: the program is about to launch this handle, the pointers are to locals, and a name ends in a null.
        let name = driver::relaxed(|| unsafe {
            let name = answer(|name| cuda().cuFuncGetName(name, kernel))
                .or_else(|_| answer(|name| cuda().cuKernelGetName(name, kernel)));
            name.ok().filter(|name| !name.is_null()).map(|name| CStr::from_ptr(name).to_string_lossy())
        })?;
        let mut numbers = self.wanted.iter().filter(|(word, _)| name.contains(word)).map(|(_, n)| *n).peekable();
        numbers.peek()?;
        let mut launches = self.launches.lock();
        let count = *launches.entry(name.to_string()).and_modify(|count| *count += 1).or_insert(1);
        numbers.find(|number| *number == count)
    }

    fn pause(&self, process: &Process, event: Event) {
        let header = process.recorder.journal.header();
        let mut pauses = self.pauses.lock();
        *pauses += 1;
        let turn = *pauses;
        process.recorder.note(None, event);
        drop(pauses);
        let is_over = || header.resumed.load(Ordering::Acquire) >= turn || header.has_fault();
        fault::wait_until(process, is_over);
    }
}
