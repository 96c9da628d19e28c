//! The calls that work before `cuInit`, and finding a call by name.

use crate::boundary::{In, Out, Symbol};
use crate::engine::{DUMP_SETTINGS, engine};
use crate::state::{close_on_exit_and_fork, new_handle};
use crate::{Result, code, context, device, memory, require, settings, work};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Handle, core_dump};
use culprit_os::files::path_from;
use culprit_os::sync::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};

pub const VERSION: i32 = 13000;
const PER_THREAD_STREAM: u64 = 2;
const LOG_LEVEL_ERROR: i32 = 0;

const ALL: &[&[Symbol]] = &[
    SYMBOLS,
    code::attached::SYMBOLS,
    code::function::SYMBOLS,
    code::launch::SYMBOLS,
    code::link::SYMBOLS,
    code::module::SYMBOLS,
    code::occupancy::SYMBOLS,
    code::staged::SYMBOLS,
    context::SYMBOLS,
    device::SYMBOLS,
    memory::allocate::SYMBOLS,
    memory::array::SYMBOLS,
    memory::copy::SYMBOLS,
    memory::fill::SYMBOLS,
    memory::graph::SYMBOLS,
    memory::hints::SYMBOLS,
    memory::ipc::SYMBOLS,
    memory::mapped::SYMBOLS,
    memory::pointer::SYMBOLS,
    memory::pool::SYMBOLS,
    memory::texture::SYMBOLS,
    settings::SYMBOLS,
    work::attributes::SYMBOLS,
    work::capture::SYMBOLS,
    work::conditional::SYMBOLS,
    work::event::SYMBOLS,
    work::executable::SYMBOLS,
    work::graph::SYMBOLS,
    work::node::SYMBOLS,
    work::objects::SYMBOLS,
    work::stream::SYMBOLS,
    work::values::SYMBOLS,
];

/// The CUDA version that introduced a variant, where an older one with other parameters is still in use.
const INTRODUCED: &[(i32, &[&str])] = &[
    (11030, &["cuStreamGetCaptureInfo_v2"]),
    (11040, &["cuCtxCreate_v3"]),
    (12000, &["cuGetProcAddress_v2", "cuGraphAddKernelNode_v2", "cuGraphExecUpdate_v2"]),
    (12000, &["cuGraphExecKernelNodeSetParams_v2", "cuGraphKernelNodeGetParams_v2", "cuGraphKernelNodeSetParams_v2"]),
    (12020, &["cuMemAdvise_v2", "cuMemPrefetchAsync_v2"]),
    (12030, &["cuGraphAddDependencies_v2", "cuGraphAddNode_v2", "cuGraphGetEdges_v2", "cuGraphRemoveDependencies_v2"]),
    (12030, &["cuGraphNodeGetDependencies_v2", "cuGraphNodeGetDependentNodes_v2"]),
    (12030, &["cuStreamGetCaptureInfo_v3", "cuStreamUpdateCaptureDependencies_v2"]),
    (12050, &["cuCtxCreate_v4", "cuStreamGetCtx_v2"]),
    (13000, &["cuCtxGetDevice_v2", "cuCtxSynchronize_v2", "cuMemcpyBatchAsync_v2"]),
];

/// The address of the call exported under exactly this name.
pub fn symbol(name: &str) -> Option<*const c_void> {
    let own = ALL.iter().copied().flatten().find(|(symbol, _)| *symbol == name);
    own.map(|(_, address)| *address).or_else(|| engine().ok()?.symbol(name))
}

/// The newest variant of `name` that a program built for CUDA `version` knows.
fn variant(name: &str, version: i32, flags: u64) -> Option<*const c_void> {
    let streams: &[&str] = if flags & PER_THREAD_STREAM == 0 { &[""] } else { &["_ptsz", "_ptds", ""] };
    let is_too_new = |name: &str| INTRODUCED.iter().any(|(since, names)| *since > version && names.contains(&name));
    let variants = ["_v4", "_v3", "_v2", ""].iter().map(|suffix| format!("{name}{suffix}"));
    let exported = |name: String| streams.iter().find_map(|suffix| symbol(&format!("{name}{suffix}")));
    variants.filter(|name| !is_too_new(name)).find_map(exported)
}

