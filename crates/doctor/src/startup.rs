//! Why CUDA cannot start on this machine.

use super::driver::Failure;
use super::{Checkup, child, problem};
use culprit_cuda_abi::Code;
use culprit_os::machine::{Node, WSL_LIBRARY};
use culprit_report::Finding;

const DRIVER_MISMATCH: Code = Code(803);
const COMPAT_NOT_SUPPORTED: Code = Code(804);

impl Checkup {
    pub(super) fn startup_failure(&self) -> Option<Finding> {
        let library = self.driver.library.as_deref().unwrap_or(culprit_os::names::DRIVER);
        let recovery = self.advice("driver-in-bad-state", &[]).fix;
        Some(match self.driver.failure.as_ref()? {
            Failure::NotLoaded(_) if self.driver.is_absent => self.no_library(),
            Failure::NotLoaded(why) => problem(format!("the driver's library is damaged or incomplete: {why}"))
                .help("reinstall the driver; if the file is not the driver's own, delete it or take its folder off LD_LIBRARY_PATH"),
            Failure::Refused(code) => self.refusal(*code).note(format!("{library} answered {code}")),
            Failure::Crashed(how) => problem(format!("the driver crashed while it was starting ({how})"))
                .note(format!("the library is {library}"))
                .help("reinstall the driver, so that all its libraries are of one version, and reboot"),
            Failure::Hung => problem(format!("the driver gave no answer in {} seconds", child::patience().as_secs()))
                .note("a GPU has probably hung")
                .help(recovery),
        })
    }

    fn no_library(&self) -> Finding {
        let machine = &self.machine;
        if machine.container && (machine.has_nvidia_hardware || machine.wsl) && machine.node == Node::Missing {
            return self.container_without_gpu();
        } else if machine.container && machine.node != Node::Missing {
            return problem("the container has the GPU's device files, but not the host's libcuda")
                .help("start it with NVIDIA_DRIVER_CAPABILITIES=compute,utility through the NVIDIA Container Toolkit");
        } else if machine.has_wsl_library {
            return problem(format!("Windows provides /{WSL_LIBRARY}, but the loader does not find it"))
                .help("run `sudo ldconfig`, or add /usr/lib/wsl/lib to LD_LIBRARY_PATH");
        }
        let install = self.advice("no-driver", &[]).fix;
        match &machine.kernel_module {
            Some(version) => problem(format!(
                "NVIDIA's kernel module {version} is loaded, but its libcuda.so.1 is not found"
            ))
            .help(format!("install the compute libraries of driver {version}, or add their folder to LD_LIBRARY_PATH")),
            None if machine.wsl => problem("Windows gives this WSL no NVIDIA driver").help(install),
            None if machine.has_nvidia_hardware => {
                problem("this machine has an NVIDIA GPU, but no driver").help(install)
            }
            None => no_hardware(machine.container),
        }
    }

    fn container_without_gpu(&self) -> Finding {
        let finding = problem("this container was started without access to the machine's GPU");
        let sort = if self.machine.jetson { "jetson" } else { "container" };
        finding.help(culprit_explain::advice_on(&[sort], "no-driver", &[]).fix)
    }

    fn refusal(&self, code: Code) -> Finding {
        let (machine, driver) = (&self.machine, &self.driver);
        let hidden = std::env::var_os("CUDA_VISIBLE_DEVICES")
            .filter(|_| code == Code::NO_DEVICE || code == Code::INVALID_DEVICE);
        let versions = driver.release().zip(machine.kernel_module.as_deref()).filter(|(ours, its)| ours != its);
        let is_compat = driver.library.as_ref().is_some_and(|path| path.contains("/compat"));
        let may_have_gpu = machine.has_nvidia_hardware || machine.wsl || driver.simulated;
        if code == Code::STUB_LIBRARY || driver.is_in("stubs") {
            self.known_problem("stub-library")
        } else if machine.wsl && driver.release().is_some() && !driver.is_in("wsl") {
            problem("a Linux driver is installed inside WSL, and hides the libcuda that Windows provides")
                .help("remove the NVIDIA driver's packages from WSL, and keep only the toolkit")
        } else if !may_have_gpu && hidden.is_none() && code == Code::NO_DEVICE {
            no_hardware(machine.container)
        } else if machine.container && machine.has_nvidia_hardware && machine.node == Node::Missing {
            self.container_without_gpu()
        } else if matches!(code, DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED) || (versions.is_some() && !is_compat) {
            let finding = self.known_problem(if is_compat { "compat-library" } else { "driver-updated" });
            versions.into_iter().fold(finding, |finding, (library, module)| {
                finding.note(format!("the library is version {library}, and the kernel module {module}"))
            })
        } else if let Node::Forbidden(node) = &machine.node {
            problem(format!("this user may not open {node}"))
                .help("join the group that owns it, which is usually `video`, and log in again")
        } else if let Some(list) = hidden.filter(|list| list != "0") {
            let list = list.display().to_string();
            problem(format!("CUDA_VISIBLE_DEVICES is {list:?}, which leaves this process no GPU"))
                .help("unset it, or list GPUs that `nvidia-smi -L` shows")
        } else if machine.kernel_module.is_none() && machine.has_nvidia_hardware && !machine.wsl && !machine.jetson {
            self.no_module()
        } else if machine.kernel_module.is_some() && !machine.has_memory_node && !machine.jetson {
            problem("/dev/nvidia-uvm is missing, and CUDA needs it although `nvidia-smi` does not")
                .help("run `sudo nvidia-modprobe -u -c 0` on the host, and then start any container again")
        } else {
            let finding = problem(format!("CUDA cannot start: {}", code.text().unwrap_or("the driver refused")));
            finding.help(culprit_explain::step_to_start(&machine.sorts(), code))
        }
    }

    fn no_module(&self) -> Finding {
        match self.machine.card_drivers.iter().find(|name| *name != "nvidia") {
            Some(other) => problem(format!("the GPU is bound to `{other}`, not to NVIDIA's kernel module"))
                .help(format!("blacklist or unbind {other}, rebuild the initramfs, and reboot")),
            None => self.known_problem("module-not-loaded"),
        }
    }
}

fn no_hardware(is_container: bool) -> Finding {
    let finding = problem("this machine has no NVIDIA GPU")
        .help("run programs on the simulator, with `culprit run --device sim`");
    match is_container {
        true => finding.help("if the container's host does have one, start the container with --gpus all"),
        false => finding,
    }
}
