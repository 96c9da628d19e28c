//! Prints an instrumented kernel.

/// Adds a line to a [`Emitter`](emitter::Emitter).
macro_rules! emit {
    ($emitter:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $emitter.line(&line)
    }};
}

pub(crate) mod bounds;
mod calls;
mod convergence;
pub(crate) mod emitter;
mod faults;
pub(crate) mod function;
mod groups;
mod matrices;
mod outline;
mod precomputed_ranges;
mod print;
mod proofs;
mod runtime;
mod singly;
mod slow_path;
mod straight_run;
mod symbols;
mod test;
mod verdict;

use crate::analysis::demand::{self, Plan};
use crate::ir::code::{Code, System};
use crate::sites::Sites;
use crate::{Options, Program, Result, Unsupported};
use culprit_check_abi::{
    ArgumentBytes, BlockShape, Bounds, FrameHeader, InstrumentedKernel, PrecomputedRange, SharedNeed, SiteTable, Slot,
};
use culprit_cuda_abi::launch::Parameter;
use culprit_ptx::Variable;
use function::Writer;
pub use runtime::for_target;
use std::collections::BTreeSet;
use symbols::Symbols;

/// The name of the parameter that each function gains.
const CONTEXT: &str = "__culprit_context";
/// The local memory in which the slow paths work.
pub(crate) const FRAME: &str = "__culprit_frame";
/// The table of the instructions that can make a NaN.
pub(crate) const NAN_STEPS: &str = "__culprit_nan_steps";
const STACK_USED_AT: usize = std::mem::offset_of!(FrameHeader, stack_used);
pub(crate) const FRAME_HEADER: usize = size_of::<FrameHeader>();
const BOUNDS_BYTES: usize = size_of::<Bounds>();
/// Where dynamic shared memory starts.
pub(crate) const DYNAMIC_SHARED: &str = "__culprit_dynamic";
/// A context starts with the launch id and the epoch. Then a kernel's has its first serial number and its settings, and
/// a function's has the site of its caller and the frame.
pub(crate) const KERNEL_HEADER: usize = 24;
const FUNCTION_HEADER: usize = 16;
/// How many bytes of arguments a kernel may take, before PTX 8.1 and since.
const ARGUMENT_LIMITS: [usize; 2] = [4096, 32764];
/// Each launch pays for them.
const MOST_PRECOMPUTED_RANGE_BYTES: usize = 640;
const ACTIVEMASK_SINCE: (u32, u32) = (6, 2);

