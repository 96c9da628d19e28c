//! Keeps a copy of `__device__` and `__constant__` variables in host memory, for a replay.
//!
//! After a fault no process can read a variable. So a launch that reads one is preceded, in its own stream, by a copy
//! of it, unless nothing can have changed it since the last copy. A fault stops the copies that are queued behind it.

use super::images::{Source, has_ptx};
use crate::checks::{architecture, managed};
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_check_abi::{Check, VariableUse};
use culprit_cuda_abi::answer;
use culprit_cuda_abi::types::{Address, HOST_ALLOC_PORTABLE, Handle};
use culprit_journal::event::{Event, Launch, Memory, Mirror};
use culprit_journal::host_checks::{HostEvent, NamedVariable};
use culprit_journal::instrumenter::{Answer, RequestKind};
use culprit_os::sync::Mutex;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// A variable up to this size is copied whenever it may have changed. Host memory is taken in pieces of this size too.
const SMALL: u64 = 1 << 20;
/// Copies of larger ones may move this much at first, and this much more each second: a few percent of the bus.
const ALLOWANCE: u64 = 2 << 30;
const ALLOWANCE_A_SECOND: f64 = 5e8;
/// Pinned host memory, for each context.
const MOST_BYTES: u64 = 512 << 20;
const MOST_SURVEYED: usize = 1024;
/// A larger module has too many kernels to lift, and is not even sent to the supervisor.
const LARGEST_WITHOUT_PTX: usize = 512 << 10;

#[derive(Clone, Copy)]
struct Use {
    address: Address,
    reads: bool,
    writes: bool,
}

#[derive(Default)]
struct Variable {
    symbol: String,
    bytes: u64,
    context: Handle,
    /// Its module or library, if a kernel has named it.
    owner: Option<Handle>,
    copy: Option<Address>,
    is_current: bool,

    escapes: bool,
    /// What the journal was last told: whether its copy is kept.
    announced: Option<bool>,
}

/// A context's host memory for copies. It ends with the context.
#[derive(Default)]
struct Arena {
    room: Range<Address>,
    taken: u64,
    /// By size.
    spare: HashMap<u64, Vec<Address>>,
}

type Kernels = HashMap<String, Vec<VariableUse>>;

#[derive(Default)]
struct State {
    /// By context and kernel.
    uses: HashMap<(Handle, Handle), Arc<[Use]>>,
    modules: HashMap<Handle, Arc<Kernels>>,
    variables: BTreeMap<Address, Variable>,
    /// What each node of each executable graph uses.
    graphs: HashMap<Handle, HashMap<Handle, Vec<Use>>>,
    arenas: HashMap<Handle, Arena>,
    /// The modules, one for each context, whose variables have all been looked up.
    surveyed: HashSet<Handle>,
    large_bytes_copied: u64,
}

pub struct Mirrors {
    state: Mutex<State>,
    started: Instant,
}

impl Default for Mirrors {
    fn default() -> Self {
        Self { state: Mutex::default(), started: Instant::now() }
    }
}

impl State {
    fn add(&mut self, address: Address, symbol: &str, bytes: u64) -> &mut Variable {
        let new =
            || Variable { symbol: symbol.into(), bytes, context: driver::current_context(), ..Default::default() };
        let variable = self.variables.entry(address).or_insert_with(new);
        if variable.symbol != symbol || variable.bytes != bytes {
            *variable = new();
        }
        variable
    }

    fn holder(&self, address: Address) -> Option<(Address, &Variable)> {
        let (start, variable) = self.variables.range(..=address).next_back()?;
        (address - start < variable.bytes).then_some((*start, variable))
    }
}

impl Mirrors {
    /// Learns from what the hooks record.
    pub fn observe(&self, process: &Process, event: &Event) {
        match event {
            Event::Allocated(it) if it.memory == Memory::Variable => {
                self.state.lock().add(it.address, it.name.as_deref().unwrap_or_default(), it.bytes);
            }
            Event::Copied(transfer) if let Some(to) = transfer.destination => {
                let mut state = self.state.lock();
                let below = state.variables.range_mut(..to.address.saturating_add(to.span)).rev();
                let written = below.take_while(|(start, it)| **start + it.bytes > to.address);
                written.for_each(|(_, it)| it.is_current = false);
            }
            Event::GraphDefined { graph } | Event::GraphDestroyed { graph } => {
                _ = self.state.lock().graphs.remove(graph)
            }
            Event::GraphKernel { graph, node, launch } => {
                let uses = self.uses_of(process, driver::current_context(), launch);
                if !uses.is_empty() {
                    self.state.lock().graphs.entry(*graph).or_default().insert(*node, uses);
                }
            }
            Event::ContextEnded { context, .. } => {
                let mut state = self.state.lock();
                state.uses.retain(|(own, _), _| own != context);
                state.variables.retain(|_, variable| variable.context != *context);
                state.arenas.remove(context);
                state.surveyed.clear();
            }
            _ => {}
        }
    }

