//! The checks that `--for` adds. Each watches the program's instructions, and knows nothing of the others.

mod init;
mod meeting;
mod nan;
mod race;
mod survey;
mod sync;

use crate::Result;
use crate::emit::function::Writer;
use crate::emit::{DYNAMIC_SHARED, FRAME, FRAME_HEADER, KERNEL_HEADER};
use crate::ir::access::Access;
use crate::ir::code::{Body, Instruction};
use culprit_check_abi::{
    CONSTANTS, Check, Checks, Constants, PAGE_SHIFT, SHADOW_ALIGNMENT, SHADOW_SLOTS, ShadowMap, SharedNeed, SyncThread,
};
pub use init::{stores_addresses, writes_unseen};
use std::mem::offset_of;
pub use survey::Survey;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Calls {
    Never,
    /// Only in the rare launch in which this 32-bit register has any of these bits. The pass makes no such call while
    /// [`Writer::skips_rare_calls`] holds.
    Rarely(String, u32),
    Often,
}

/// A new one is made for each function. What it keeps from one function to the next goes in the thread's frame.
///
/// An instruction in a straight-line run may be printed twice, and each copy is watched.
#[allow(unused_variables)]
pub trait CheckPass {
    /// Whether a straight-line run's next instruction may run only once every access so far has passed its test.
    /// `is_plain` says that it only sets registers. Otherwise it may run on values that were never loaded, and then
    /// `settle` is not reached.
    fn waits_for_tests(&self, instruction: &Instruction, is_plain: bool) -> bool {
        !is_plain
    }

    /// Whether it calls the runtime when this access is made.
    fn calls_at(&self, writer: &Writer, index: usize, access: &Access) -> Calls {
        Calls::Never
    }

    /// At the start of the function.
    fn enter(&mut self, writer: &mut Writer) -> Result<()> {
        Ok(())
    }

    /// Of every instruction, `ret` and `exit` included, whatever its guard says.
    fn before(&mut self, writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
        Ok(())
    }

    /// Just before an access that the memory check lets through. It is made if the predicate `when` holds, or always.
    fn access(&mut self, writer: &mut Writer, index: usize, access: &Access, when: Option<&str>) -> Result<()> {
        Ok(())
    }

    /// The whole warp is about to move a matrix. Its accesses follow, and only then `before`.
    fn before_matrix(&mut self, writer: &mut Writer) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
        Ok(())
    }

    /// Where paths are about to part or meet, so that nothing may be left to do later.
    fn settle(&mut self, writer: &mut Writer) -> Result<()> {
        Ok(())
    }
}

pub fn passes(checks: Checks, body: &Body) -> Vec<Box<dyn CheckPass>> {
    let all: Vec<(Check, Box<dyn CheckPass>)> = vec![
        (Check::Sync, Box::new(sync::Sync::default())),
        (Check::Race, Box::new(race::Race::default())),
        (Check::Race, Box::new(race::Copies)),
        (Check::Init, Box::new(init::Init::default())),
        (Check::Nan, Box::new(nan::Nan::default())),
    ];
    let applies = |check: Check| checks.has(check) && !(check == Check::Race && body.is_trusted);
    all.into_iter().filter(|(check, _)| applies(*check)).map(|(_, pass)| pass).collect()
}

/// A predicate that says that a pass's state has yet to get its first value, and what prints that.
pub type DeferredStart = (String, fn(&mut Writer));

/// What the host says of a launch, beyond its launch id and epoch.
#[derive(Clone, Copy)]
pub enum Setting {
    /// The dynamic shared memory that the program asked for.
    OwnShared,
    /// A multiple of 128 above every shared address of the program's, or zero if the checks' own shared memory did not
    /// fit.
    SharedSpan,
}

const SETTINGS: usize = 2;
/// What each pass keeps in a thread's frame, at most.
const THREAD_STATE_BYTES: [(Check, usize); 4] = [
    (Check::Init, init::STATE_BYTES),
    (Check::Sync, size_of::<SyncThread>()),
    (Check::Race, race::STATE_BYTES),
    (Check::Nan, nan::STATE_BYTES),
];

impl Writer<'_, '_> {
    pub fn each_pass(&mut self, mut visit: impl FnMut(&mut dyn CheckPass, &mut Self) -> Result<()>) -> Result<()> {
        let mut passes = std::mem::take(&mut self.passes);
        let visited = passes.iter_mut().try_for_each(|pass| visit(pass.as_mut(), self));
        self.passes = passes;
        visited
    }

    pub fn waits_for_tests(&self, instruction: &Instruction, is_plain: bool) -> bool {
        self.passes.iter().any(|pass| pass.waits_for_tests(instruction, is_plain))
    }

