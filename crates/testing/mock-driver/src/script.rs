//! The kernels of `kernels.cu`, acted out one thread after another.

use crate::fault::{Fault, Site};
use culprit_cuda_abi::Code;
use culprit_sim_device::{DeviceMemory, Launch, Outcome, Span};
use std::time::Duration;

pub fn run(launch: &Launch, memory: &DeviceMemory) -> Result<Outcome, Fault> {
    let name = culprit_images::signature::short_name(&launch.kernel().name.to_string_lossy());
    let arguments: Vec<u64> =
        (0..launch.kernel().parameters.len()).map(|index| widen(launch.argument(index))).collect();
    let threads = |n: u64| {
        let launched = u64::from(launch.grid[0]) * u64::from(launch.block[0]);
        (0..launched.min((n as i32).max(0) as u64)).map(|i| Thread { i, memory })
    };
    match (name.rsplit("::").next().unwrap_or_default(), &arguments[..]) {
        ("fill", &[x, n]) => threads(n).try_for_each(|thread| thread.store(x, thread.i, thread.i as f32 * 0.5))?,
        ("scatter", &[out, index, n]) => {
            threads(n).try_for_each(|thread| thread.store(out, thread.index(index)? as u64, 1.0))?;
        }
        ("gather", &[table, index, out, n]) => threads(n).try_for_each(|thread| {
            let value = thread.load(1, table, thread.index(index)? as u64)?;
            thread.store(out, thread.i, f32::from_le_bytes(value))
        })?,
        ("fill_rows", &[rows, n]) => threads(n).try_for_each(|thread| {
            let row = u64::from_le_bytes(thread.load(0, rows, thread.i)?);
            thread.store(row, 0, 1.0)
        })?,
        ("require_small", &[index, n]) => {
            let mut failed = Vec::new();
            for thread in threads(n) {
                failed.extend((thread.index(index)? >= n as i32).then_some(thread.i));
            }
            if !failed.is_empty() {
                return Err(Fault { code: Code::ASSERT, site: Site::Assertion, address: 0, threads: failed });
            }
        }
        ("raise_error", &[code]) if code != 0 => return Ok(Outcome::Faulted(Code(code as u32))),
        ("spin", &[milliseconds]) => {
            let time = u64::try_from(milliseconds as i32).map_or(Duration::MAX, Duration::from_millis);
            return Ok(Outcome::Running(Box::new(move |_| std::thread::sleep(time))));
        }
        _ => {}
    }
    Ok(Outcome::Finished)
}

fn widen(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

struct Thread<'a> {
    /// `blockIdx.x * blockDim.x + threadIdx.x`.
    i: u64,
    memory: &'a DeviceMemory,
}

impl Thread<'_> {
    fn element(&self, site: Site, array: u64, index: u64, bytes: usize) -> Result<Span, Fault> {
        let address = array.wrapping_add(index.wrapping_mul(bytes as u64));
        let fault = |code| Fault { code, site, address, threads: vec![self.i] };
        if !address.is_multiple_of(bytes as u64) {
            return Err(fault(Code::MISALIGNED_ADDRESS));
        }
        self.memory.span(address, bytes, matches!(site, Site::Store)).ok_or_else(|| fault(Code::ILLEGAL_ADDRESS))
    }

    /// `array[index]`, as the kernel's `nth` load.
    fn load<const N: usize>(&self, nth: usize, array: u64, index: u64) -> Result<[u8; N], Fault> {
        let mut value = [0; N];
        self.element(Site::Load(nth), array, index, N)?.read(0, &mut value);
        Ok(value)
    }

    /// `index[i]`, with which every kernel that has one starts.
    fn index(&self, index: u64) -> Result<i32, Fault> {
        self.load(0, index, self.i).map(i32::from_le_bytes)
    }

    fn store(&self, array: u64, index: u64, value: f32) -> Result<(), Fault> {
        self.element(Site::Store, array, index, 4).map(|span| span.write(0, &value.to_le_bytes()))
    }
}