    /// For a copy that the hooks cannot follow.
    pub fn doubt_all(&self) {
        self.state.lock().variables.values_mut().for_each(|variable| variable.is_current = false);
    }

    /// The module's handle, and those of its kernels, may be about to mean others.
    pub fn unload(&self, owner: Handle) {
        let State { uses, modules, variables, arenas, surveyed, .. } = &mut *self.state.lock();
        uses.clear();
        surveyed.clear();
        modules.remove(&owner);
        for (_, variable) in variables.extract_if(.., |_, variable| variable.owner == Some(owner)) {
            if let (Some(copy), Some(arena)) = (variable.copy, arenas.get_mut(&variable.context)) {
                arena.spare.entry(variable.bytes).or_default().push(copy);
            }
        }
    }

    pub fn before_launch(&self, process: &Process, context: Handle, launch: &Launch, stream: Handle) {
        let uses = self.uses_of(process, context, launch);
        if !uses.is_empty() {
            self.refresh(process, &uses, stream, |_| true);
        }
    }

    pub fn before_graph(&self, process: &Process, graph: Handle, stream: Handle) {
        let nodes = self.state.lock().graphs.get(&graph).map(|nodes| Vec::from_iter(nodes.values().flatten().copied()));
        if let Some(uses) = nodes {
            // One copy cannot show what a node reads after another has written it.
            let of = |address| uses.iter().filter(move |it| it.address == address);
            let can_tell = |address| of(address).count() == 1 || of(address).all(|it| !it.writes);
            self.refresh(process, &uses, stream, can_tell);
        }
        // The graph may hold copies too.
        self.doubt_all();
    }

    /// The variables that the kernel names, and those that its arguments point to.
    fn uses_of(&self, process: &Process, context: Handle, launch: &Launch) -> Vec<Use> {
        let key = (context, launch.kernel);
        let mut state = self.state.lock();
        if !state.uses.contains_key(&key) {
            drop(state);
            let named = driver::relaxed(|| self.look_up(process, context, launch.kernel)).unwrap_or_default();
            state = self.state.lock();
            state.uses.insert(key, named.into());
        }
        if state.variables.is_empty() {
            return Vec::new();
        }
        let holders = launch.words().filter_map(|word| state.holder(word));
        let given = holders.map(|(address, _)| Use { address, reads: true, writes: true });
        state.uses[&key].iter().copied().chain(given).collect()
    }

    fn look_up(&self, process: &Process, context: Handle, kernel: Handle) -> Option<Vec<Use>> {
        let is_small =
            |source: &Source| (1..=LARGEST_WITHOUT_PTX).contains(&source.iter().map(|it| it.bytes().len()).sum());
        let (owner, source) =
            process.images.of_kernel(kernel).filter(|(_, source)| has_ptx(source) || is_small(source))?;
        process.libraries.of(owner).is_none().then_some(())?;
        let known = self.state.lock().modules.get(&owner).cloned();
        let kernels = known.unwrap_or_else(|| {
            let kernels = match process.instrumenter.ask(&source, architecture(), RequestKind::Variables) {
                Answer::Variables(kernels) => Arc::new(Kernels::from_iter(kernels)),
                _ => Arc::default(),
            };
            self.state.lock().modules.entry(owner).or_insert(kernels).clone()
        });
        let all = kernels.get("")?;
        // SAFETY: the program is about to launch this handle, and the pointers are to locals.
        let module = unsafe {
            let function = answer(|out| cuda().cuKernelGetFunction(out, kernel)).unwrap_or(kernel);
            answer(|out| cuda().cuFuncGetModule(out, function)).ok()?
        };
        let find = |VariableUse { symbol, reads, writes, escapes }: &VariableUse| {
            let (address, bytes) = driver::variable(module, symbol).ok()?;
            // The runtime looks a managed one up only when the host first uses it, which may be after this launch.
            if process.claims.are_on() {
                managed::add_variable(process, owner, address, bytes);
            }
            let mut state = self.state.lock();
            let variable = state.add(address, symbol, bytes);
            (variable.owner, variable.escapes) = (Some(owner), variable.escapes || *escapes);
            Some(Use { address, reads: *reads, writes: *writes })
        };
        // NVIDIA's runtime gives the program a variable's address with no call that culprit sees, so an argument may
        // lead to any.
        if self.state.lock().surveyed.insert(module) {
            all.iter().take(MOST_SURVEYED).for_each(|variable| _ = find(variable));
        }
        let named = kernels.get(&process.kernels.name(kernel))?.iter();
        let found: Vec<_> = named.filter_map(|variable| Some((variable.symbol.clone(), find(variable)?))).collect();
        let uses = found.iter().map(|(_, it)| *it).collect();
        if process.selected.has(Check::Race) {
            let name =
                |(symbol, it): (String, Use)| NamedVariable { symbol, address: it.address, may_write: it.writes };
            let variables = found.into_iter().map(name).collect();
            process.note_host_event(HostEvent::Variables { kernel, context, variables });
        }
        Some(uses)
    }

