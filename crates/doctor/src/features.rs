//! Which of culprit's features work on this machine, and for this program.

use super::Checkup;
use super::driver::{FIRST_WITH_DUMPS, FIRST_WITH_PARAMETERS};
use super::fit::is_jit_disabled;
use super::program::Part;
use culprit_journal::dumps::{self, Obstacle};
use serde::Serialize;

#[derive(Serialize)]
pub struct Feature {
    pub name: &'static str,
    pub works: Works,
    /// What is missing, and how to get it.
    pub why: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Works {
    Yes,
    Partly,
    No,
}

/// Absent when nothing is in the way.
type Limit = Option<(Works, String)>;

fn no(why: impl Into<String>) -> Limit {
    Some((Works::No, why.into()))
}

fn partly(why: impl Into<String>) -> Limit {
    Some((Works::Partly, why.into()))
}

fn rules_out(limit: &Limit) -> bool {
    matches!(limit, Some((Works::No, _)))
}

impl Checkup {
    pub(super) fn features(&self) -> Vec<Feature> {
        let run = self.run_limit();
        // The others build on `run`.
        let on_run = |limit: Limit| if rules_out(&run) { no("it needs `run`") } else { limit };
        let also_simulated = |limit: Limit| on_run(limit).or_else(|| run.clone());
        let features = [
            ("run", run.clone()),
            ("kernel lines", on_run(self.kernel_line_limit())),
            ("host lines", on_run(self.host_line_limit())),
            ("kernel arguments", on_run(self.argument_limit())),
            ("saving arrays", on_run(self.rescue_limit())),
            ("check", also_simulated(self.check_limit())),
            ("replay", also_simulated(self.replay_limit())),
            ("core dumps", on_run(self.dump_limit())),
            ("simulator", self.simulator_limit()),
            ("show, explain", None),
        ];
        let feature = |(name, limit): (_, Limit)| Feature {
            name,
            works: limit.as_ref().map_or(Works::Yes, |(works, _)| *works),
            why: limit.map(|(_, why)| why),
        };
        features.into_iter().map(feature).collect()
    }

    fn own_parts(&self) -> impl Iterator<Item = &Part> {
        let parts = self.program.iter().flat_map(|program| &program.parts);
        parts.filter(|part| !part.is_library && !part.fatbins.is_empty())
    }

    fn run_limit(&self) -> Limit {
        let can_simulate = !rules_out(&self.simulator_limit());
        match (self.has_real_gpu(), can_simulate) {
            (true, _) => None,
            (false, true) if self.driver.simulated => None,
            (false, true) => partly("only on the simulator"),
            (false, false) => no("there is no usable GPU, and the simulator cannot run this program"),
        }
    }

    /// A fault's line comes from a replay, or from a core dump.
    fn kernel_line_limit(&self) -> Limit {
        if let Some(part) = self.own_parts().find(|part| part.has_line_tables == Some(false)) {
            return no(format!("{} has no line tables: build with -lineinfo, which costs no speed", part.name));
        } else if !self.has_real_gpu() {
            return None;
        }
        let can_replay = self.machine_replay_limit().is_none() && !rules_out(&self.ptx_limit());
        match (self.replay_limit(), self.dump_limit()) {
            (_, Some((Works::No, _))) if can_replay => {
                partly("only for kernels with PTX, which are replayed: there are no core dumps for the others")
            }
            (_, Some((Works::No, _))) => no(
                "they come from a replay or a core dump: a fault is pinned to its launch, and `check` gives the line",
            ),
            (Some(_), _) => partly("a fault that cannot be replayed gets its line only with --core-dump"),
            (None, _) => None,
        }
    }

    fn dump_limit(&self) -> Limit {
        if !self.has_real_gpu() {
            return None;
        } else if !self.driver.has_core_dumps {
            return no(format!("--core-dump takes a driver for CUDA {FIRST_WITH_DUMPS}"));
        }
        match dumps::obstacle(|| self.driver.lacks_debugger).or(self.machine.jetson.then_some(Obstacle::Jetson)) {
            Some(Obstacle::UsersOwn) => no("CUDA_ENABLE_COREDUMP_ON_EXCEPTION keeps them from culprit: unset it"),
            Some(Obstacle::Overridden(variable)) => no(format!("{variable} keeps them from culprit: unset it")),
            Some(Obstacle::OtherTool(variable)) => {
                no(format!("the driver writes none while {variable} attaches another tool: unset it"))
            }
            Some(Obstacle::NoBackEnd) => no(format!(
                "the driver's {} is not found: install it, or bind it into the container beside libcuda",
                culprit_os::names::DEBUGGER
            )),
            Some(Obstacle::Sandbox) => no("gVisor rules them out"),
            Some(Obstacle::Jetson) => no("Jetson keeps them from ordinary users"),
            Some(Obstacle::FileSizeLimit) => no("a file size limit under 1 GiB rules them out"),
            None if self.machine.wsl => partly("WSL may not give them: if a fault stalls, leave out --core-dump"),
            None => None,
        }
    }

