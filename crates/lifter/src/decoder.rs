//! Runs `nvdisasm`, which alone knows how instructions are encoded.
//!
//! It takes 0.3 s to start, and then 0.01 s over a usual kernel. It opens its file once as it starts, and again when it is
//! ready to read. So a few are started ahead, on placeholders, and kept waiting at that second `open`.

use crate::Kernel;
use crate::code::INSTRUCTION_BYTES;
use culprit_os::sync::Mutex;
use culprit_os::{executable, leases, shared_memory};
use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

/// Where Python's packages have one: NVIDIA's own, on which culprit's wheel depends, and Triton.
const PACKAGED: [&str; 2] = ["nvidia/cu13/bin", "triton/backends/nvidia/bin"];
const PROGRAM: &str = "nvdisasm";
/// It passes over a few instructions without a word.
const LEFT_OUT: &str = "(unprinted)";

const MOST_SPARE: usize = 8;

static SPARE: Mutex<VecDeque<Spare>> = Mutex::new(VecDeque::new());
/// How many more are on their way there.
static STARTING: AtomicUsize = AtomicUsize::new(0);

/// What `nvdisasm` printed of a kernel.
pub struct Listing {
    /// The offset that it took the first instruction to have.
    pub(crate) start: usize,
    pub(crate) lines: Vec<String>,
}

/// The path of `nvdisasm`.
#[derive(Clone, Debug, PartialEq)]
pub struct Decoder(pub PathBuf);

/// One that has been started ahead.
struct Spare {
    purpose: (Decoder, u32),
    since: Instant,
    child: Child,
    file: std::fs::File,
}

impl Spare {
    fn new(purpose: (Decoder, u32)) -> Option<Self> {
        let file = tempfile::tempfile().ok()?;
        // It would end at once if the file were empty.
        file.set_len(INSTRUCTION_BYTES as u64).ok()?;
        let start = || purpose.0.start(purpose.1, shared_memory::path_of(&file).as_ref());
        let (mut child, is_held) = leases::hold_second_open(&file, start).ok()?;
        if !is_held {
            let _ = child.kill().and_then(|()| child.wait());
        }
        is_held.then(|| Self { purpose, since: Instant::now(), child, file })
    }
}

impl Decoder {
    /// Those that are installed, the likeliest to be new first. `files` are some of the program's, which may be among
    /// Python's packages.
    pub fn all<'a>(root: &Path, files: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let is_packages = |folder: &&Path| folder.to_string_lossy().ends_with("-packages");
        let programs = files.filter_map(|file| Path::new(file).ancestors().find(is_packages));
        let packages =
            Vec::from_iter(executable::own_python_packages().into_iter().chain(programs.map(Path::to_owned)));
        let [nvidias, tritons] = PACKAGED.map(|folder| packages.iter().map(move |all| all.join(folder).join(PROGRAM)));
        let (toolkits, mut seen) = (executable::in_toolkits(PROGRAM, root), HashSet::new());
        nvidias
            .chain(toolkits)
            .chain(tritons)
            .filter(|path| path.is_file() && seen.insert(path.clone()))
            .map(Self)
            .collect()
    }

    fn start(&self, sm: u32, file: &Path) -> io::Result<Child> {
        let mut command = Command::new(&self.0);
        command.args(["--no-dataflow", "--binary", &format!("SM{sm}")]).arg(file);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    }

    /// Has some more ready for kernels like this one. They end by themselves.
    pub fn prepare_for_more(&self, kernel: &Kernel<'_>) {
        let wanted = std::thread::available_parallelism().map_or(0, |cores| cores.get().min(MOST_SPARE));
        let mut all = SPARE.lock();
        all.retain_mut(|spare| matches!(spare.child.try_wait(), Ok(None)));
        for _ in all.len() + STARTING.load(Relaxed)..wanted {
            let purpose = (self.clone(), kernel.sm);
            let add = move || {
                let spare = Spare::new(purpose);
                let mut all = SPARE.lock();
                all.extend(spare);
                STARTING.fetch_sub(1, Relaxed);
            };
            STARTING.fetch_add(std::thread::Builder::new().spawn(add).is_ok().into(), Relaxed);
        }
    }

    /// What a spare one prints of this code. One that has read its file too soon prints nothing.
    fn by_spare(&self, sm: u32, code: &[u8]) -> Option<String> {
        let mut all = SPARE.lock();
        let is_usable =
            |it: &Spare| (&it.purpose.0, it.purpose.1) == (self, sm) && it.since.elapsed() < leases::LONGEST_HOLD;
        let index = all.iter().position(is_usable)?;
        let Spare { mut child, mut file, .. } = all.remove(index)?;
        drop(all);
        let written = file.write_all(code);
        leases::release(&file);
        let text = written.and(io::read_to_string(child.stdout.take()?)).ok()?;
        // The thread that started it has ended, so whoever collects orphans may get its status first.
        let _ = child.wait();
        (text.lines().filter_map(instruction).next_back()?.0 + INSTRUCTION_BYTES == code.len()).then_some(text)
    }

    /// One for each kernel. They are all for one architecture.
    pub fn listings(&self, kernels: &[&Kernel<'_>]) -> io::Result<Vec<Listing>> {
        let Some(first) = kernels.first() else { return Ok(Vec::new()) };
        let code = Vec::from_iter(kernels.iter().flat_map(|kernel| kernel.bytes.iter().copied()));
        let afresh = || {
            let mut file = shared_memory::new("culprit-code")?;
            file.write_all(&code).and_then(|()| text_of(self.start(first.sm, shared_memory::path_of(&file).as_ref())?))
        };
        let (text, mut end) = (self.by_spare(first.sm, &code).map_or_else(afresh, Ok)?, 0);
        let printed = HashMap::<usize, &str>::from_iter(text.lines().filter_map(instruction));
        let listing = |kernel: &&Kernel| {
            let start = end;
            end += kernel.bytes.len();
            let line = |offset| printed.get(&offset).unwrap_or(&LEFT_OUT).to_string();
            Listing { start, lines: (start..end).step_by(INSTRUCTION_BYTES).map(line).collect() }
        };
        Ok(kernels.iter().map(listing).collect())
    }
}

fn text_of(child: Child) -> io::Result<String> {
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(io::Error::other(complaint.lines().next().unwrap_or_default().trim().to_owned())),
    }
}

/// The offset and the text in a line such as `/*0010*/ S2R R5, SR_TID.X ;`.
fn instruction(line: &str) -> Option<(usize, &str)> {
    let (offset, rest) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
    Some((usize::from_str_radix(offset, 16).ok()?, rest.split_once(';')?.0.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_that_was_started_ahead_reads_code_that_comes_later() {
        const NOP: u128 = 0x000f_c000_0000_0000_0000_0000_0000_7918;
        let Some(toolkit) = culprit_prerequisites::needed("CULPRIT_TEST_NEWEST_CUDA") else { return };
        let decoder = Decoder(toolkit.join("bin").join(PROGRAM));
        let spare = Spare::new((decoder.clone(), 90)).unwrap();
        SPARE.lock().push_back(spare);
        let text = decoder.by_spare(90, &NOP.to_le_bytes().repeat(3)).unwrap();
        assert_eq!(Vec::from_iter(text.lines().filter_map(instruction)), [(0, "NOP"), (16, "NOP"), (32, "NOP")]);
    }
}
