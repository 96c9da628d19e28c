//! x86-64, with the System V calling convention.

pub mod calls;
pub mod patches;
pub mod rounding;
pub mod trampoline;
pub mod vectors;

use framehop::UnwindRegsNative;

/// `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
pub(crate) const IMPORT_RELOCATIONS: [u32; 2] = [6, 7];
/// How many words of a call's arguments go in registers. A large struct goes on the stack, after those.
pub const ARGUMENT_REGISTERS: usize = 6;

/// C's `va_list`, which is passed by pointer and may be copied.
pub(crate) type VariadicList = [u64; 3];
/// Sixteen bytes that move in one instruction.
pub type Quadword = std::arch::x86_64::__m128i;

pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch cannot fault, and every processor of this kind takes this one.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) }
}

/// The registers of the function that this is inlined into, for unwinding to start from.
#[inline(always)]
pub fn registers() -> UnwindRegsNative {
    let (ip, sp, bp): (u64, u64, u64);
    // SAFETY: only reads registers. The outputs are named so that none of them can be rbp.
    unsafe {
        std::arch::asm!(
            "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
            out("rax") ip, out("rcx") sp, out("rdx") bp,
            options(nomem, nostack, preserves_flags),
        );
    }
    UnwindRegsNative::new(ip, sp, bp)
}

pub fn instruction_pointer(registers: &UnwindRegsNative) -> u64 {
    registers.ip()
}

/// Where the return address lay that unwinding has just popped.
pub fn return_address_slot(registers: &UnwindRegsNative) -> u64 {
    registers.sp().wrapping_sub(8)
}

/// Runs `work` on another stack.
///
/// # Safety
/// `top` is aligned to sixteen bytes, nothing else uses the memory below it, and `work` does not unwind.
pub(crate) unsafe fn on_stack(top: usize, mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    // SAFETY: the caller's promise, and a call keeps r12.
    unsafe {
        std::arch::asm!(
            "mov r12, rsp", "mov rsp, {top}", "call {run}", "mov rsp, r12",
            top = in(reg) top, run = sym run, in("rdi") &raw mut work, out("r12") _, clobber_abi("C"),
        );
    }
}

/// Gives zero on a real processor, where these instructions change nothing.
pub(crate) fn valgrind_request(code: usize, argument: usize) -> usize {
    let (words, mut answer) = ([code, argument, 0, 0, 0, 0], 0);
    // SAFETY: the rotations add up to whole turns, and valgrind only reads the words.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, options(nostack),
        );
    }
    answer
}
