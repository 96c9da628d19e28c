//! GPU core dumps, as the driver writes them when `CUDA_ENABLE_COREDUMP_ON_EXCEPTION` is set.
//!
//! A dump is an ELF file whose sections form a tree of tables, described in NVIDIA's `cudacoredump.h`. The
//! simulator writes a small format of its own, which reads as the same faults.

mod backtrace;
mod describe;
mod exception;
mod memory;
mod model;
mod modules;
mod sections;
mod simulated;
mod sites;
mod tables;
mod threads;

use crate::Error;
use crate::elf::{self, Elf};
pub use exception::Exception;
pub use model::{Access, Assertion, Device, Dim3, Fault, Grid, LaneAddress, MAX_ADDRESSES, Region};
use modules::Modules;
use sections::{Kind, Sections};
use std::cmp::Reverse;

/// The most faults reported for one device. Each takes an analysis of its kernel.
pub const MAX_FAULTS: usize = 256;
/// For all devices. Faults can share a stack or a launch in the file, so they can take far more memory than it does.
const MAX_FAULTS_IN_ALL: usize = 1024;
const MAX_FAULT_BYTES: usize = 64 << 20;

/// A parsed dump. It borrows the file's bytes and reads little of them, so a mapped file can be of any size.
pub struct Dump<'a> {
    source: Source<'a>,
    devices: Vec<Device>,
    regions: Vec<Region<'a>>,
    damage: Vec<String>,
}

enum Source<'a> {
    Gpu(Sections<'a>),
    Simulator(Box<Fault>),
}

/// What the dump holds about one device.
struct Gpu<'s, 'a> {
    sections: &'s Sections<'a>,
    modules: Modules<'a>,
    grids: Vec<tables::GridEntry<'a>>,
}

impl<'a> Dump<'a> {
    /// Whether a file that starts with these bytes is a GPU core dump, whole or not. Twenty bytes are enough.
    pub fn recognises(bytes: &[u8]) -> bool {
        elf::identify(bytes) == Some((elf::TYPE_CORE, elf::MACHINE_CUDA)) || simulated::recognises(bytes)
    }

    /// Reads the dump's index. The driver writes that last, so a dump that it did not finish is [`Error::Truncated`].
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if !Self::recognises(bytes) {
            return Err(Error::WrongFormat { expected: "a GPU core dump" });
        }
        if simulated::recognises(bytes) {
            let (device, fault) = simulated::parse(bytes)?;
            let source = Source::Simulator(Box::new(fault));
            return Ok(Self { source, devices: vec![device], regions: Vec::new(), damage: Vec::new() });
        }
        let elf = Elf::parse(bytes)?;
        let sections = Sections::new(elf);
        let devices = tables::devices(&sections);
        let mut damage = Vec::new();
        if elf.lost_sections > 0 {
            damage.push(format!("the file is truncated: its last {} sections are lost", elf.lost_sections));
        }
        if sections.misplaced > 0 {
            damage.push(format!("{} sections do not fit in the file and were skipped", sections.misplaced));
        }
        if devices.is_empty() {
            damage.push("the table of devices is missing, so no fault can be read".to_owned());
        }
        let unreadable = sections.of_kind(Kind::LoadedImage).filter(|image| Elf::parse(image.data).is_err()).count();
        if unreadable > 0 {
            damage.push(format!("the code of {unreadable} modules cannot be read"));
        }
        Ok(Self { regions: memory::regions(&sections), source: Source::Gpu(sections), devices, damage })
    }

    /// Whether culprit's simulator wrote it. Such a dump has one device, one fault and no memory.
    pub fn is_simulated(&self) -> bool {
        matches!(self.source, Source::Simulator(_))
    }

    /// The GPUs that the process could see.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// One sentence for each way in which the dump is damaged. Empty for a whole dump.
    pub fn damage(&self) -> &[String] {
        &self.damage
    }

    /// One fault per kernel, instruction and exception, the likeliest root cause first.
    pub fn faults(&self) -> Vec<Fault> {
        let sections = match &self.source {
            Source::Gpu(sections) => sections,
            Source::Simulator(fault) => return vec![Fault::clone(fault)],
        };
        let (mut faults, mut bytes) = (Vec::new(), 0);
        for (index, device) in tables::device_entries(sections).enumerate() {
            let gpu = Gpu { sections, modules: Modules::new(sections, device), grids: tables::grids(sections, device) };
            for site in sites::find(&gpu, device) {
                if faults.len() < MAX_FAULTS_IN_ALL && bytes < MAX_FAULT_BYTES {
                    let fault = Fault { device: index, ..describe::fault(self, &gpu, &site) };
                    bytes += fault.weight();
                    faults.push(fault);
                }
            }
        }
        // An earlier launch can corrupt a later one, and one that has left no grid is the earliest. Within a launch, an
        // assertion is the program's own account of what went wrong.
        faults.sort_by_key(|fault| {
            let launch = fault.grid.as_ref().map(|grid| grid.id);
            let is_assertion = fault.exception == Exception::Assertion;
            (fault.pc.is_none(), launch, !is_assertion, !fault.pc_is_exact, Reverse(fault.warps), fault.pc)
        });
        faults
    }
}
