//! Where the toolkit or the program does not fit the driver or a GPU.

use super::driver::Gpu;
use super::program::{Code, Part, Program};
use super::toolkit::Toolkit;
use super::version::Version;
use super::{Checkup, problem};
use culprit_os::names;
use culprit_report::Finding;

/// CUDA 13 dropped the architectures before this one.
const OLDEST_CURRENT: u32 = 75;

/// Why a fatbin does not load.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    NoCode,
    /// With the oldest driver that would do.
    NewPtx(Version),
    JitDisabled,
}

impl Checkup {
    pub(super) fn mismatches(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (index, gpu) in self.devices.iter().enumerate().filter(|(_, gpu)| gpu.prohibited) {
            let finding = problem(format!("GPU {index} ({}) is set to allow no compute work", gpu.name));
            findings.push(finding.help("allow it with `sudo nvidia-smi -c DEFAULT`"));
        }
        if self.uses_mps() {
            let finding = problem("the GPU is shared through MPS, so a fault in one process stops the others too")
                .note("a process that reports a fault may not be the one that made it");
            let help = "debug on a GPU that MPS does not share, or stop it with `echo quit | nvidia-cuda-mps-control`";
            findings.push(finding.warning().help(help));
        }
        findings.extend(self.toolkit.iter().flat_map(|toolkit| self.toolkit_mismatches(toolkit)));
        findings.extend(self.program.iter().flat_map(|program| self.program_mismatches(program)));
        findings
    }

    /// A daemon may serve other GPUs, and a folder may have no daemon, so the driver has the last word if it can tell.
    pub(super) fn uses_mps(&self) -> bool {
        let (has_daemon, names_folder) = (self.machine.has_mps_daemon, self.machine.names_mps_folder);
        let is_shared = |gpu: &Gpu| gpu.mps.map_or(has_daemon, |is| is && (has_daemon || names_folder));
        !self.driver.simulated && self.devices.iter().any(is_shared)
    }

    /// One of each architecture.
    fn sorts_of_gpu(&self) -> impl Iterator<Item = &Gpu> {
        let is_first =
            |(index, gpu): &(usize, &Gpu)| self.devices[..*index].iter().all(|it| it.architecture != gpu.architecture);
        self.devices.iter().enumerate().filter(is_first).map(|(_, gpu)| gpu)
    }

    /// Absent where versions do not matter: the simulator takes any.
    fn driver_version(&self) -> Option<Version> {
        self.driver.cuda.filter(|_| self.has_real_gpu())
    }

    fn too_old(&self, driver: Version, subject: &str, built: Version) -> Finding {
        problem(format!("the driver supports CUDA {driver}, which is too old for {subject} CUDA {}", built.major))
            .help(self.advice("driver-too-old", &[("driver_version", &driver.to_string())]).fix)
    }

    fn newer_ptx(&self, driver: Version, sm: u32) -> String {
        self.advice("ptx-too-new", &[("driver_version", &driver.to_string()), ("sm", &sm.to_string())]).fix
    }

    fn toolkit_mismatches(&self, toolkit: &Toolkit) -> Vec<Finding> {
        let (Some(driver), version) = (self.driver_version(), toolkit.version) else { return Vec::new() };
        let mut findings = Vec::new();
        if version.major > driver.major {
            let finding = self.too_old(driver, "programs built with this nvcc, which is", version);
            // A program that is already built does not need the toolkit.
            findings.push(if self.program.is_some() { finding.warning() } else { finding });
        } else if version > driver && self.program.is_none() {
            let message = format!(
                "nvcc {version} makes PTX that this driver, for CUDA {driver}, cannot compile; its machine code runs"
            );
            findings.push(problem(message).warning().help(self.newer_ptx(driver, self.devices[0].architecture)));
        }
        let Some((&oldest, &newest)) = toolkit.architectures.first().zip(toolkit.architectures.last()) else {
            return findings;
        };
        for Gpu { name, architecture: sm, .. } in self.sorts_of_gpu() {
            if *sm < oldest {
                let message = format!(
                    "nvcc {version} cannot build for the {name}: it is sm_{sm}, and nvcc starts at sm_{oldest}"
                );
                let help = "build with an older toolkit: CUDA 12 goes back to sm_50, and 11 to sm_35";
                findings.push(problem(message).warning().help(help));
            } else if sm / 10 > newest / 10 {
                let message = format!(
                    "nvcc {version} makes no machine code for the {name}: it is sm_{sm}, and nvcc ends at sm_{newest}"
                );
                let help = "install a newer toolkit, or keep PTX in the build for the driver to compile";
                findings.push(problem(message).warning().help(help));
            }
        }
        findings
    }

