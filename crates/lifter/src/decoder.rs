//! Runs `nvdisasm`, which alone knows how instructions are encoded.
//!
//! It takes 0.3 s to start, and then 0.01 s over a usual kernel. It opens its file once as it starts, and again when it is
//! ready to read. So a few are started ahead, on empty files, and kept waiting at that second `open`.

use crate::Kernel;
use crate::code::INSTRUCTION_BYTES;
use culprit_os::sync::Mutex;
use culprit_os::{executable, leases, shared_memory};
use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Where Python's packages have one: NVIDIA's own, on which culprit's wheel depends, and Triton.
const PACKAGED: [&str; 2] = ["nvidia/cu13/bin", "triton/backends/nvidia/bin"];
const PROGRAM: &str = "nvdisasm";
/// It passes over a few instructions without a word.
const LEFT_OUT: &str = "(unprinted)";
/// By then it has opened its file for the first time, and is far from the second.
const UNDER_WAY: Duration = Duration::from_millis(40);
const MOST_SPARE: usize = 3;

static SPARE: Mutex<VecDeque<Spare>> = Mutex::new(VecDeque::new());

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

    /// Has some more ready for kernels like this one, where there are cores to spare. They end by themselves.
    pub fn prepare_for_more(&self, kernel: &Kernel<'_>) {
        let wanted = std::thread::available_parallelism().map_or(0, |cores| (cores.get() / 2).min(MOST_SPARE));
        let (decoder, sm) = (self.clone(), kernel.sm);
        let add = move || {
            let mut all = SPARE.lock();
            all.retain_mut(|spare| matches!(spare.child.try_wait(), Ok(None)));
            let start = |_| {
                let file = tempfile::tempfile().ok()?;
                Some((decoder.start(sm, shared_memory::path_of(&file).as_ref()).ok()?, file))
            };
            let started = Vec::from_iter((all.len()..wanted).filter_map(start));
            std::thread::sleep(UNDER_WAY);
            for (mut child, file) in started {
                match leases::hold(&file) {
                    true => all.push_back(Spare { purpose: (decoder.clone(), sm), since: Instant::now(), child, file }),
                    false => _ = child.kill().and_then(|()| child.wait()),
                }
            }
        };
        let _ = std::thread::Builder::new().spawn(add);
    }

    /// What a spare one prints of this code. One that has read its file too soon prints nothing.
    fn by_spare(&self, sm: u32, code: &[u8]) -> Option<String> {
        let mut all = SPARE.lock();
        let is_usable =
            |it: &Spare| (&it.purpose.0, it.purpose.1) == (self, sm) && it.since.elapsed() < leases::LONGEST_HOLD;
        let index = all.iter().position(is_usable)?;
        let Spare { child, mut file, .. } = all.remove(index)?;
        drop(all);
        let written = file.write_all(code);
        leases::release(&file);
        let text = written.and(text_of(child)).ok()?;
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
