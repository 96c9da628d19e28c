//! Finds the faulting warps and groups them by where they faulted.

use super::sections::{Entry, Kind};
use super::tables::{self, Thread, Warp};
use super::{Exception, Gpu, MAX_FAULTS, backtrace};
use std::collections::{BTreeMap, HashMap};

/// One kernel, instruction and exception.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// The kernel's address.
    pub kernel: Option<u64>,
    pub pc: Option<u64>,
    pub is_exact: bool,
    pub exception: Exception,
}

pub(super) struct Site<'a> {
    pub place: Place,
    pub code: u32,
    /// In order of launch, block and thread.
    pub warps: Vec<FaultingWarp<'a>>,
}

pub(super) struct FaultingWarp<'a> {
    pub warp: Warp<'a>,
    /// Those that were running when the warp stopped.
    pub threads: Vec<Thread<'a>>,
}

struct Finder<'f, 'a> {
    gpu: &'f Gpu<'f, 'a>,
    sites: BTreeMap<Place, Site<'a>>,
    traps: HashMap<u64, bool>,
    /// By error PC and the warp's own PC.
    unreachable: HashMap<(u64, u64), bool>,
    /// The exception code and error PC of faults whose warps have gone.
    exited: Vec<(u32, Option<u64>)>,
}

pub(super) fn find<'a>(gpu: &Gpu<'_, 'a>, device: Entry<'_>) -> Vec<Site<'a>> {
    let sections = gpu.sections;
    let kernels: HashMap<u64, u64> = gpu.grids.iter().map(|grid| (grid.id, grid.kernel)).collect();
    let mut finder =
        Finder { gpu, sites: BTreeMap::new(), traps: HashMap::new(), unreachable: HashMap::new(), exited: Vec::new() };
    for sm in sections.children(device, Kind::Sms) {
        for warp in tables::warps(sections, sm) {
            finder.add_warp(warp, kernels.get(&warp.grid).copied(), tables::sm_error(sm));
        }
    }
    let mut sm_errors: Vec<_> = sections.children(device, Kind::Sms).filter_map(tables::sm_error).collect();
    sm_errors.extend(finder.exited.iter().filter(|(code, _)| *code != 0));
    sm_errors.sort_by_key(|(_, pc)| pc.is_none());
    sm_errors.into_iter().for_each(|(code, pc)| finder.add_exited(code, pc));
    let mut sites: Vec<_> = finder.sites.into_values().collect();
    for site in &mut sites {
        let order = |[x, y, z]: [u32; 3]| [z, y, x];
        site.warps.sort_by_key(|hit| {
            (hit.warp.grid, order(hit.warp.block), hit.threads.first().map(|first| order(first.index)))
        });
    }
    sites
}

impl<'a> Finder<'_, 'a> {
    fn is_trap(&mut self, pc: u64) -> bool {
        let decode = || self.gpu.modules.code_at(pc).is_some_and(|code| code.is_trap(pc));
        *self.traps.entry(pc).or_insert_with(decode)
    }

    fn classify(&mut self, code: u32, pc: Option<u64>) -> Exception {
        match Exception::from_code(code) {
            Exception::IllegalInstruction | Exception::Other(_) if pc.is_some_and(|pc| self.is_trap(pc)) => {
                Exception::Trap
            }
            exception => exception,
        }
    }

    fn site(&mut self, place: Place, code: u32) -> Option<&mut Site<'a>> {
        let has_room = self.sites.len() < MAX_FAULTS || self.sites.contains_key(&place);
        has_room.then(|| self.sites.entry(place).or_insert(Site { place, code, warps: Vec::new() }))
    }

    fn add_warp(&mut self, warp: Warp<'a>, kernel: Option<u64>, sm_error: Option<(u32, Option<u64>)>) {
        let mut hits: BTreeMap<Place, (u32, Vec<Thread<'a>>)> = BTreeMap::new();
        let mut threads: Vec<_> = tables::threads(self.gpu.sections, warp).collect();
        if threads.iter().any(|thread| thread.code != 0) {
            threads.retain(|thread| thread.code != 0);
        } else if warp.error_pc.is_some() || warp.is_broken {
            threads.retain(|thread| thread.is_active);
        } else {
            return;
        }
        if let Some((pc, thread)) = warp.error_pc.zip(threads.first())
            && self.inherited(pc, thread, kernel)
        {
            return self.exited.push((thread.code, Some(pc)));
        }
        let sm_code = sm_error.filter(|&(_, pc)| pc.is_some() && pc == warp.error_pc).map_or(0, |(code, _)| code);
        for thread in threads {
            let code = if thread.code == 0 { sm_code } else { thread.code };
            if let Some(place) = self.place(warp, &thread, code, kernel) {
                hits.entry(place).or_insert((code, Vec::new())).1.push(thread);
            }
        }
        for (place, (code, threads)) in hits {
            if let Some(site) = self.site(place, code) {
                site.warps.push(FaultingWarp { warp, threads });
            }
        }
    }

    /// A store is refused milliseconds after it was made. If its warp has exited by then, the error lands on whichever
    /// warp has taken that slot, which may be another block's or another kernel's. Such a warp is somewhere that the
    /// faulting instruction does not lead to.
    fn inherited(&mut self, pc: u64, thread: &Thread<'_>, kernel: Option<u64>) -> bool {
        let modules = &self.gpu.modules;
        if Exception::from_code(thread.code) != Exception::IllegalAddress {
            return false;
        }
        let owner = modules.cubin_at(pc).and_then(|cubin| cubin.outermost_at(pc)).filter(|function| function.is_kernel);
        let unreachable = || modules.code_at(pc).is_some_and(|code| code.never_leads_to(pc, thread.pc));
        owner.zip(kernel).is_some_and(|(owner, kernel)| owner.address != kernel)
            || *self.unreachable.entry((pc, thread.pc)).or_insert_with(unreachable)
    }

    fn place(&mut self, warp: Warp<'_>, thread: &Thread<'_>, code: u32, kernel: Option<u64>) -> Option<Place> {
        let exact = |pc, exception| Some(Place { kernel, pc: Some(pc), is_exact: true, exception });
        let exception = self.classify(code, warp.error_pc);
        if exception == Exception::Assertion {
            let returns = tables::return_addresses(self.gpu.sections, thread);
            if let Some(call) = backtrace::assert_call(&self.gpu.modules, kernel, thread.pc, &returns) {
                return exact(call, exception);
            }
        } else if let Some(pc) = warp.error_pc {
            return exact(pc, exception);
        } else if matches!(exception, Exception::IllegalInstruction | Exception::Other(0)) {
            let mut nearby = [thread.pc, backtrace::previous(thread.pc)].into_iter();
            if let Some(pc) = nearby.find(|&pc| self.is_trap(pc)) {
                return exact(pc, Exception::Trap);
            }
        }
        (code != 0).then_some(Place { kernel, pc: Some(thread.pc), is_exact: false, exception })
    }

    /// Adds an SM's record of a fault, unless a warp accounts for it.
    fn add_exited(&mut self, code: u32, pc: Option<u64>) {
        let exception = self.classify(code, pc);
        let is_same = |place: &Place| {
            place.exception == exception && (place.pc == pc || pc.is_none() || exception == Exception::Assertion)
        };
        if !self.sites.keys().any(is_same) {
            self.site(Place { kernel: None, pc, is_exact: pc.is_some(), exception }, code);
        }
    }
}
