//! What sort of machine this is, and what its kernel says of NVIDIA's hardware.

use crate::device::hardware;
use rustix::fs::{Access, access};
use serde::Serialize;
use std::path::Path;

const CONTAINER_SIGNS: [&str; 4] = [".dockerenv", "run/.containerenv", ".singularity.d", "run/secrets/kubernetes.io"];
const CONTROL_NODE: &str = "dev/nvidiactl";
/// Jetson has had one or the other.
const JETSON_NODES: [&str; 2] = ["dev/nvhost-gpu", "dev/nvmap"];
const WSL_NODE: &str = "dev/dxg";
/// A client finds the daemon of MPS through this folder, unless the variable names another.
const MPS_FOLDER: &str = "tmp/nvidia-mps";
const MPS_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
pub const WSL_LIBRARY: &str = "usr/lib/wsl/lib/libcuda.so.1";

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
    pub fn examine(root: &Path) -> Self {
        let has = |path: &str| root.join(path).exists();
        let read =
            |path: &str| String::from_utf8_lossy(&std::fs::read(root.join(path)).unwrap_or_default()).into_owned();
        // Docker Desktop and other virtual machines run WSL's kernel too, and reach the GPU in the same way.
        let wsl = read("proc/sys/kernel/osrelease").to_lowercase().contains("microsoft") || has(WSL_NODE);
        let jetson = has("etc/nv_tegra_release")
            || has(JETSON_NODES[0])
            || read("proc/device-tree/compatible").contains("nvidia,tegra");
        let nodes = if wsl {
            &[WSL_NODE][..]
        } else if jetson {
            &JETSON_NODES[..]
        } else {
            &[CONTROL_NODE]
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
        let bound_to = |card: std::path::PathBuf| {
            Some(std::fs::read_link(card.join("driver")).ok()?.file_name()?.to_string_lossy().into_owned())
        };
        let mps_folder = std::env::var_os(MPS_VARIABLE).map(std::path::PathBuf::from);
        Self {
            names_mps_folder: mps_folder.is_some(),
            has_mps_daemon: mps_folder.unwrap_or(root.join(MPS_FOLDER)).join("control").exists(),
            container: CONTAINER_SIGNS.into_iter().any(has),
            wsl,
            jetson,
            has_nvidia_hardware: jetson || hardware::is_present_under(root),
            kernel_module: module.split_whitespace().find(is_version).map(str::to_owned),
            card_drivers: hardware::cards(root).filter_map(bound_to).collect(),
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