    fn host_line_limit(&self) -> Limit {
        self.program.as_ref().filter(|program| program.has_host_lines == Some(false))?;
        no("the program has no debug information: build with -g, which costs no speed")
    }

    fn argument_limit(&self) -> Limit {
        (self.has_real_gpu() && !self.driver.has_parameter_info).then_some(())?;
        partly(format!("drivers before CUDA {FIRST_WITH_PARAMETERS} do not describe them"))
    }

    fn rescue_limit(&self) -> Limit {
        if !self.has_real_gpu() {
            None
        } else if self.uses_mps() {
            partly("device memory is read by a second process, which MPS keeps out after a fault")
        } else if self.devices.iter().any(|gpu| gpu.exclusive) {
            partly(
                "device memory is read by a second process, which exclusive compute mode forbids: `sudo nvidia-smi -c DEFAULT` allows it",
            )
        } else if self.machine.jetson || self.machine.wsl {
            partly("device memory is read through CUDA IPC, which Jetson lacks and WSL has only with newer drivers")
        } else {
            None
        }
    }

    fn check_limit(&self) -> Limit {
        let (works, why) = self.ptx_limit()?;
        Some((works, format!("{why}. `check --guard` catches overflows without PTX")))
    }

    fn replay_limit(&self) -> Limit {
        let limits = [self.ptx_limit(), self.machine_replay_limit()].into_iter().flatten();
        limits.min_by_key(|(works, _)| *works != Works::No)
    }

    fn machine_replay_limit(&self) -> Limit {
        if self.argument_limit().is_some() {
            no(format!("it needs the kernel's arguments, which takes a driver for CUDA {FIRST_WITH_PARAMETERS}"))
        } else if self.rescue_limit().is_some() {
            partly("it needs the arrays, which may not all be saved")
        } else if self.has_real_gpu() && self.devices.iter().any(|gpu| !gpu.virtual_memory) {
            partly("only with --device sim: this GPU cannot map memory at given addresses")
        } else {
            None
        }
    }

    /// Checks are compiled into PTX.
    fn ptx_limit(&self) -> Limit {
        if self.has_real_gpu() && is_jit_disabled() {
            return no("it has the driver compile PTX: unset CUDA_DISABLE_PTX_JIT");
        }
        let parts = self.program.as_ref()?.parts.iter();
        let parts = parts.filter(|part| part.compiles_at_run_time || !part.fatbins.is_empty());
        let (with, without): (Vec<_>, Vec<_>) =
            parts.partition(|part| part.compiles_at_run_time || self.can_compile(part));
        let lacking = without.first()?;
        let why = match lacking.ptx.is_empty() {
            true => lacks_ptx(lacking),
            false => format!("this driver and GPU cannot use the PTX of {}", lacking.name),
        };
        if with.is_empty() { no(why) } else { partly(why) }
    }

    fn simulator_limit(&self) -> Limit {
        let program = self.program.as_ref()?;
        let mut with_code = program.parts.iter().filter(|part| !part.fatbins.is_empty());
        if program.has_hidden_runtime {
            no("the program is stripped and has the static runtime: build with -cudart shared, or do not strip it")
        } else if program.has_ptx {
            let part = with_code.find(|part| part.is_library || part.ptx.is_empty())?;
            partly(format!("it cannot run the kernels of {}", part.name))
        } else {
            no(format!("it cannot run machine code, and {}", lacks_ptx(with_code.next()?)))
        }
    }
}

fn lacks_ptx(part: &Part) -> String {
    let fix = ": build with -arch=sm_XX, which keeps it, or add -gencode arch=compute_XX,code=compute_XX";
    format!("{} has no PTX{}", part.name, if part.is_library { "" } else { fix })
}
