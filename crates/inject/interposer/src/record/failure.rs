//! Records a failed call with the numbers behind it.

use super::hooks::{entry_points, launches, transfers};
use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::texture_rules::TextureMemory;
use culprit_cuda_abi::{Argument, Call, Code, Role, answer};
use culprit_journal::event::{Detail, Event, Failure};
use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering};

/// After each of the first failures, the program waits for the supervisor to look at it as it is: its memory map, its
/// modules, the card's other users. A program that fails in a loop is not slowed for long.
const FAILURES_LOOKED_AT: u32 = 256;

pub fn record(process: &Process, invocation: &Invocation, code: Code) {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let failure = Failure {
        code: Some(code),
        text: text(code),
        log: invocation.log.take(),
        device: driver::current_device(),
        api_version: entry_points::newest_version(),
        detail: driver::relaxed(|| detail(invocation, code)).unwrap_or(Detail::None),
    };
    process.recorder.record(Some(invocation.call), Event::Failed(Box::new(failure)));
    if COUNT.load(Ordering::Relaxed) < FAILURES_LOOKED_AT {
        COUNT.fetch_add(1, Ordering::Relaxed);
        process.recorder.flush();
    }
}

/// Records an error that the driver logged outside any call of ours. This runs inside the driver, so it makes no call.
pub fn record_logged(process: &Process, message: String) {
    let failure = Failure {
        code: None,
        text: String::new(),
        log: vec![message],
        device: None,
        api_version: entry_points::newest_version(),
        detail: Detail::None,
    };
    process.recorder.record(None, Event::Failed(Box::new(failure)));
}

fn text(code: Code) -> String {
    // SAFETY: on success the driver gives a static string.
    unsafe {
        let text = answer(|text| cuda().cuGetErrorString(code, text)).ok().filter(|text| !text.is_null());
        text.map(|text| CStr::from_ptr(text).to_string_lossy().into_owned()).unwrap_or_default()
    }
}

fn detail(invocation: &Invocation, code: Code) -> Option<Detail> {
    use Role::*;
    let [_, _, width, height, ..] = invocation.words;
    Some(match invocation.call.role() {
        Alloc | AllocManaged | AllocHost | RegisterHost | AllocAsync | AllocFromPool | CreatePhysical => {
            allocation(invocation.get(Argument::Bytes))
        }
        AllocPitch => allocation(width.saturating_mul(height)),
        Free | FreeHost | FreeAsync | Unmap | CloseImport => {
            Detail::Free { address: invocation.get(Argument::Address) }
        }
        Launch | LaunchCooperative | LaunchEx => launches::rejected(invocation)?,
        LoadImage => Detail::Image { address: invocation.get(Argument::Image) },
        LoadFile => Detail::File { path: invocation.module_file()? },
        GetFunction => Detail::Lookup { name: invocation.string(2)? },
        GetVariable => Detail::Lookup { name: invocation.string(3)? },
        _ if code == Code::OUT_OF_MEMORY => allocation(0),
        Other if invocation.call == Call::cuTexObjectCreate => {
            let device = driver::current_device()?;
            let attribute = |which| driver::device_attribute(device, which).ok()?.try_into().ok();
            Detail::Texture(TextureMemory::of(invocation.pointee(1)?, attribute)?)
        }
        _ => Detail::Transfer(transfers::describe(invocation)?),
    })
}

fn allocation(bytes: u64) -> Detail {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the pointers are to locals. On failure both stay zero, which means unknown.
    let _ = unsafe { cuda().cuMemGetInfo_v2(&mut free, &mut total) };
    Detail::Allocation { bytes, free: free as u64, total: total as u64 }
}
