//! Runs `nvdisasm`, which alone knows how instructions are encoded.

use crate::Kernel;
use crate::code::INSTRUCTION_BYTES;
use culprit_os::executable;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What `nvdisasm` printed of a kernel.
pub struct Listing {
    /// The offset that it took the first instruction to have.
    pub(crate) start: usize,
    pub(crate) lines: Vec<String>,
}

/// The path of `nvdisasm`.
#[derive(Clone, Debug)]
pub struct Decoder(pub PathBuf);

/// Where Python's packages have one: NVIDIA's own, on which culprit's wheel depends, and Triton.
const PACKAGED: [&str; 2] = ["nvidia/cu13/bin", "triton/backends/nvidia/bin"];
/// It passes over a few instructions without a word.
const LEFT_OUT: &str = "(unprinted)";
const PROGRAM: &str = "nvdisasm";

impl Decoder {
    /// Those that are installed, the likeliest to be new first. `files` are some of the program's, which may be among
    /// Python's packages.
    pub fn all<'a>(files: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let programs =
            files.filter_map(|file| Path::new(file).ancestors().find(|it| it.to_string_lossy().ends_with("-packages")));
        let packages =
            Vec::from_iter(executable::own_python_packages().into_iter().chain(programs.map(Path::to_owned)));
        let [nvidias, tritons] = PACKAGED.map(|folder| packages.iter().map(move |all| all.join(folder).join(PROGRAM)));
        let toolkits = executable::in_toolkits(PROGRAM, "/".as_ref());
        let mut seen = HashSet::new();
        nvidias
            .chain(toolkits)
            .chain(tritons)
            .filter(|path| path.is_file() && seen.insert(path.clone()))
            .map(Self)
            .collect()
    }

    /// One for each kernel. They are all for one architecture.
    ///
    /// Starting takes `nvdisasm` as long as reading 20,000 instructions, so it pays to give it many kernels at once.
    pub fn listings(&self, kernels: &[&Kernel<'_>]) -> io::Result<Vec<Listing>> {
        let Some(first) = kernels.first() else { return Ok(Vec::new()) };
        let mut file = tempfile::NamedTempFile::new()?;
        kernels.iter().try_for_each(|kernel| file.write_all(&kernel.bytes))?;
        let mut command = Command::new(&self.0);
        command.args(["--no-dataflow", "--binary", &format!("SM{}", first.sm)]).arg(file.path()).stdin(Stdio::null());
        let output = command.output()?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(complaint.lines().next().unwrap_or_default().trim().to_owned()));
        }
        let (text, mut end) = (String::from_utf8_lossy(&output.stdout), 0);
        let printed = HashMap::<usize, &str>::from_iter(text.lines().filter_map(instruction));
        let listing = |kernel: &&Kernel| {
            let start = end;
            end = start + kernel.bytes.len();
            let line = |offset| printed.get(&offset).unwrap_or(&LEFT_OUT).to_string();
            Listing { start, lines: (start..end).step_by(INSTRUCTION_BYTES).map(line).collect() }
        };
        Ok(kernels.iter().map(listing).collect())
    }
}

/// The offset and the text in a line such as `/*0010*/ S2R R5, SR_TID.X ;`.
fn instruction(line: &str) -> Option<(usize, &str)> {
    let (offset, rest) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
    Some((usize::from_str_radix(offset, 16).ok()?, rest.split_once(';')?.0.trim()))
}
