//! Which processes hold a GPU's memory, from the management library that comes with the driver.

use culprit_cuda_abi::card::card_name;
use culprit_diagnose::GpuUser;
use culprit_os::library::Library;
use culprit_os::process::name_of;
use std::ffi::{CString, c_char, c_void};

const MOST_PROCESSES: usize = 512;
/// The size of a process whose size the driver does not know.
const NOT_AVAILABLE: u64 = u64::MAX;

/// `nvmlProcessInfo_v2_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessInfo {
    pid: u32,
    bytes: u64,
    instances: [u32; 2],
}

type Simple = unsafe extern "C" fn() -> u32;
type Find = unsafe extern "C" fn(uuid: *const c_char, device: *mut *mut c_void) -> u32;
type List = unsafe extern "C" fn(device: *mut c_void, count: *mut u32, processes: *mut ProcessInfo) -> u32;

pub fn users(uuid: [u8; 16]) -> Option<Vec<GpuUser>> {
    let library = Library::open(culprit_os::names::NVML).ok()?;
    let name = CString::new(card_name(uuid)).ok()?;
    let mut processes = vec![ProcessInfo::default(); MOST_PROCESSES];
    let (mut device, mut count) = (std::ptr::null_mut(), MOST_PROCESSES as u32);
    // SAFETY: the signatures are those of `nvml.h`,  and the pointers are to locals.
    let listed = unsafe {
        let (start, stop) = (library.function::<Simple>(c"nvmlInit_v2")?, library.function::<Simple>(c"nvmlShutdown")?);
        let find = library.function::<Find>(c"nvmlDeviceGetHandleByUUID")?;
        let list = library.function::<List>(c"nvmlDeviceGetComputeRunningProcesses_v3")?;
        (start() == 0).then_some(())?;
        let listed = find(name.as_ptr(), &mut device) == 0 && list(device, &mut count, processes.as_mut_ptr()) == 0;
        stop();
        listed
    };
    let sized = processes.iter().take(count as usize).filter(|process| process.bytes != NOT_AVAILABLE);
    listed.then(|| sized.map(|&ProcessInfo { pid, bytes, .. }| GpuUser { pid, name: name_of(pid), bytes }).collect())
}
