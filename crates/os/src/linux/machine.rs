//! What sort of machine this is, how much memory it has left, and what its kernel says of NVIDIA's hardware.

use rustix::fs::{Access, access};
use serde::Serialize;
use std::fs::{self, read_to_string};
use std::path::{Path, PathBuf};

const CONTAINER_SIGNS: [&str; 4] = [".dockerenv", "run/.containerenv", ".singularity.d", "run/secrets/kubernetes.io"];
const CONTROL_NODE: &str = "dev/nvidiactl";
/// Jetson has had one or the other.
const JETSON_NODES: [&str; 2] = ["dev/nvhost-gpu", "dev/nvmap"];
const JETSON_RELEASE: &str = "etc/nv_tegra_release";
const WSL_NODE: &str = "dev/dxg";
/// A client finds the daemon of MPS through this folder, unless the variable names another.
const MPS_FOLDER: &str = "tmp/nvidia-mps";
const MPS_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
pub const WSL_LIBRARY: &str = "usr/lib/wsl/lib/libcuda.so.1";

const NVIDIA: &str = "0x10de";
/// The PCI class of display and 3D controllers.
const DISPLAY: &str = "0x03";
/// What the kernel driver, WSL and Jetson show where the card is not on a visible PCI bus.
const SIGNS: [&str; 5] = ["proc/driver/nvidia", CONTROL_NODE, WSL_LIBRARY, JETSON_RELEASE, JETSON_NODES[0]];

#[derive(Serialize)]
pub struct Machine {
    pub container: bool,
    pub wsl: bool,
    pub jetson: bool,
    pub has_nvidia_hardware: bool,
    /// The version of NVIDIA's kernel module, if it is loaded.
    pub kernel_module: Option<String>,
    /// The kernel drivers that NVIDIA's cards are bound to.
    #[serde(skip)]
    pub card_drivers: Vec<String>,
    #[serde(skip)]
    pub node: Node,
    #[serde(skip)]
    pub has_memory_node: bool,
    #[serde(skip)]
    pub has_wsl_library: bool,
    #[serde(skip)]
    pub has_mps_daemon: bool,
    #[serde(skip)]
    pub names_mps_folder: bool,
}

/// The device file through which the driver's library reaches the GPU.
#[derive(PartialEq)]
pub enum Node {
    Missing,
    Forbidden(String),
    Usable,
}

impl Machine {
    /// `root` is where `/proc`, `/sys`, `/dev` and `/etc` are.
    pub fn examine(root: &Path) -> Self {
        let has = |path: &str| root.join(path).exists();
        let read = |path: &str| String::from_utf8_lossy(&fs::read(root.join(path)).unwrap_or_default()).into_owned();
        // Docker Desktop and other virtual machines run WSL's kernel too, and reach the GPU in the same way.
        let wsl = read("proc/sys/kernel/osrelease").to_lowercase().contains("microsoft") || has(WSL_NODE);
        let jetson =
            has(JETSON_RELEASE) || has(JETSON_NODES[0]) || read("proc/device-tree/compatible").contains("nvidia,tegra");
        let nodes: &[&str] = match (wsl, jetson) {
            (true, _) => &[WSL_NODE],
            (_, true) => &JETSON_NODES,
            _ => &[CONTROL_NODE],
        };
        let node = match nodes.iter().chain([&CONTROL_NODE]).find(|node| has(node)) {
            None => Node::Missing,
            Some(node) if access(root.join(node), Access::READ_OK | Access::WRITE_OK).is_err() => {
                Node::Forbidden(format!("/{node}"))
            }
            Some(_) => Node::Usable,
        };
        let is_version = |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
        let module = read("proc/driver/nvidia/version") + " " + &read("sys/module/nvidia/version");
        let bound_to = |card: PathBuf| Some(card.join("driver").read_link().ok()?.file_name()?.display().to_string());
        let mps_folder = std::env::var_os(MPS_VARIABLE).map(PathBuf::from);
        Self {
            names_mps_folder: mps_folder.is_some(),
            has_mps_daemon: mps_folder.unwrap_or(root.join(MPS_FOLDER)).join("control").exists(),
            container: CONTAINER_SIGNS.into_iter().any(has),
            wsl,
            jetson,
            has_nvidia_hardware: jetson || has_nvidia_hardware(root),
            kernel_module: module.split_whitespace().find(is_version).map(str::to_owned),
            card_drivers: cards(root).filter_map(bound_to).collect(),
            node,
            has_memory_node: has("dev/nvidia-uvm"),
            has_wsl_library: has(WSL_LIBRARY),
        }
    }