    fn program_mismatches(&self, program: &Program) -> Vec<Finding> {
        let mut findings = Vec::new();
        // A missing driver has its own finding, and the simulator brings a runtime.
        let is_provided =
            |name: &str| names::is_driver(name) || (self.driver.simulated && name.starts_with(names::CUDART[0]));
        for name in program.missing_libraries.iter().filter(|name| !is_provided(name)) {
            let finding =
                problem(format!("the loader cannot find {name}")).help(self.advice("missing-library", &[]).fix);
            // A library may count on what its host program has loaded.
            findings.push(if culprit_os::names::is_library(&program.path) { finding.warning() } else { finding });
        }
        let is_stub = |path: &&std::path::PathBuf| path.iter().any(|part| part == "stubs");
        if let Some(stub) = program.driver.as_ref().filter(is_stub).filter(|_| !self.driver.is_in("stubs")) {
            findings.push(self.known_problem("stub-library").note(format!("the program loads {}", stub.display())));
        }
        let has_gpu = self.has_real_gpu();
        for part in &program.parts {
            let too_new = part.cuda.zip(self.driver_version()).filter(|(built, driver)| built.major > driver.major);
            if let Some((built, driver)) = too_new {
                findings.push(self.too_old(driver, &format!("{}, which was built for", part.name), built));
            } else if part.is_cpu_only && has_gpu {
                let message = format!("{} is a build with no CUDA support", part.name);
                findings.push(problem(message).warning().help("install its CUDA build in place of this one"));
            } else if part.name.starts_with("taichi") && has_gpu && !self.driver.has_plain_name {
                let message = "Taichi opens libcuda.so, and only libcuda.so.1 is there, so it falls back to the CPU";
                findings.push(problem(message).warning().help(self.advice("unversioned-libcuda", &[]).fix));
            } else if has_gpu {
                findings.extend(self.sorts_of_gpu().filter_map(|gpu| self.unloadable(part, gpu)));
            }
        }
        findings
    }

    fn obstacle(&self, fatbin: &[Code], gpu: &Gpu) -> Option<Obstacle> {
        let usable = fatbin.iter().filter(|code| code.runs_on.contains(&gpu.architecture));
        // Machine code needs no compiling, and sorts first.
        match usable.map(|code| code.oldest_driver).min() {
            None => Some(Obstacle::NoCode),
            Some(None) => None,
            Some(Some(oldest)) if self.driver_version().is_some_and(|driver| driver < oldest) => {
                Some(Obstacle::NewPtx(oldest))
            }
            Some(Some(_)) => is_jit_disabled().then_some(Obstacle::JitDisabled),
        }
    }

    fn unloadable(&self, part: &Part, gpu: &Gpu) -> Option<Finding> {
        let obstacles: Vec<_> = part.fatbins.iter().filter_map(|fatbin| self.obstacle(fatbin, gpu)).collect();
        let (failing, all) = (obstacles.len(), part.fatbins.len());
        // A library keeps some kernels for one architecture only, and chooses among them.
        let obstacle = obstacles.into_iter().max().filter(|_| !part.is_library || failing == all)?;
        let (name, sm) = (&part.name, gpu.architecture);
        let card = format!("the {} (sm_{sm})", gpu.name);
        let finding = match obstacle {
            Obstacle::NoCode => {
                let cause = if part.is_library && sm < OLDEST_CURRENT { "gpu-too-old" } else { "no-code-for-gpu" };
                problem(format!("{name} has no code that {card} can run"))
                    .help(self.advice(cause, &[("sm", &sm.to_string())]).fix)
            }
            Obstacle::NewPtx(oldest) => {
                let driver = self.driver_version()?;
                problem(format!("{name} has only PTX for {card}, and it needs a driver for CUDA {oldest}, where this one supports {driver}"))
                    .help(self.newer_ptx(driver, sm))
            }
            Obstacle::JitDisabled => {
                problem(format!("{name} has only PTX for {card}, and CUDA_DISABLE_PTX_JIT forbids compiling it"))
                    .help(format!("unset CUDA_DISABLE_PTX_JIT, or rebuild with -arch=sm_{sm}"))
            }
        };
        let finding = finding.note(format!("it holds {}", part.holdings()));
        Some(match failing < all {
            true => finding.warning().note(format!("that goes for {failing} of its {all} units of code")),
            false => finding,
        })
    }

    /// Whether the driver could compile the program's PTX, as `check` needs it to. Its version is no obstacle, since
    /// culprit lowers that to the driver's.
    pub(super) fn can_compile(&self, part: &Part) -> bool {
        let suits =
            |code: &Code| code.oldest_driver.is_some() && (self.driver_version().is_none() || !code.runs_on.is_empty());
        part.fatbins.iter().flatten().any(suits)
    }
}

pub fn is_jit_disabled() -> bool {
    std::env::var_os("CUDA_DISABLE_PTX_JIT").is_some_and(|value| value == "1")
}
