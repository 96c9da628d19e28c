//! What the checks left out in one process: the kernels that ran as they are, and what the checks cannot see in the
//! rest.

use super::device::SiteTables;
use crate::process_state::Origin;
use crate::{Diagnoser, ProcessState};
use culprit_check_abi::{Check, Checks, Gap, Mailbox, SiteTable};
use culprit_images::signature;
use culprit_journal::coverage::{Obstacle, Refusal};
use culprit_report::{Unchecked, words};
use std::collections::{BTreeMap, BTreeSet};

const MOST_RACING_THREADS: u64 = 1 << 27;
/// This many threads fit in a multiprocessor, however many registers each takes.
const ALWAYS_FITS: u64 = 256;
const KERNELS_NAMED: usize = 12;
const KERNELS_NAMED_IN_A_LIMIT: usize = 3;

/// Why kernels ran unchecked. The first is the one whose remedy gains the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    NoDecoder(String),
    NoPtx(String),
    /// With the virtual architecture that would do.
    OtherPtx(String, String),
    Failed(String),
    /// A framework's, which the user cannot rebuild.
    Framework(&'static str, String),
    Option(&'static str),
    Library(&'static str),
    /// Ready-made code in which no bug of the user's can be.
    Support(&'static str),
}

/// The mangled names of the kernels that ran unchecked.
#[derive(Default)]
pub struct Coverage(BTreeMap<Reason, Vec<String>>);

impl Coverage {
    /// `origin` is its first launch, and `option` the one that leaves it out, if any does.
    pub fn add(
        &mut self,
        diagnoser: Diagnoser,
        origin: &Origin,
        kernel: String,
        Refusal { why, obstacle, .. }: Refusal,
        option: Option<&'static str>,
    ) {
        let (name, package) = (signature::short_name(&kernel), diagnoser.package_of(origin));
        let reason = match (diagnoser.nvidia_library(origin), option, package.as_deref(), obstacle) {
            (Some(library), ..) => Reason::Library(library),
            (.., Obstacle::NvidiasLibrary) => Reason::Library("a library"),
            (_, Some(option), ..) => Reason::Option(option),
            (.., Some("cupy"), _) if name.starts_with("cub::") || name.starts_with("thrust::") => {
                Reason::Support("CuPy's copy of CUB and Thrust")
            }
            (.., Some(package @ ("taichi" | "quadrants")), _)
                if name.starts_with("runtime_") && !name.contains("_kernel_") =>
            {
                Reason::Support(if package == "taichi" { "Taichi's runtime" } else { "Quadrants' runtime" })
            }
            (.., Obstacle::NoDecoder) => Reason::NoDecoder(why),
            (.., Some("torch"), Obstacle::NoPtx | Obstacle::NoPtxFor(_)) => Reason::Framework("PyTorch", why),
            (.., Some("jax_plugins" | "jaxlib"), _) => Reason::Framework("JAX", why),
            (.., Obstacle::NoPtx) => Reason::NoPtx(why),
            (.., Obstacle::NoPtxFor(name)) => Reason::OtherPtx(why, name),
            (.., Obstacle::Other | Obstacle::SelfChecked) => Reason::Failed(why),
        };
        self.0.entry(reason).or_default().push(kernel);
    }

    fn unchecked_kernels(&self, architecture: u32, has_guards: bool) -> impl Iterator<Item = Unchecked> {
        self.0.iter().map(move |(reason, kernels)| {
            let (what, names) = (name_kernels(kernels.iter(), KERNELS_NAMED), short_names(kernels.iter()));
            let accept = accept(&names);
            let build_for = |name: &str| format!("build it with -gencode arch={name},code={name} too{accept}");
            match reason {
                Reason::Framework(framework, why) => {
                    let step = match has_guards {
                        true => format!("do without those kernels of {framework}'s"),
                        false => format!("add --guard, which catches overruns in those kernels of {framework}'s"),
                    };
                    Unchecked::lost(what, why, format!("{step}; or name your kernels with --kernel"))
                }
                Reason::NoDecoder(why) => Unchecked::lost(what, why, culprit_check_abi::lifted::HOW_TO_GET_DECODER),
                Reason::NoPtx(why) => Unchecked::lost(what, why, build_for(&format!("compute_{architecture}"))),
                Reason::OtherPtx(why, name) => Unchecked::lost(what, why, build_for(name)),
                Reason::Failed(why) => {
                    let step = format!("remove what stops {} ({why}){accept}", name_kernels(kernels.iter(), 1));
                    Unchecked::lost(what, why, step)
                }
                Reason::Support(owner) => {
                    Unchecked::new(what, format!("it belongs to {owner}, which culprit cannot rewrite"))
                }
                Reason::Option(option) => Unchecked {
                    step: Some(format!("run without {option}")),
                    ..Unchecked::new(what, format!("{option} leaves it out"))
                },
                Reason::Library(library) => {
                    let why = format!("it belongs to {library}, and culprit does not rewrite NVIDIA's kernels");
                    let step =
                        (!has_guards).then(|| "add --guard, which catches overruns in NVIDIA's libraries".into());
                    Unchecked { step, ..Unchecked::new(what, why) }
                }
            }
        })
    }
}

/// How to pass without them, if there is a short way.
fn accept(names: &BTreeSet<String>) -> String {
    let only = names.first().filter(|_| names.len() == 1);
    only.map(|name| format!(", or accept that with {}", words::command(&["--skip-kernel", name]))).unwrap_or_default()
}

fn short_names<'a>(mangled: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
    mangled.filter(|name| !name.is_empty()).map(|name| signature::short_name(name)).collect()
}

fn name_kernels<'a>(mangled: impl Iterator<Item = &'a String>, most: usize) -> String {
    let names: Vec<String> = short_names(mangled).iter().map(|name| format!("`{name}`")).collect();
    match names.len() {
        0 => "some kernels".into(),
        1 => format!("kernel {}", names[0]),
        count if count <= most => format!("kernels {}", names.join(", ")),
        count => format!("kernels {} and {}", names[..most].join(", "), words::counted((count - most) as u64, "other")),
    }
}

/// The kernels that have each of the texts that `pick` finds in a site table.
fn by_text(site_tables: &SiteTables, pick: fn(&SiteTable) -> &[String]) -> BTreeMap<&String, Vec<&String>> {
    let mut kernels = BTreeMap::<_, Vec<_>>::new();
    for site_table in site_tables.all() {
        pick(site_table).iter().for_each(|text| kernels.entry(text).or_default().push(&site_table.kernel));
    }
    kernels
}

impl Coverage {
    pub fn gaps(&self, checks: Checks, state: &ProcessState, tables: &SiteTables, mailbox: &Mailbox) -> Vec<Unchecked> {
        let architecture = state.main_device().map_or(0, |device| device.architecture);
        let mut gaps = Vec::from_iter(self.unchecked_kernels(architecture, checks.has(Check::Guard)));
        let [launches, checked] = mailbox.launches();
        if checked < launches && self.0.is_empty() {
            let what = words::counted(launches - checked, "launch");
            let step = "use a newer culprit, or report this";
            gaps.push(Unchecked::lost(what, "culprit did not understand the call", step));
        }
        if mailbox.overflowed() {
            let step = "use --skip-kernel, and not a suppression, for a kernel with very many";
            gaps.push(Unchecked::lost("some sites of bad accesses", "there were too many to list", step));
        }
        if mailbox.has_gap(Gap::ThreadEnded) {
            let why = "they kept branching on loads that culprit had refused, so it ended them";
            let step = "mend the bad read, or use --skip-kernel if you accept it";
            gaps.push(Unchecked::lost("the rest of some threads", why, step));
        }
        for (what, kernels) in by_text(tables, |table| &table.skipped) {
            let kernels = name_kernels(kernels.into_iter(), KERNELS_NAMED);
            gaps.push(Unchecked::new(format!("{what} in {kernels}"), "culprit has no check for them"));
        }
        gaps
    }

    /// What the checks cannot see in this run. `has_runtime` says that the program calls the driver through a CUDA runtime.
    pub fn limits(
        checks: Checks,
        state: &ProcessState,
        site_tables: &SiteTables,
        mailbox: &Mailbox,
        is_simulated: bool,
        has_runtime: bool,
    ) -> Vec<String> {
        let of_kernels = by_text(site_tables, |site_table| &site_table.limits).into_iter();
        let of_kernels = of_kernels.map(|(what, kernels)| {
            format!("{what}, in {}", name_kernels(kernels.into_iter(), KERNELS_NAMED_IN_A_LIMIT))
        });
        let seen = state.seen;
        let loads_pointers = site_tables.all().any(|site_table| site_table.loads_pointers);

        let uses_heap = site_tables.all().any(|site_table| site_table.uses_heap);
        let (on_gpu, for_init, for_race) = (!is_simulated, checks.has(Check::Init), checks.has(Check::Race));
        let limits = [
            (on_gpu && has_runtime, "a call that the CUDA runtime refuses by itself, such as a copy of a bad kind"),
            (is_simulated && seen.largest_block > ALWAYS_FITS, "whether a GPU has the registers for blocks this large"),
            (is_simulated && uses_heap, "how much sooner a GPU's heap runs out than the simulator's"),
            (loads_pointers, "a pointer that a kernel loads, if it has strayed into another buffer"),
            (
                seen.blocks && (seen.graphs || loads_pointers),
                "an overflow between an allocator's blocks, in a graph or through a pointer that a kernel loads",
            ),
            (
                mailbox.has_gap(Gap::InnerPointer),
                "a jump clear into another buffer, from an argument that points into the middle of its own",
            ),
            (mailbox.has_gap(Gap::HeapUntracked), "the bounds of some blocks on the device heap"),
            (mailbox.has_gap(Gap::TableIncomplete), "the bounds of some buffers, since there are too many"),
            (for_init && seen.host_memory, "unwritten managed or pinned memory"),
            (
                for_init && seen.blocks && (seen.streams || seen.graphs),
                "unwritten memory in an allocator's block, near one that several streams or a graph use",
            ),
            (for_init && seen.device_copies, "unwritten memory that a copy has passed on"),
            (for_race && seen.most_threads > MOST_RACING_THREADS, "races past a launch's first 134 million threads"),
            (
                for_race && (seen.streams || seen.graphs),
                "a race between streams that is through a loaded pointer, only in the middle of a large launch, or with a \
                 batched or pageable copy",
            ),
            (
                checks.has(Check::Managed),
                "managed memory that is given to an unusual system call, or that the host uses during a copy",
            ),
            (
                checks.has(Check::Managed),
                "a wait that is missing only with another version of a library, such as an older Thrust",
            ),
            (for_race && seen.host_memory, "a race between the host and a kernel that loads its pointer from memory"),
        ];
        let is_checked = site_tables.all().next().is_some();
        let of_checks = limits.into_iter().filter(|(has, _)| *has && is_checked).map(|(_, what)| what.into());
        of_kernels.chain(of_checks).collect()
    }
}