    /// As the explanations' conditions name them.
    pub fn sorts(&self) -> Vec<&'static str> {
        let sorts = [(self.container, "container"), (self.wsl, "wsl"), (self.jetson, "jetson")];
        sorts.into_iter().filter_map(|(is, sort)| is.then_some(sort)).collect()
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// As `20270102-101500`.
pub fn local_time() -> String {
    // SAFETY: zeroes are a valid `tm`, and both pointers are to locals.
    let now = unsafe {
        let mut now: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut now);
        now
    };
    let date = format!("{}{:02}{:02}", now.tm_year + 1900, now.tm_mon + 1, now.tm_mday);
    format!("{date}-{:02}{:02}{:02}", now.tm_hour, now.tm_min, now.tm_sec)
}

/// gVisor is known by its fixed build date.
pub fn is_gvisor() -> bool {
    rustix::system::uname().version().to_bytes().ends_with(b"Sun Jan 10 15:06:54 PST 2016")
}

pub fn is_jetson() -> bool {
    Path::new("/").join(JETSON_RELEASE).exists()
}

/// How much files in memory may take for a short time: half of what is free, or else of a quarter of all.
pub fn memory_for_files() -> u64 {
    let memory = rustix::system::sysinfo();
    (memory.freeram + memory.bufferram).max(memory.totalram / 4) * u64::from(memory.mem_unit) / 2
}

/// How much more memory can be taken without putting the program in danger: half of what is left, on the machine and
/// under the job's own limit.
pub fn spare_memory() -> u64 {
    let machine =
        read_to_string("/proc/meminfo").ok().and_then(|text| field(&text, "MemAvailable:")).map(|kib| kib << 10);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    // A scheduler puts its limit on a group above the process's own.
    let limited = Path::new(own).ancestors().filter_map(|group| left_in(&Path::new("/sys/fs/cgroup").join(group)));
    machine.into_iter().chain(limited).min().unwrap_or(u64::MAX) / 2
}

fn left_in(group: &Path) -> Option<u64> {
    let number = |name| read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
    let statistics = read_to_string(group.join("memory.stat")).unwrap_or_default();
    let cached: u64 = ["active_file ", "inactive_file "].iter().filter_map(|name| field(&statistics, name)).sum();
    Some(number("memory.max")?.saturating_sub(number("memory.current")?.saturating_sub(cached)))
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// Whatever the state of its driver. A container started without `--gpus` still sees the host's PCI bus.
pub fn has_nvidia_hardware(root: &Path) -> bool {
    SIGNS.iter().any(|sign| root.join(sign).exists()) || cards(root).next().is_some()
}

/// The folders of NVIDIA's cards on the PCI bus.
fn cards(root: &Path) -> impl Iterator<Item = PathBuf> {
    let is_card = |device: &PathBuf| {
        let has = |file, prefix| fs::read_to_string(device.join(file)).is_ok_and(|text| text.starts_with(prefix));
        has("vendor", NVIDIA) && has("class", DISPLAY)
    };
    let devices = fs::read_dir(root.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
    devices.map(|device| device.path()).filter(is_card)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_with_no_driver_counts_and_other_devices_do_not() {
        let root = tempfile::tempdir().unwrap();
        let plug = |slot: &str, vendor: &str, class: &str| {
            let device = root.path().join("sys/bus/pci/devices").join(slot);
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("vendor"), vendor).unwrap();
            fs::write(device.join("class"), class).unwrap();
            has_nvidia_hardware(root.path())
        };
        assert!(!plug("0", "0x8086\n", "0x030000\n"));
        assert!(!plug("1", "0x10de\n", "0x060400\n"));
        assert!(plug("2", "0x10de\n", "0x030200\n"));
    }
}
