//! Compiles PTX with the driver's own compiler, in worker processes.
//!
//! The library that the driver compiles with also has NVIDIA's documented `nvPTXCompiler` interface, which needs no GPU
//! and no context. So any number of kernels can be compiled at once and before the program asks for them, and a crash
//! of the compiler ends only a worker.

use super::cache;
use culprit_cuda_abi::{Code, ptx};
use culprit_os::library::Library;
use culprit_os::sync::Mutex;
use culprit_os::{files, names, process, shared_memory};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::ffi::{CString, c_char, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

/// Names a compiler that is to be used on the simulator too, for tests.
pub const TEST_VARIABLE: &str = "CULPRIT_TEST_COMPILER";
const LONGEST_COMPILE: Duration = Duration::from_secs(600);
const FIRST_WITH_SHORT_CUTS: [u32; 2] = [12, 9];
const EMPTY_KERNEL: &str = ".version 6.0\n.target sm_50\n.address_size 64\n.entry empty() { ret; }";
const MOST_THREADS: usize = 8;
/// A value of `nvPTXCompileResult`.
const UNSUPPORTED_VERSION: i32 = 7;

type Handle = *mut c_void;

static LIBRARY: LazyLock<Option<Library>> =
    LazyLock::new(|| Library::open(std::env::var_os(TEST_VARIABLE).unwrap_or(names::PTX_COMPILER.into())).ok());

/// Absent if there is no driver, or if it is too old to have the interface.
pub static VERSION: LazyLock<Option<[u32; 2]>> = LazyLock::new(|| {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the function has this signature, and the pointers are to locals.
    let code = unsafe {
        LIBRARY.as_ref()?.function::<unsafe extern "C" fn(*mut u32, *mut u32) -> i32>(c"nvPTXCompilerGetVersion")?(
            &mut major, &mut minor,
        )
    };
    (code == 0).then_some([major, minor])
});

pub fn spare_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// The program is waiting for it.
    Awaited,
    /// The program may never want it.
    Ahead,
    /// It is for later launches, or else for the next run, so its worker may outlast this one.
    Background,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    ptx: String,
    options: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    Crashed,
    /// The driver can say why, if it refuses the PTX too.
    Other,
}

/// A process that waits for its job. Its output is in memory, so it needs nobody to read what it writes.
struct Worker {
    process: Child,
    output: File,
}

impl Worker {
    fn start(priority: Priority) -> io::Result<Self> {
        let (output, mut command) = (shared_memory::new("culprit-cubin")?, Command::new(process::own_executable()));
        command.arg("compile-worker").stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(Stdio::null());
        if priority != Priority::Background {
            process::tie_to_this_thread(&mut command);
        }
        let process = command.spawn()?;
        if priority != Priority::Awaited {
            process::lower_priority(process.id());
        }
        Ok(Self { process, output })
    }

    /// Starting one takes a third of a small kernel's time, so from the first call on one is kept ready.
    fn spare() -> Option<Self> {
        static READY: LazyLock<Mutex<mpsc::Receiver<Worker>>> = LazyLock::new(|| {
            let (sender, receiver) = mpsc::sync_channel(0);
            // Its workers are tied to this thread, so it must not end before them.
            let supply = move || loop {
                match Worker::start(Priority::Awaited) {
                    Ok(worker) => _ = sender.send(worker),
                    Err(_) => std::thread::park(),
                }
            };
            let _ = std::thread::Builder::new().spawn(supply);
            Mutex::new(receiver)
        });
        let mut worker = READY.lock().try_recv().ok()?;
        matches!(worker.process.try_wait(), Ok(None)).then_some(worker)
    }
}

impl Job {
    /// Without `lines`, a kernel's machine code stays the same when only its place in the file changes.
    pub fn new(ptx: &str, architecture: u32, is_compact: bool, lines: bool) -> Self {
        let target = ptx.lines().find_map(|line| line.strip_prefix(".target sm_")).unwrap_or_default();
        let suffix = target.split(',').next().unwrap_or_default().trim_start_matches(char::is_numeric);
        let is_kept = |line: &&str| lines || !(line.starts_with("\t.loc ") || line.starts_with(".file "));
        let more = [(lines, "--generate-line-info"), (is_compact, "--Ofast-compile=mid")];
        let more = more.into_iter().filter(|(is_wanted, _)| *is_wanted).map(|(_, option)| option.into());
        let options = [format!("--gpu-name=sm_{architecture}{suffix}")].into_iter().chain(more).collect();
        Self { ptx: ptx.split_inclusive('\n').filter(is_kept).collect(), options }
    }

    pub fn key(&self) -> u128 {
        cache::hash(&(self, *VERSION))
    }

    pub fn cached(&self) -> Option<Vec<u8>> {
        cache::get::<ByteBuf>(self.key()).map(ByteBuf::into_vec)
    }