/// Hands out a string that C may keep for ever.
fn describe(out: Out<*const c_char>, text: Option<&'static str>) -> Result {
    static TEXTS: Mutex<BTreeMap<&str, CString>> = Mutex::new(BTreeMap::new());
    out.set(std::ptr::null())?;
    let text = text.ok_or(Code::INVALID_VALUE)?;
    let mut texts = TEXTS.lock();
    out.set(texts.entry(text).or_insert_with(|| CString::new(text).unwrap_or_default()).as_ptr())
}

type LogCallback = extern "C" fn(user: usize, level: i32, message: *const u8, length: usize);

#[derive(Clone, Copy)]
pub struct Logger(LogCallback, usize);

pub fn log_failure(loggers: &[Logger], call: &str, code: Code) {
    for Logger(callback, user) in loggers.iter().filter(|_| code != Code::NOT_READY) {
        let message = format!("Returning {} ({}) from {call}\n\0", code.0, code.driver_name().unwrap_or("unknown"));
        callback(*user, LOG_LEVEL_ERROR, message.as_ptr(), message.len() - 1);
    }
}

exports! {
    before_init:

    fn [cuInit](sim, flags: u32) {
        require(flags == 0)?;
        if sim.devices.is_empty() {
            engine()?.start()?;
            sim.memory.exclusive.applies = !device::has_concurrent_managed_access()?;
            sim.devices = device::from_environment()?;
            close_on_exit_and_fork();
        }
        Ok(())
    }

    fn [cuDriverGetVersion](_sim, version: Out<i32>) {
        version.set(VERSION)
    }

    fn [cuGetErrorName](_sim, code: Code, name: Out<*const c_char>) {
        describe(name, if code.is_ok() { Some("CUDA_SUCCESS") } else { code.driver_name() })
    }

    fn [cuGetErrorString](_sim, code: Code, text: Out<*const c_char>) {
        describe(text, if code.is_ok() { Some("no error") } else { code.driver_name().and(code.text()) })
    }

    fn [cuGetProcAddress](_sim, name: In<u8>, function: Out<*const c_void>, version: i32, flags: u64) {
        let found = variant(&name.text()?.to_string_lossy(), version, flags);
        function.set(found.unwrap_or_default())?;
        found.map(drop).ok_or(Code::NOT_FOUND)
    }

    fn [cuGetProcAddress_v2](
        _sim, name: In<u8>, function: Out<*const c_void>, version: i32, flags: u64, not_found: Out<u32>,
    ) {
        let found = variant(&name.text()?.to_string_lossy(), version, flags);
        not_found.offer(found.is_none().into());
        function.set(found.unwrap_or_default())
    }

    fn [cuLogsRegisterCallback](sim, callback: Option<LogCallback>, user: usize, out: Out<Handle>) {
        let handle = new_handle();
        sim.loggers.insert(handle, Logger(callback.ok_or(Code::INVALID_VALUE)?, user));
        out.offer(handle);
        Ok(())
    }

    fn [cuLogsUnregisterCallback](sim, handle: Handle) {
        require(sim.loggers.remove(&handle).is_some())
    }

    fn [cuCoredumpSetAttributeGlobal](_sim, attribute: i32, value: In<u8>, bytes: In<usize>) {
        let value = value.bytes(bytes.get()?)?;
        let until_nul = || value.split(|&byte| byte == 0).next().unwrap_or(value);
        let mut settings = DUMP_SETTINGS.lock().clone();
        match (attribute, value) {
            (core_dump::ENABLE_ON_EXCEPTION, &[enabled]) => settings.enabled = enabled != 0,
            (core_dump::GENERATION_FLAGS, &[a, b, c, d]) => settings.flags = u32::from_ne_bytes([a, b, c, d]),
            (core_dump::FILE, _) => settings.file = Some(path_from(until_nul()).into()),
            _ => return Err(Code::INVALID_VALUE),
        }
        if !engine()?.supports_dumps() {
            return Err(Code::NOT_SUPPORTED);
        }
        *DUMP_SETTINGS.lock() = settings;
        Ok(())
    }
}
