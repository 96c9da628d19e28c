//! Versions, and the ways through to the driver.

use crate::boundary::{self, Out, Word};
use crate::release::{self, Release};
use crate::{Result, driver};

const PER_THREAD_STREAM: u64 = 2;

fn entry_point(name: Word, out: Word, version: i32, flags: u64, status: Word) -> Result {
    driver::start()?;
    let flags = if flags == 0 && boundary::is_per_thread() { PER_THREAD_STREAM } else { flags };
    cu!(cuGetProcAddress_v2(name, out, version, flags, status))
}

exports! {
    fn [cudaRuntimeGetVersion](out: Out<i32>) {
        out.set(release::newest().version())
    }

    /// Zero means that there is no driver.
    fn [cudaDriverGetVersion](out: Out<i32>) {
        out.set(0)?;
        cu!(cuDriverGetVersion(out)).or(Ok(()))
    }

    fn [cudaGetDriverEntryPoint cudaGetDriverEntryPoint_ptsz](name: Word, out: Word, flags: u64, status: Word) {
        let status = if release::since(Release::Cuda12) { status } else { 0 };
        entry_point(name, out, release::newest().version(), flags, status)
    }

    fn [cudaGetDriverEntryPointByVersion cudaGetDriverEntryPointByVersion_ptsz](
        name: Word, out: Word, version: i32, flags: u64, status: Word,
    ) {
        entry_point(name, out, version, flags, status)
    }
}

forward! {
    [cudaProfilerStart] = cuProfilerStart();
    [cudaProfilerStop] = cuProfilerStop();
    [cudaLogsRegisterCallback] = cuLogsRegisterCallback(callback, user, out);
    [cudaLogsUnregisterCallback] = cuLogsUnregisterCallback(callback);
    [cudaLogsCurrent] = cuLogsCurrent(out, flags);
    [cudaLogsDumpToFile] = cuLogsDumpToFile(position, path, flags);
    [cudaLogsDumpToMemory] = cuLogsDumpToMemory(position, buffer, bytes, flags);
}