/// What the functions of an instrumented kernel share while they are printed.
pub struct Whole<'a> {
    pub program: &'a Program,
    pub code: &'a Code,
    pub plans: &'a [Plan],
    pub options: &'a Options<'a>,
    /// Of the PTX language.
    pub version: (u32, u32),
    pub symbols: Symbols<'a>,
    pub sites: Sites,
    pub files: Vec<String>,
    /// How many of the kernel's pointer arguments the host gives bounds for. The rest are looked up.
    pub slots: usize,
    pub precomputed_ranges: Vec<PrecomputedRange>,
    /// In bytes.
    pub precomputed_range_room: usize,
    pub frame_bytes: usize,
    /// Whether there are check passes, and what they have asked for.
    pub has_passes: bool,
    pub thread_state: Vec<(&'static str, usize)>,
    pub shared_rooms: Vec<(&'static str, SharedNeed)>,
    pub shadow_maps: u32,
    pub can_spare_shared: bool,
    pub writes_only_slots: bool,
    pub pattern_arguments: Vec<ArgumentBytes>,
    pub survey: Option<std::rc::Rc<crate::checks::Survey>>,
    pub runtime: BTreeSet<String>,
    pub skipped: BTreeSet<&'static str>,
    pub limits: BTreeSet<&'static str>,
    pub smallest_frame: u32,
    /// The one that a proof has relied on.
    pub shape: Option<BlockShape>,
    pub outlines: outline::Outlines,
    /// The words of [`NAN_STEPS`].
    pub nan_steps: Vec<i64>,
    /// How many registers the stored values have been followed through.
    pub nan_followed: usize,
}

pub fn instrumented(
    program: &Program,
    code: &Code,
    plans: &[Plan],
    options: &Options,
) -> Result<(InstrumentedKernel, SiteTable)> {
    let kernel = &code.bodies[0];
    let unit = &program.units[kernel.symbol.unit()];
    let version = program.units[..program.runtime()].iter().map(|unit| unit.module.version).max().unwrap_or_default();
    let parameters = layout(&kernel.locals[..kernel.parameters]);
    let used = parameters.last().map_or(0, |last| (last.offset + last.bytes) as usize).next_multiple_of(8);
    let limit = ARGUMENT_LIMITS[usize::from(used > ARGUMENT_LIMITS[0] && version >= (8, 1))];
    let room = limit.checked_sub(used + KERNEL_HEADER);
    let room = room.ok_or_else(|| Unsupported("its arguments leave no room for culprit's".into()))?;
    let slots = plans[0].parameters.len().min(room / BOUNDS_BYTES);

    let (symbols, sites) = (Symbols::new(program, &options.variant.absent), Sites::new(options.is_header));
    let (files, runtime, skipped) = Default::default();
    let is_debug_build = unit.module.target.iter().any(|&word| &unit.text[word] == "debug");
    let mut whole = Whole {
        program,
        code,
        plans,
        options,
        version,
        symbols,
        sites,
        files,
        slots,
        precomputed_ranges: Vec::new(),
        precomputed_range_room: (room - slots * BOUNDS_BYTES).min(MOST_PRECOMPUTED_RANGE_BYTES),
        frame_bytes: FRAME_HEADER,
        smallest_frame: u32::MAX,
        limits: crate::analysis::limits::of(program, code, options.checks, is_debug_build).into_iter().collect(),
        has_passes: !crate::checks::passes(options.checks, kernel).is_empty(),
        thread_state: Vec::new(),
        shared_rooms: Vec::new(),
        shadow_maps: 0,
        can_spare_shared: false,
        writes_only_slots: false,
        pattern_arguments: Vec::new(),
        survey: None,
        shape: None,
        outlines: Default::default(),
        nan_steps: Vec::new(),
        nan_followed: 0,
        runtime,
        skipped,
    };
    let (mut prototypes, mut bodies) = (String::new(), String::new());
    // The kernel last, since it declares the frame for all.
    for number in (0..code.bodies.len()).rev() {
        let (head, body) = Writer::new(&mut whole, number).write()?;
        if number != 0 {
            prototypes += &format!("{head};\n");
        }
        bodies += &format!("{head}\n{{\n{body}}}\n\n");
    }

    // A debug build's tables describe code that is no longer there.
    let target: Vec<&str> =
        unit.module.target.iter().map(|&word| &unit.text[word]).filter(|word| *word != "debug").collect();
    let can_sleep = version >= (6, 3) && unit.module.architecture(&unit.text).is_some_and(|sm| sm >= 70);
    let runtime = runtime::text(program, &whole.runtime, &mut whole.symbols, can_sleep);
    let version = if whole.survey.is_some() { version.max(ACTIVEMASK_SINCE) } else { version };
    let mut ptx = format!(".version {}.{}\n.target {}\n.address_size 64\n\n", version.0, version.1, target.join(", "));
    if !whole.shared_rooms.is_empty() {
        ptx += &format!(".extern .shared .align 16 .b8 {DYNAMIC_SHARED}[];\n");
    }
    if !whole.nan_steps.is_empty() {
        ptx += &table(NAN_STEPS, whole.nan_steps);
    }
    ptx.extend([whole.symbols.declarations(), runtime, whole.outlines.text(), prototypes, bodies]);
    ptx.extend(
        whole.files.iter().zip(1..).map(|(file, number)| format!(".file {number} {}\n", culprit_ptx::quoted(file))),
    );

    let slot = |(&(index, offset), uses): (&(usize, i64), &u8)| Slot {
        parameter: index as u32,
        offset: offset as u32,
        reads: uses & demand::READ != 0,
        writes: uses & demand::WRITTEN != 0,
    };
    let instrumented = InstrumentedKernel {
        ptx,
        machine_code: Vec::new(),
        form: Default::default(),
        shape: whole.shape,
        is_compact: options.variant.is_compact,
        parameters,
        slots: plans[0].parameters.iter().take(slots).map(slot).collect(),
        precomputed_ranges: whole.precomputed_ranges,
        variables: whole.symbols.borrowed(),
        first_site: 0,
        shadow_maps: whole.shadow_maps,
        can_spare_shared: whole.can_spare_shared,
        writes_only_slots: whole.writes_only_slots,
        pattern_arguments: whole.pattern_arguments,
        shared: whole.shared_rooms.iter().map(|(_, need)| *need).sum(),
        uses_heap: code.uses_heap(),
        writes_unseen: crate::checks::writes_unseen(code),
        stores_addresses: crate::checks::stores_addresses(code),
        hides_blocks: code.calls_system(0, &[System::AlignedMalloc]),
        may_wait: code.may_wait(),
        recurses: code.recurses(),
        smallest_frame: whole.smallest_frame,
    };
    let table = SiteTable {
        kernel: options.variant.kernel.clone(),
        is_lifted: program.is_lifted(),
        is_tritons: crate::triton::has_compiled(program, kernel),
        sites: whole.sites.all,
        surroundings: whole.sites.surroundings,
        dependencies: whole.sites.dependencies,
        limits: whole.limits.into_iter().map(str::to_owned).collect(),
        loads_pointers: whole.runtime.contains("__culprit_bounds"),
        uses_heap: code.uses_heap(),
        variables: whole.symbols.described,
        skipped: whole.skipped.into_iter().map(str::to_owned).collect(),
        reads_index: [code.reads_axes(&["%tid"]), code.reads_axes(&["%ctaid", "%clusterid", "%cluster_ctaid"])],
    };
    Ok((instrumented, table))
}

/// A module with one of the runtime's own kernels.
pub fn runtime_kernel(program: &Program, name: &str) -> String {
    let mut symbols = Symbols::new(program, &[]);
    let text = runtime::text(program, &[name.to_owned()].into(), &mut symbols, false);
    format!(".version 6.0\n.target sm_50\n.address_size 64\n{text}")
}

pub(crate) fn layout(parameters: &[Variable]) -> Vec<Parameter> {
    let place = |end: &mut u32, variable: &Variable| {
        let (offset, bytes) =
            (end.next_multiple_of(variable.alignment().min(1 << 16)), variable.bytes().min(1 << 16) as u32);
        *end = (offset + bytes).min(1 << 30);
        Some(Parameter { offset, bytes })
    };
    parameters.iter().scan(0, place).collect()
}

/// The declaration of an array of 64-bit words.
fn table(name: &str, words: impl IntoIterator<Item = i64>) -> String {
    let words = Vec::from_iter(words.into_iter().map(|word| word.to_string()));
    format!(".global .align 8 .b64 {name}[{}] = {{{}}};\n", words.len(), words.join(", "))
}
