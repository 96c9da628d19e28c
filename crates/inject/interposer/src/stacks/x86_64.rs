//! The registers that unwinding starts from.

use framehop::UnwindRegsNative;

/// The registers of the function that this is inlined into.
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

/// Where the return address lay that unwinding has just popped.
pub fn return_address_slot(registers: &UnwindRegsNative) -> u64 {
    registers.sp().wrapping_sub(8)
}

pub fn interrupted_registers(context: &libc::ucontext_t) -> UnwindRegsNative {
    let register = |index: libc::c_int| context.uc_mcontext.gregs[index as usize] as u64;
    UnwindRegsNative::new(register(libc::REG_RIP), register(libc::REG_RSP), register(libc::REG_RBP))
}

/// Whether a signal that interrupted the code at `address` came in a system call. One that will be restarted is
/// pointed at; any other has just been passed.
pub fn is_at_system_call(address: u64) -> bool {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let is_at = |at: u64| {
        // SAFETY: these bytes are on the page of the instruction that was running.
        at / 4096 == address / 4096 && at % 4096 < 4095 && unsafe { (at as *const [u8; 2]).read() } == SYSCALL
    };
    is_at(address) || is_at(address.wrapping_sub(2))
}

/// Of a thread that a signal found at a system call: whether that was a wait, which now has failed or will start again.
pub fn was_asleep(context: &libc::ucontext_t) -> bool {
    let number_or_result = context.uc_mcontext.gregs[libc::REG_RAX as usize];
    [-i64::from(libc::EINTR), libc::SYS_futex, libc::SYS_ioctl, libc::SYS_read].contains(&number_or_result)
}

/// Whether the page fault that raised a signal was a write's.
pub fn interrupted_by_write(context: &libc::ucontext_t) -> bool {
    context.uc_mcontext.gregs[libc::REG_ERR as usize] & 2 != 0
}
