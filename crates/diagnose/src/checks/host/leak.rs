//! Allocations that the program never freed, by the line that made them.

use super::Findings;
use crate::process_state::Buffer;
use crate::{Diagnoser, library};
use culprit_cuda_abi::Role;
use culprit_journal::event::Memory;
use culprit_report::{Finding, Kind, Site, words};
use std::collections::{BTreeMap, BTreeSet};

/// More lines than this are summed up in one note.
const MOST_LINES: usize = 100;

impl Diagnoser<'_> {
    pub(super) fn leaks(&self, findings: &mut Findings) {
        if self.state.incomplete {
            return findings.unchecked("leaks", "the records of some frees may have been lost");
        }
        // The end of a context takes its memory along, which frees nothing in a program that goes on.
        let ends = [Role::DestroyContext, Role::ReleasePrimary, Role::ResetPrimary];
        let ended_with_context = |buffer: &&Buffer| {
            buffer.freed.as_ref().and_then(|freed| freed.call).is_some_and(|call| ends.contains(&call.role()))
        };
        let buffers = &self.state.buffers;
        let (mut lines, mut caching_libraries) = (BTreeMap::<_, Vec<&Buffer>>::new(), BTreeSet::new());
        let unfreed = buffers.live().chain(buffers.freed().filter(ended_with_context));
        for buffer in unfreed.filter(|buffer| release(buffer).is_some()) {
            let trace = self.trace(&buffer.allocated);
            let caller = trace.caller.as_ref().map(|object| String::from_utf8_lossy(&object.path));
            let is_librarys = |path: &str| library::is_object(path) || library::of_extension(path).is_some();
            let runtime_call = trace.runtime_call.as_deref().unwrap_or("alloc").to_lowercase();
            match (trace.sites.first(), caller) {
                // The runtime's own.
                _ if !runtime_call.contains("alloc") => {}
                // CUB allocates only for its caching allocator.
                _ if trace.library.as_deref() == Some("CUB") => caching_libraries.extend(trace.library.clone()),
                (_, Some(path)) if is_librarys(&path) && trace.library.is_some() => {
                    caching_libraries.extend(trace.library.clone())
                }
                (Some(Site { file, line: Some(line), .. }), _) => {
                    lines.entry((file.clone(), u64::from(*line))).or_default().push(buffer)
                }
                // With no line, calls are told apart by their return addresses.
                _ => lines.entry((None, buffer.allocated.stack_id().0)).or_default().push(buffer),
            }
        }
        let total = |buffers: &[&Buffer]| buffers.iter().map(|buffer| buffer.allocation.bytes).sum::<u64>();
        let mut lines: Vec<Vec<&Buffer>> = lines.into_values().collect();
        lines.iter_mut().for_each(|buffers| buffers.sort_by_key(|buffer| buffer.number));
        lines.sort_by_key(|buffers| (std::cmp::Reverse(total(buffers)), buffers[0].number));
        for buffers in lines.iter().take(MOST_LINES) {
            findings.add(self.leak(buffers, total(buffers)), &buffers[0].number.to_string());
        }
        if let Some(rest) = lines.get(MOST_LINES..).filter(|rest| !rest.is_empty()) {
            let bytes = words::bytes(rest.iter().map(|buffers| total(buffers)).sum());
            let what = format!("leaks of {bytes} from {}", words::counted(rest.len() as u64, "more line"));
            findings.unchecked(what, "only the largest are listed");
        }
        for library in caching_libraries {
            let why = "a library keeps memory for reuse, so what it holds at exit says nothing";
            findings.unchecked(format!("leaks of what {library} allocated"), why);
        }
    }

    fn leak(&self, buffers: &[&Buffer], bytes: u64) -> Finding {
        let (first, count) = (buffers[0], buffers.len() as u64);
        let (trace, name) = (self.trace(&first.allocated), self.name(first));
        let sort = match first.allocation.memory {
            Memory::Pinned => "pinned host memory",
            Memory::Managed => "managed memory",
            _ => "device memory",
        };
        let amount = format!("{} of {sort}", words::bytes(bytes));
        let message = match count {
            1 => format!("`{name}` was never freed: {amount}"),
            _ => format!("{} from one place were never freed: {amount}", words::counted(count, "allocation")),
        };
        let (runtime, driver) = release(first).unwrap_or_default();
        let mut finding = Finding::new(Kind::Leak, message).warning().help(match &trace.library {
            Some(library) => format!("destroy the {library} object that owns it"),
            None if trace.runtime_call.is_some() => format!("release it with {runtime} when it is no longer needed"),
            None => format!("release it with {driver} when it is no longer needed"),
        });
        if let Some(end) = &first.freed
            && !self.trace(end).internal
        {
            finding = finding.note(format!("only the end of its context released it, {}", self.by(end)));
        }
        let callers: BTreeSet<String> =
            buffers.iter().filter_map(|buffer| Some(self.trace(&buffer.allocated).sites.get(1)?.describe())).collect();
        if callers.len() > 1 {
            let listed = callers.iter().take(8).cloned().collect::<Vec<_>>().join("; ");
            finding = finding
                .note(format!("it was reached from {}: {listed}", words::counted(callers.len() as u64, "place")));
        }
        finding.details.buffer = Some(culprit_report::Buffer { freed: None, ..self.describe_buffer(first) });
        finding.details.count = (count > 1).then_some(count);
        let shown = if callers.len() > 1 { trace.sites.len().min(1) } else { trace.sites.len() };
        self.place(&mut finding, &trace.sites[..shown]);
        finding.label("allocated here")
    }
}

/// The runtime's and the driver's call that free the buffer, if it is the program's to free.
fn release(buffer: &Buffer) -> Option<(&'static str, &'static str)> {
    Some(match buffer.allocated.call?.role() {
        Role::Alloc | Role::AllocPitch | Role::AllocManaged => ("cudaFree", "cuMemFree"),
        Role::AllocHost => ("cudaFreeHost", "cuMemFreeHost"),
        // A graph's allocations are freed by its nodes, which the process state does not see run.
        Role::AllocAsync | Role::AllocFromPool if buffer.allocation.memory != Memory::Graph => {
            ("cudaFreeAsync", "cuMemFreeAsync")
        }
        Role::Map => ("cuMemUnmap", "cuMemUnmap and cuMemRelease"),
        _ => return None,
    })
}
