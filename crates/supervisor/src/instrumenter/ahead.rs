//! Compiles a module's kernels on the spare cores, before the program launches them.
//!
//! The CUDA runtime loads a module only for its first launch. So those in the program's own file are taken from there,
//! while the driver is still starting.

use super::compiler::spare_cores;
use super::forms::Module;
use super::{cache, source};
use crate::config::Config;
use culprit_images::fatbin;
use culprit_journal::instrumenter::{InstrumentRequest, RequestKind};
use culprit_os::sync::Mutex;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// More is a library, of whose kernels a program uses few.
const MOST_BYTES: usize = 16 << 20;
const KERNELS_FOR_A_CORE: usize = 16;

enum Task {
    Read(Arc<Module>),
    Compile(Arc<Module>, String),
}

/// For all processes of the run, which often have the same modules.
static QUEUE: Mutex<Queue> = Mutex::new(Queue { tasks: VecDeque::new(), seen: BTreeSet::new(), threads: 0 });

struct Queue {
    tasks: VecDeque<Task>,
    seen: BTreeSet<(u128, u32)>,
    threads: usize,
}

/// The GPU's architecture is known only once the driver has started, which takes as long as a small kernel's compilation.
/// Until then it is taken to be that of the last run, or else the newest that the program was built for.
pub fn compile_executable(config: &'static Config, pid: u32, known: Option<u32>) -> Option<()> {
    let file = culprit_os::files::map(&culprit_os::process::executable_of(pid)?)?;
    let mut images = fatbin::images_in_host_file(&file).ok()?;
    images.retain(|image| source::newest_with_ptx(image).is_some());
    (1..=MOST_BYTES).contains(&images.iter().map(|image| image.len()).sum()).then_some(())?;
    let key = cache::hash(&("architecture", culprit_os::machine::host_name()));
    let last = cache::get(key);
    if let Some(known) = known {
        QUEUE
            .lock()
            .tasks
            .retain(|(Task::Read(module) | Task::Compile(module, _))| module.request.architecture == known);
        (last != Some(known)).then(|| cache::put(key, &known));
    }
    let architecture = known.or(last).or_else(|| images.iter().filter_map(|it| source::newest_with_ptx(it)).max())?;
    for image in images {
        let (images, kind) = (vec![image.to_vec().into()], RequestKind::Replacement);
        compile_module(config, InstrumentRequest { images, architecture, kind, callers: Vec::new() });
    }
    Some(())
}

pub fn compile_module(config: &'static Config, request: InstrumentRequest) {
    let module = Module::new(config, request, None);
    if QUEUE.lock().seen.insert((module.hash, module.request.architecture)) {
        push([Task::Read(Arc::new(module))], config);
    }
}

fn push(tasks: impl IntoIterator<Item = Task>, config: &'static Config) {
    let mut queue = QUEUE.lock();
    queue.tasks.extend(tasks);
    let wanted = spare_cores().saturating_sub(queue.threads).min(queue.tasks.len());
    queue.threads += (0..wanted).flat_map(|_| std::thread::Builder::new().spawn(move || work(config))).count();
}

fn work(config: &'static Config) {
    loop {
        let mut queue = QUEUE.lock();
        let Some(task) = queue.tasks.pop_front() else { return queue.threads -= 1 };
        drop(queue);
        // A kernel that trips this up does so again at its launch, where that is reported.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match task {
            Task::Compile(module, kernel) => module.compile_ahead(&kernel),
            Task::Read(module) => {
                let list = || {
                    let Ok(program) = module.program("") else { return Vec::new() };
                    let own = program
                        .kernels()
                        .filter(|it| !it.starts_with("__culprit"))
                        .take(KERNELS_FOR_A_CORE * spare_cores());
                    own.map(|kernel| (kernel.to_owned(), program.length_of(kernel))).collect()
                };
                let mut kernels: Vec<(String, usize)> =
                    cache::remembering(cache::hash(&("kernels", module.hash, spare_cores())), list);
                // When nearly all can start at once, the longest decides how long they take.
                if kernels.len() <= 2 * spare_cores() {
                    kernels.sort_by_key(|(_, length)| std::cmp::Reverse(*length));
                }
                push(kernels.into_iter().map(|(kernel, _)| Task::Compile(module.clone(), kernel)), config);
            }
        }));
    }
}