    pub fn calls_at(&self, index: usize, instruction: &Instruction) -> Calls {
        let accesses = self.body.accesses(instruction);
        let all = accesses.iter().flat_map(|access| self.passes.iter().map(|pass| pass.calls_at(self, index, access)));
        all.max().unwrap_or(Calls::Never)
    }

    pub fn enter_passes(&mut self) -> Result<()> {
        self.whole.frame_bytes = self.whole.frame_bytes.max(self.parking_at());
        if self.is_kernel && self.whole.code.bodies.len() > 1 && self.whole.has_passes {
            for index in 0..SETTINGS {
                let (value, at) =
                    (self.context(32, KERNEL_HEADER - 4 * (SETTINGS - index)), self.thread_state("settings", 8));
                emit!(self.emitter, "st.local.b32 [{FRAME}+{}], {value};", at + 4 * index);
            }
        }
        self.each_pass(|pass, writer| pass.enter(writer))
    }

    /// Shows the passes an instruction that is about to be printed under the predicate `when`.
    pub fn passes_before(&mut self, index: usize, instruction: &Instruction, when: Option<&str>) -> Result<()> {
        self.each_pass(|pass, writer| pass.before(writer, index, instruction))?;
        self.show_accesses(index, instruction, when)
    }

    pub fn show_accesses(&mut self, index: usize, instruction: &Instruction, when: Option<&str>) -> Result<()> {
        for access in if self.passes.is_empty() { Vec::new() } else { self.body.accesses(instruction) } {
            let mut when = when.map(str::to_owned);
            if let Some(unless) = &access.unless {
                let unless = self.operand(unless)?;
                let happens = self.emitter.value(1, "not.pred", &unless);
                when = Some(self.emitter.and(happens, when.as_deref()));
            }
            self.each_pass(|pass, writer| pass.access(writer, index, &access, when.as_deref()))?;
        }
        Ok(())
    }

    pub fn passes_after(&mut self, index: usize, instruction: &Instruction) -> Result<()> {
        self.position = (index, true);
        self.each_pass(|pass, writer| pass.after(writer, index, instruction))
    }

    /// Where the thread's values are parked: after the passes' part of the frame.
    pub fn parking_at(&self) -> usize {
        let selected = THREAD_STATE_BYTES.iter().filter(|(check, _)| self.whole.options.checks.has(*check));
        let states: usize = selected.map(|(_, bytes)| bytes.next_multiple_of(8)).sum();
        FRAME_HEADER + if self.whole.has_passes { 4 * SETTINGS + states } else { 0 }
    }

    /// Where in the thread's [`frame`](Self::frame) a pass has this many bytes, the same in every function. Only the
    /// kernel's `enter` can be sure to run before they are read.
    pub fn thread_state(&mut self, name: &'static str, bytes: usize) -> usize {
        let (room, all) = (self.parking_at() - FRAME_HEADER, &mut self.whole.thread_state);
        if all.iter().all(|(known, _)| *known != name) {
            all.push((name, bytes.next_multiple_of(8)));
            assert!(all.iter().map(|(_, bytes)| bytes).sum::<usize>() <= room);
        }
        FRAME_HEADER + all.iter().take_while(|(known, _)| *known != name).map(|(_, bytes)| bytes).sum::<usize>()
    }

    /// Gives a pass's state its first value, in the kernel. A store to the frame costs as much as one to a buffer, so
    /// a kernel that calls no function puts that off until [`Self::start_if_due`].
    pub fn defer_start(&mut self, name: &'static str, start: fn(&mut Writer)) {
        if self.whole.code.bodies.len() > 1 || self.is_compact() {
            return start(self);
        }
        let is_due = self.emitter.value(1, "setp.eq.u32", "0, 0");
        self.deferred.insert(name, (is_due, start));
    }

    /// Call this before each use of such a state.
    pub fn start_if_due(&mut self, name: &'static str) {
        let Some((is_due, start)) = self.deferred.get(name).cloned() else { return };
        let done = self.emitter.label();
        emit!(self.emitter, "@!{is_due} bra {done};");
        start(self);
        emit!(self.emitter, "setp.ne.u32 {is_due}, 0, 0;");
        emit!(self.emitter, "{done}:");
    }

    /// A 32-bit register.
    pub fn setting(&mut self, setting: Setting) -> String {
        if self.is_kernel {
            return self.context(32, KERNEL_HEADER - 4 * (SETTINGS - setting as usize));
        }
        let (frame, at) = (self.frame(), self.thread_state("settings", 8));
        self.emitter.value(32, "ld.local.b32", &format!("[{frame}+{}]", at + 4 * setting as usize))
    }

