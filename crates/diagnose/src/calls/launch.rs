//! A launch that the driver refused.

use crate::{Diagnoser, FailedCall};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::launch::Shape;
use culprit_cuda_abi::types::Handle;
use culprit_journal::event::{Device, KernelNeeds};
use culprit_report::words::{bytes, counted, grouped, triple};
use culprit_report::{Finding, Kind};

const WARP: u64 = 32;
const AXES: [char; 3] = ['x', 'y', 'z'];

/// What is wrong, to follow the kernel's name, and what to do.
type Problem = (String, String);

impl Diagnoser<'_> {
    /// Also says whether the dimensions themselves are impossible.
    pub(super) fn invalid_launch(
        &self,
        failed: &FailedCall,
        kernel: Handle,
        shape: Shape,
        needs: Option<KernelNeeds>,
    ) -> (Finding, bool) {
        let kernel = self.state.work.kernel(kernel);
        let (name, code) = (kernel.short_name(), failed.failure.code.unwrap_or_default());
        let device = failed.failure.device.and_then(|device| self.state.device(device));
        let impossible = device.and_then(|device| dimensions(shape, device, needs));
        let is_impossible = impossible.is_some();
        let (problem, fix) = impossible.or_else(|| resources(shape, device?, needs?, code)).unzip();
        let problem = problem.unwrap_or_else(|| format!("could not be launched{}", super::reason(failed, code)));
        let mut finding =
            Finding::new(Kind::InvalidLaunch, format!("`{name}` {problem}")).label("the kernel did not run");
        finding.help.extend(fix);
        finding.details.kernel = self.describe_kernel(&kernel.name, Some(&failed.origin));
        let (grid, block, shared) = (triple(shape.grid), triple(shape.block), bytes(shape.shared_bytes.into()));
        let asked = format!("it asked for grid {grid}, block {block} and {shared} of dynamic shared memory");
        (finding.note(asked), is_impossible)
    }
}

fn volume(size: [u32; 3]) -> u64 {
    size.iter().fold(1, |volume: u64, extent| volume.saturating_mul((*extent).into()))
}

/// The same threads in the largest blocks that fit.
fn refit(shape: Shape, most_threads: u32) -> String {
    let blocks = volume(shape.grid).saturating_mul(volume(shape.block)).div_ceil(most_threads.max(1).into());
    let (threads, blocks) = (counted(most_threads.into(), "thread"), counted(blocks, "block"));
    format!("the largest block that fits has {threads}: {blocks} of that size cover the same threads")
}

fn dimensions(shape: Shape, device: &Device, needs: Option<KernelNeeds>) -> Option<Problem> {
    let sizes = [("grid", shape.grid, device.max_grid), ("block", shape.block, device.max_block)];
    if let Some((what, size, _)) = sizes.iter().find(|(_, size, _)| size.contains(&0)) {
        let fix = "round the count up, as in (n + block - 1) / block, and skip the launch when n is 0";
        return Some((format!("was launched with an empty {what} {}", triple(*size)), fix.into()));
    }
    let threads = volume(shape.block);
    if threads > device.max_threads.into() {
        let (asked, most) = (counted(threads, "thread"), grouped(device.max_threads.into()));
        let problem = format!("was launched with {asked} per block, and the limit is {most}");
        return Some((problem, refit(shape, needs.map_or(device.max_threads, |needs| needs.max_threads))));
    }
    sizes.iter().find_map(|(what, size, limit)| {
        let axis = (0..3).find(|axis| size[*axis] > limit[*axis])?;
        let (asked, most) = (grouped(size[axis].into()), grouped(limit[axis].into()));
        let problem = format!("was launched with a {what} of {asked} along {}, and the limit is {most}", AXES[axis]);
        let largest = triple(*limit);
        let fix = format!("the largest {what} is {largest}: put the long dimension along x, or loop inside the kernel");
        Some((problem, fix))
    })
}

fn resources(shape: Shape, device: &Device, needs: KernelNeeds, code: Code) -> Option<Problem> {
    let threads = volume(shape.block);
    if threads > needs.max_threads.into() {
        // Each warp's registers come in units of eight a thread.
        let registers = u64::from(needs.registers).next_multiple_of(8) * threads.next_multiple_of(WARP);
        let (asked, fix) = (counted(threads, "thread"), refit(shape, needs.max_threads));
        if code == Code::LAUNCH_OUT_OF_RESOURCES || registers > device.max_registers.into() {
            let each = counted(needs.registers.into(), "register");
            let [total, most] = [u64::from(needs.registers) * threads, device.max_registers.into()].map(grouped);
            let problem = format!("needs {each} × {asked} = {total} registers per block, and the limit is {most}");
            return Some((problem, format!("{fix}; or limit its registers with __launch_bounds__({threads})")));
        }
        let most = grouped(needs.max_threads.into());
        return Some((format!("was launched with {asked} per block, and its __launch_bounds__ allow {most}"), fix));
    }
    if shape.shared_bytes > needs.max_dynamic_shared_bytes {
        let (asked, allowed) = (bytes(shape.shared_bytes.into()), bytes(needs.max_dynamic_shared_bytes.into()));
        let most = device.max_shared_bytes.saturating_sub(needs.static_shared_bytes);
        let largest = bytes(most.into());
        let fix = match shape.shared_bytes {
            asked if asked <= most => format!(
                "allow it first: cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {asked})"
            ),
            _ => format!("the most that this card can give the kernel is {largest}, after cudaFuncSetAttribute"),
        };
        return Some((format!("was launched with {asked} of dynamic shared memory, and its limit is {allowed}"), fix));
    }
    let resident = u64::from(needs.resident_blocks?) * u64::from(device.multiprocessors);
    (code == Code::COOPERATIVE_LAUNCH_TOO_LARGE).then(|| {
        let blocks = counted(volume(shape.grid), "block");
        let problem = format!("was launched cooperatively with {blocks}, which cannot all run at once");
        (problem, format!("the largest grid that fits has {}: loop inside the kernel", counted(resident, "block")))
    })
}
