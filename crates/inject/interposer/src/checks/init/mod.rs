//! The host's half of `--for init`: new memory is unwritten until a copy or a fill writes it.
//!
//! Whatever may write a buffer unseen ends the tracking of that buffer, so that a doubt never becomes an alarm.

mod blocks;
mod scans;
mod tables;

use super::kernels::{architecture, compile};
use super::launches::LOWEST_MEMORY;
use super::state::CheckState;
use super::{CheckedCall, Checker, OLD_LAUNCHES, products};
use crate::driver::{self, cuda};
use crate::process::Process;
use crate::record::hooks::{launches, transfers, unknown};
use culprit_check_abi::{Check, MARK, ShadowMap};
use culprit_cuda_abi::types::{Address, Handle, KernelNode, Ordinal};
use culprit_cuda_abi::{Call, Code, Role, answer};
use culprit_journal::event::Event;
use culprit_journal::instrumenter::{Answer, RequestKind};
pub use scans::Scans;
use std::ops::Range;

const BLOCK: u32 = 256;
const MOST_BLOCKS: u64 = 1024;

/// What is to happen to some of the shadow's bits.
enum Change {
    Unwritten,
    Written,
    /// The number goes to this place if any is set.
    None {
        answer: Address,
        number: u32,
    },
}

impl Checker {
    /// Takes every buffer to be written, because of the call of this name.
    pub fn trust_all(&self, process: &Process, call: &str) {
        if process.selected.has(Check::Init) {
            self.regions.lock().untrack(0..Address::MAX, process.mailbox());
            report_untracked(process, format!("culprit cannot see what `{call}` writes or lets others write"));
        }
    }

    /// For work in `stream` that writes all of a range.
    pub(super) fn note_written(&self, process: &Process, range: Range<Address>, stream: Handle) {
        self.mark_if_new(process, range.start, stream);
        let Some(device) = self.tracker_of(range.start) else { return };
        let state = self.states.find(driver::current_context()).filter(|it| it.context.device == device);
        let state = state.filter(|_| !process.captures.includes(stream));
        match state.map(|it| mark(process, &it, range.clone(), Change::Written, stream)) {
            Some(Ok(())) => self.regions.lock().fill(range),
            _ => self.trust(process, range.start),
        }
    }

    /// For work in `stream` that reads from here. Gives the table of the shadow that says what has been written, if one does.
    pub(super) fn note_read(&self, process: &Process, start: Address, stream: Handle) -> Option<Address> {
        self.mark_if_new(process, start, stream);
        let (device, state) = (self.tracker_of(start)?, self.states.find(driver::current_context())?);
        let is_filled = self.regions.lock().around(start)?.1.is_filled;
        (state.context.device == device && !is_filled).then(|| state.shadow_table(ShadowMap::Init).ok())?
    }

    /// The device whose shadow follows the buffer at this address.
    fn tracker_of(&self, address: Address) -> Option<Ordinal> {
        self.regions.lock().around(address).and_then(|(_, it)| it.is_tracked.then_some(it.device))
    }

    /// Takes the buffer that holds this address to be written.
    fn trust(&self, process: &Process, address: Address) {
        self.regions.lock().untrack(address..address.saturating_add(1), process.mailbox());
    }

    /// For a call that may have put new memory where freed buffers were, and may have freed those that start here.
    pub fn forget_buffers(&self, process: &Process, starts: &[Address]) {
        let (mut regions, since) = (self.regions.lock(), process.recorder.position());
        regions.forget_gone();
        let live = Vec::from_iter(starts.iter().filter(|start| regions.at(**start).is_some_and(|it| it.died == 0)));
        live.iter().for_each(|&&start| _ = regions.remove(start..start + 1, process.mailbox()));
        drop(regions);
        for &address in live {
            process.recorder.record(Some(Call::UNKNOWN), Event::Freed { address, bytes: 0, since, stream: None });
        }
    }
}

fn report_untracked(process: &Process, why: String) {
    unknown::leave_out(process, "unwritten bytes of the buffers that existed then, for --for init".into(), why);
}

/// Queues a change of the shadow's bits.
fn mark(
    process: &Process,
    state: &CheckState,
    range: Range<Address>,
    change: Change,
    stream: Handle,
) -> Result<(), Code> {
    let load = || {
        let reply = process.instrumenter.ask(&Vec::new(), architecture(), RequestKind::Marker);
        let Answer::Ptx(ptx) = reply else { return Err(Code::NOT_SUPPORTED) };
        let (module, name) = (compile(ptx).map_err(|(code, _)| code)?, [MARK, "\0"].concat());
        // SAFETY: the module is live, and the pointers are to locals.
        answer(|function| unsafe { cuda().cuModuleGetFunction(function, module, name.as_ptr().cast()) })
    };
    let function = (*state.marker.get_or_init(|| driver::relaxed(load)))?;
    let table = state.shadow_table(ShadowMap::Init)?;
    let (answer, number) = if let Change::None { answer, number } = change { (answer, number) } else { (0, 0) };
    let words = [
        table,
        range.start,
        range.end - range.start,
        matches!(change, Change::Unwritten).into(),
        answer,
        number.into(),
    ];
    let blocks = (words[2] / 32 / u64::from(BLOCK) + 1).min(MOST_BLOCKS) as u32;
    let arguments = words.each_ref().map(|word| std::ptr::from_ref(word).cast());
    // SAFETY: the kernel takes these arguments, and the program has named the stream.
    driver::relaxed(|| unsafe {
        cuda().cuLaunchKernel(function, blocks, 1, 1, BLOCK, 1, 1, 0, stream, arguments.as_ptr(), std::ptr::null())
    })
}