    /// What the program takes `%dynamic_smem_size` to be.
    pub fn dynamic_shared_bytes(&mut self) -> String {
        if self.whole.has_passes {
            self.setting(Setting::OwnShared)
        } else {
            self.emitter.value(32, "mov.u32", "%dynamic_smem_size")
        }
    }

    /// The shared address of a room of the pass's own, with `per_eight` bytes for every eight of
    /// [`Setting::SharedSpan`] and `fixed` more. The room is there only if that is not zero, and starts with any
    /// contents.
    pub fn shared_room(&mut self, name: &'static str, per_eight: u32, fixed: u32) -> String {
        let all = &mut self.whole.shared_rooms;
        if all.iter().all(|(known, _)| *known != name) {
            all.push((name, SharedNeed { per_eight, fixed: fixed.next_multiple_of(16) }));
        }
        let before: SharedNeed = all.iter().take_while(|(known, _)| *known != name).map(|(_, need)| *need).sum();
        let (own, span) = (self.setting(Setting::OwnShared), self.setting(Setting::SharedSpan));
        let start = self.emitter.value(32, "mov.u32", DYNAMIC_SHARED);
        let end = self.emitter.value(32, "add.s32", &format!("{start}, {own}"));
        let end = self.emitter.offset(32, end, 15 + i64::from(before.fixed));
        let first = self.emitter.value(32, "and.b32", &format!("{end}, -16"));
        let eighths = self.emitter.value(32, "shr.u32", &format!("{span}, 3"));
        self.emitter.value(32, "mad.lo.s32", &format!("{eighths}, {}, {first}", before.per_eight))
    }

    /// Has the block set each word of such a room, at the kernel's start.
    pub fn fill_shared_room(&mut self, room: &str, per_eight: u32, word: i32) {
        let span = self.setting(Setting::SharedSpan);
        let emitter = &mut self.emitter;
        let [x, y, z, width, height, depth] = ["tid.x", "tid.y", "tid.z", "ntid.x", "ntid.y", "ntid.z"]
            .map(|it| emitter.value(32, "mov.u32", &format!("%{it}")));
        let row = emitter.value(32, "mad.lo.s32", &format!("{z}, {height}, {y}"));
        let at = emitter.value(32, "mad.lo.s32", &format!("{row}, {width}, {x}"));
        let layer = emitter.value(32, "mul.lo.s32", &format!("{width}, {height}"));
        let words = emitter.value(32, "shr.u32", &format!("{span}, {}", 5 - per_eight.ilog2()));
        let (again, done) = (emitter.label(), emitter.label());
        emit!(emitter, "{again}:");
        let is_done = emitter.value(1, "setp.ge.u32", &format!("{at}, {words}"));
        emit!(emitter, "@{is_done} bra {done};");
        let place = emitter.value(32, "mad.lo.s32", &format!("{at}, 4, {room}"));
        emit!(emitter, "st.shared.b32 [{place}], {word};\n\tmad.lo.s32 {at}, {layer}, {depth}, {at};\n\tbra {again};");
        emit!(emitter, "{done}:");
        emitter.line("bar.sync 0;");
    }

    /// A register with the address of a shadow map's shadow of the page that holds a global `address`, and a predicate
    /// that says whether that page has one. `shadow_of` in `device/shadow.h` does the same.
    pub fn shadow_page(&mut self, map: ShadowMap, address: &str) -> (String, String) {
        self.whole.shadow_maps |= 1 << map as u32;
        let at = offset_of!(Constants, init_table) + 8 * map as usize;
        let table = self.emitter.value(64, "ld.const.u64", &format!("[{CONSTANTS}+{at}]"));
        let page = self.emitter.value(64, "shr.u64", &format!("{address}, {PAGE_SHIFT}"));
        let page = self.emitter.value(32, "cvt.u32.u64", &page);
        let slot = self.emitter.value(32, "and.b32", &format!("{page}, {}", SHADOW_SLOTS - 1));
        let place = self.emitter.value(64, "mad.wide.u32", &format!("{slot}, 8, {table}"));
        let entry = self.emitter.value(64, "ld.global.b64", &format!("[{place}]"));
        // The entry's low bits are the rest of the page's number, plus one.
        let rest = self.emitter.value(32, "shr.u32", &format!("{page}, {}", SHADOW_SLOTS.ilog2()));
        let low = self.emitter.value(32, "cvt.u32.u64", &entry);
        let low = self.emitter.value(32, "and.b32", &format!("{low}, {}", SHADOW_ALIGNMENT - 1));
        let rest = self.emitter.offset(32, rest, 1);
        let exists = self.emitter.value(1, "setp.eq.u32", &format!("{low}, {rest}"));
        (self.emitter.value(64, "and.b64", &format!("{entry}, -{SHADOW_ALIGNMENT}")), exists)
    }
}