    /// The optimiser has faults of its own, and a slow instrumented kernel is better than none.
    pub fn compile(&self, priority: Priority) -> Result<Vec<u8>, Failure> {
        let attempt = |is_optimised| self.in_worker(priority, is_optimised).unwrap_or(Err(Failure::Other));
        self.cached().map_or_else(|| attempt(true).or_else(|_| attempt(false)), Ok)
    }

    fn in_worker(&self, priority: Priority, is_optimised: bool) -> io::Result<Result<Vec<u8>, Failure>> {
        let spare = (priority == Priority::Awaited).then(Worker::spare).flatten();
        let Worker { process: mut worker, output } = spare.map_or_else(|| Worker::start(priority), Ok)?;
        let job = postcard::to_stdvec(&(self, is_optimised)).map_err(io::Error::other)?;
        // Its status says why it did not take the job.
        let _ = worker.stdin.take().map(|mut input| input.write_all(&job));
        Ok(match worker.wait()? {
            status if status.success() => Ok(files::read_all(&output)?),
            status if process::signal_of(&status).is_some() => Err(Failure::Crashed),
            _ => Err(Failure::Other),
        })
    }

    fn here(&self, is_optimised: bool) -> Option<ByteBuf> {
        let mut options = self.options.clone();
        if is_optimised && *VERSION >= Some(FIRST_WITH_SHORT_CUTS) {
            // The functions are shared out among threads, which changes nothing in them.
            options.push(format!("--split-compile={}", (spare_cores() + 1).min(MOST_THREADS)));
        } else {
            options.pop_if(|last| last.starts_with("--Ofast"));
        }
        options.extend((!is_optimised).then(|| "--opt-level=0".into()));
        let options: Vec<CString> = options.into_iter().flat_map(CString::new).collect();
        let attempt = |ptx: &str| call_compiler(ptx, &options).unwrap_or(Err((Code::NOT_SUPPORTED, String::new())));
        ptx::load_for_driver(&self.ptx, attempt).ok().map(ByteBuf::from)
    }
}

/// An error has the compiler's log. The process is about to end, so nothing is freed.
fn call_compiler(ptx: &str, options: &[CString]) -> Option<Result<Vec<u8>, (Code, String)>> {
    type Create = unsafe extern "C" fn(*mut Handle, usize, *const c_char) -> i32;
    type Compile = unsafe extern "C" fn(Handle, i32, *const *const c_char) -> i32;
    type Get<T> = unsafe extern "C" fn(Handle, *mut T) -> i32;
    let (library, ptx) = ((*LIBRARY)?, CString::new(ptx).ok()?);
    let (mut handle, options) = (std::ptr::null_mut(), Vec::from_iter(options.iter().map(|it| it.as_ptr())));
    // SAFETY: the functions have these signatures, and each output has the room that the compiler asks for.
    unsafe {
        let create = library.function::<Create>(c"nvPTXCompilerCreate")?;
        (create(&mut handle, ptx.count_bytes(), ptx.as_ptr()) == 0).then_some(())?;
        let code =
            library.function::<Compile>(c"nvPTXCompilerCompile")?(handle, options.len() as i32, options.as_ptr());
        let get = |size, contents| {
            let mut count = 0;
            (library.function::<Get<usize>>(size)?(handle, &mut count) == 0).then_some(())?;
            let mut bytes = vec![0; count + 1];
            (library.function::<Get<u8>>(contents)?(handle, bytes.as_mut_ptr()) == 0).then(|| bytes[..count].to_vec())
        };
        if code == 0 {
            return get(c"nvPTXCompilerGetCompiledProgramSize", c"nvPTXCompilerGetCompiledProgram").map(Ok);
        }
        let log = get(c"nvPTXCompilerGetErrorLogSize", c"nvPTXCompilerGetErrorLog")?;
        let code = if code == UNSUPPORTED_VERSION { Code::UNSUPPORTED_PTX_VERSION } else { Code::INVALID_PTX };
        Some(Err((code, String::from_utf8_lossy(&log).into_owned())))
    }
}

/// The worker. It reads a job from stdin, and writes the machine code to stdout and to the cache.
pub fn main() -> ExitCode {
    let work = || {
        // The compiler sets itself up on its first call.
        call_compiler(EMPTY_KERNEL, &[]);
        let mut bytes = Vec::new();
        io::copy(&mut io::stdin(), &mut bytes).ok()?;
        let _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(LONGEST_COMPILE);
            process::exit_now(1)
        });
        let (job, is_optimised) = postcard::from_bytes::<(Job, bool)>(&bytes).ok()?;
        let machine_code = cache::made_once(job.key(), || job.here(is_optimised))?;
        io::stdout().write_all(&machine_code).and_then(|()| io::stdout().flush()).ok()
    };
    // The compiler's exit handlers would only free its memory.
    process::exit_now(work().is_none().into())
}