    /// Queues the copies that a launch needs before it. `can_tell` says whether one would show what the launch reads.
    fn refresh(&self, process: &Process, uses: &[Use], stream: Handle, can_tell: impl Fn(Address) -> bool) {
        for address in uses.iter().filter(|it| it.reads).map(|it| it.address) {
            let look = |it: &Variable| (it.bytes, it.copy, it.is_current && !it.escapes);
            let Some((bytes, mut copy, was_current)) = self.state.lock().variables.get(&address).map(look) else {
                continue;
            };
            let mut copy_now = || {
                copy = copy.or_else(|| self.take_room(bytes));
                copy.is_some_and(|to| {
                    // SAFETY: the copy has that much room, and the program has named the stream.
                    unsafe { cuda().cuMemcpyDtoHAsync_v2(to as _, address, bytes as usize, stream) }.is_ok()
                })
            };
            let is_kept =
                can_tell(address) && (was_current || (self.can_afford(bytes) && driver::relaxed(&mut copy_now)));
            let mut state = self.state.lock();
            let Some(variable) = state.variables.get_mut(&address) else { continue };
            (variable.copy, variable.is_current) = (copy, is_kept);
            if variable.announced.replace(is_kept) != Some(is_kept) {
                let mirror = Mirror { symbol: variable.symbol.clone(), address, bytes, copy: copy.filter(|_| is_kept) };
                drop(state);
                process.recorder.note(None, Event::Mirrored(mirror));
            }
        }
        let mut state = self.state.lock();
        for written in uses.iter().filter(|it| it.writes) {
            state.variables.entry(written.address).and_modify(|variable| variable.is_current = false);
        }
    }

    fn can_afford(&self, bytes: u64) -> bool {
        let mut state = self.state.lock();
        let allowance = ALLOWANCE + (self.started.elapsed().as_secs_f64() * ALLOWANCE_A_SECOND) as u64;
        let is_within = bytes > SMALL && state.large_bytes_copied + bytes <= allowance;
        state.large_bytes_copied += if is_within { bytes } else { 0 };
        bytes <= SMALL || is_within
    }

    fn take_room(&self, bytes: u64) -> Option<Address> {
        let (context, aligned) = (driver::current_context(), bytes.next_multiple_of(16));
        let mut state = self.state.lock();
        let arena = state.arenas.entry(context).or_default();
        if let Some(spare) = arena.spare.get_mut(&bytes).and_then(Vec::pop) {
            return Some(spare);
        } else if arena.room.start + aligned <= arena.room.end {
            arena.room.start += aligned;
            return Some(arena.room.start - aligned);
        }
        let piece = aligned.max(SMALL);
        arena.taken = Some(arena.taken + piece).filter(|taken| *taken <= MOST_BYTES)?;
        drop(state);
        // SAFETY: the pointer is to a local.
        let start = answer(|out| unsafe { cuda().cuMemHostAlloc(out, piece as usize, HOST_ALLOC_PORTABLE) }).ok()?;
        if aligned < piece {
            self.state.lock().arenas.entry(context).or_default().room = start + aligned..start + piece;
        }
        Some(start)
    }
}
