//! A scripted fault, placed in the kernel's real machine code.

use culprit_cuda_abi::Code;
use culprit_dump_synth::{Crash, GlobalAccess, Grid, Warp, exception, instruction_offsets};
use culprit_images::cubin::Cubin;
use culprit_sim_device::Launch;
use std::ffi::{CString, c_char, c_void};

unsafe extern "C" {
    static stderr: *mut c_void;
    fn fprintf(stream: *mut c_void, format: *const c_char, ...) -> i32;
}

/// SASS operations: generic and global loads and stores, and a call to an absolute address.
const LOADS: &[u16] = &[0x180, 0x181];
const STORES: &[u16] = &[0x185, 0x186];
const CALLS: &[u16] = &[0x143];

#[derive(Clone, Copy)]
pub enum Site {
    /// The kernel's load with this position among its loads.
    Load(usize),
    Store,
    Assertion,
}

pub struct Fault {
    pub code: Code,
    pub site: Site,
    pub address: u64,
    /// The global x index of each thread at fault. Never empty.
    pub threads: Vec<u64>,
}

fn cubin_and_name(launch: &Launch) -> (&[u8], &str) {
    let cubin = launch.program.code.downcast_ref::<Vec<u8>>().expect("a program of machine code");
    (cubin, launch.kernel().name.to_str().expect("a mangled name"))
}

fn block_and_thread(launch: &Launch, index: u64) -> (u32, u32) {
    let width = u64::from(launch.block[0]);
    ((index / width) as u32, (index % width) as u32)
}

impl Fault {
    fn instruction(&self, launch: &Launch) -> GlobalAccess {
        let (cubin, name) = cubin_and_name(launch);
        let (operations, nth) = match self.site {
            Site::Load(nth) => (LOADS, nth),
            Site::Store => (STORES, 0),
            Site::Assertion => (CALLS, 0),
        };
        let offset = *instruction_offsets(cubin, name, operations).get(nth).expect("a kernel as in kernels.cu");
        let parsed = Cubin::parse(cubin).expect("a cubin that loaded");
        let code = &parsed.function(name).expect("a kernel that loaded").code[offset as usize..];
        let word = i64::from_le_bytes(*code.first_chunk().expect("a whole instruction"));
        GlobalAccess { offset, address_register: (word >> 24) as u8, displacement: word >> 40 }
    }

    /// Prints a line for each thread that failed an assertion, as the real driver does.
    pub fn print_assertions(&self, launch: &Launch) {
        let Site::Assertion = self.site else { return };
        let (cubin, name) = cubin_and_name(launch);
        let cubin = Cubin::parse(cubin).expect("a cubin that loaded");
        let start = cubin.function(name).expect("a kernel that loaded").address;
        let frame = cubin.frames(start + self.instruction(launch).offset).into_iter().next().unwrap_or_default();
        let (file, line) = (CString::new(frame.file.unwrap_or_default()).expect("a path"), frame.line.unwrap_or(0));
        for &index in &self.threads {
            let (block, thread) = block_and_thread(launch, index);
            let format = c"%s:%u: %s: block: [%u,0,0], thread: [%u,0,0] Assertion `%s` failed.\n".as_ptr();
            let (function, text) = (c"void require_small(const int *, int)".as_ptr(), c"index[i] < n".as_ptr());
            // SAFETY: the arguments are as the format says.
            unsafe { fprintf(stderr, format, file.as_ptr(), line, function, block, thread, text) };
        }
    }

    /// What a dump says of the fault while its warp is still there.
    pub fn crash(&self, launch: &Launch, grid_id: u64) -> Crash {
        let (cubin, name) = cubin_and_name(launch);
        let instruction = self.instruction(launch);
        let exception = match self.code {
            Code::ASSERT => exception::ASSERT,
            Code::MISALIGNED_ADDRESS => exception::MISALIGNED_ADDRESS,
            _ => exception::ILLEGAL_ADDRESS,
        };
        let registers = match self.site {
            Site::Assertion => GlobalAccess { address_register: 2, displacement: 0, ..instruction }.registers_for(0),
            _ => instruction.registers_for(self.address),
        };
        let (block, thread) = block_and_thread(launch, self.threads[0]);
        let parameters = Some(launch.arguments.clone());
        Crash {
            device_name: culprit_sim_device::DEVICE_NAME.to_owned(),
            grid: Some(Grid { id: grid_id, grid_dim: launch.grid, block_dim: launch.block, parameters }),
            warps: vec![Warp::one_thread([block, 0, 0], [thread, 0, 0], registers)],
            ..Crash::new(cubin, name, instruction.offset, exception)
        }
    }
}