impl CheckedCall<'_> {
    pub(super) fn tracks_writes(&self) -> bool {
        self.process.selected.has(Check::Init)
    }

    /// After an allocation that has succeeded.
    pub(super) fn track(&self) {
        let (Self { process, checker, invocation, .. }, [_, bytes, third, fourth, ..]) = (*self, self.words);
        let (bytes, stream) = match invocation.call.role() {
            Role::Alloc => (bytes, None),
            Role::AllocPitch => (invocation.pointee::<u64>(1).unwrap_or_default().saturating_mul(fourth), None),
            Role::AllocAsync => (bytes, Some(invocation.stream(third))),
            Role::AllocFromPool if process.pools.is_on_device(third) => (bytes, Some(invocation.stream(fourth))),
            // The host writes the other kinds by itself.
            _ => return tables::meet(invocation.output(), bytes),
        };
        let range = invocation.output()..invocation.output().saturating_add(bytes);
        if range.is_empty() || stream.is_some_and(|stream| process.captures.includes(stream)) {
            return;
        }
        tables::meet(range.start, bytes);
        let Ok(state) = checker.state(process) else { return };
        let has_shadow = state.shadow_table(ShadowMap::Init).is_ok()
            && checker.shadow(process, &state, ShadowMap::Init, std::slice::from_ref(&range));
        let wait = || if stream.is_none() { driver::relaxed(|| state.wait()) } else { Ok(()) };
        if has_shadow
            && mark(process, &state, range.clone(), Change::Unwritten, stream.unwrap_or(state.stream)).is_ok()
            && wait().is_ok()
        {
            checker.regions.lock().marked.insert(range.start, state.context.device);
        }
    }

    /// Before any call.
    pub(super) fn note_writes(&self) {
        let (Self { process, invocation, .. }, words) = (*self, self.words);
        let (role, name) = (invocation.call.role(), invocation.call.name());
        let transfer = transfers::describe(invocation);
        transfer.iter().for_each(|transfer| self.note_copied_addresses(transfer));
        let pitched_fill =
            name.strip_prefix("cuMemsetD2D").and_then(|it| it.trim_end_matches("Async").parse::<u64>().ok());
        let (start, bytes) = match (transfer.and_then(|transfer| transfer.destination), pitched_fill) {
            (Some(to), _) => (to.address, to.span),
            (None, Some(bits)) => {
                let [start, pitch, _, width, height, ..] = words;
                let rows = pitch.saturating_mul(height.saturating_sub(1));
                (start, rows.saturating_add(width.saturating_mul(bits / 8)))
            }
            (None, None) => return self.note_other_writes(role, name),
        };
        let stream = invocation.stream(transfers::stream_index(invocation).map_or(0, |index| words[index]));
        self.checker.note_written(process, start..start.saturating_add(bytes), stream);
    }

    fn note_other_writes(&self, role: Role, name: &str) {
        let is_node = name.starts_with("cuGraph")
            && ["Memcpy", "Memset", "MemOp", "AddNode", "NodeSetParams"].iter().any(|it| name.contains(it));
        match self.invocation.call {
            Call::cuIpcGetMemHandle | Call::cuMemPoolExportPointer => self.trust(self.words[1]),
            // A network card is about to be given the buffer.
            Call::cuPointerSetAttribute => self.trust(self.words[2]),
            Call::cuLogicalEndpointBindAddr => self.trust(self.words[3]),
            _ if name.starts_with("cuStreamWriteValue") => {
                self.note_stored([self.words[2]]);
                self.trust(self.words[1]);
            }
            _ if role == Role::LaunchGraph => self.trust_for_graphs(),
            _ if role == Role::EnablePeer => {
                let (what, why) = ("unwritten bytes of global memory, for --for init", "another GPU may write them");
                unknown::leave_out(self.process, what.into(), why.into());
            }
            _ if (role == Role::OtherCopy && !name.contains("toA") && !name.contains("toH"))
                || name.starts_with("cuStreamBatchMemOp")
                || name.starts_with("cuMemBatchDecompress")
                || OLD_LAUNCHES.contains(&self.invocation.call)
                || (is_node && !name.contains("Get") && !name.contains("Kernel")) =>
            {
                self.trust_all();
            }
            _ => {}
        }
    }

    fn trust(&self, address: Address) {
        self.checker.trust(self.process, address);
    }

    pub(super) fn trust_all(&self) {
        self.checker.trust_all(self.process, self.invocation.call.name());
    }

    /// Each eight bytes of a launch's arguments. An old driver does not say what they are.
    fn argument_words(&self, node: &KernelNode) -> Option<Vec<Address>> {
        // SAFETY: the driver is about to read the same pointers.
        let launch = unsafe { launches::read(self.process, node) };
        let is_unknown = launch.arguments.is_empty()
            && !node.parameters.is_null()
            && driver::function(Call::cuFuncGetParamInfo).is_none();
        (!is_unknown).then(|| launch.words().collect())
    }

    /// An unchecked kernel is taken to write whatever it is given, and whatever it can load the address of.
    /// A graph's kernel has no `stream`.
    pub(super) fn trust_arguments(&self, node: &KernelNode, stream: Option<Handle>) {
        if self.tracks_writes() {
            let Some(words) = self.argument_words(node) else { return self.trust_all() };
            // A product's matrices are dealt with as it is called, and it has no tables of pointers.
            let others = words.iter().filter(|word| **word >= LOWEST_MEMORY && !products::is_in_matrix(**word));
            others.for_each(|word| self.checker.trust_in(self.process, *word, stream));
            if !products::is_under_way() {
                self.trust_stored(&words);
            }
        }
    }
}
