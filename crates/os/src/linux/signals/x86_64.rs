//! What Linux tells a handler of the x86-64 code that its signal interrupted.

use framehop::UnwindRegsNative;

#[repr(transparent)]
pub struct Interrupted(libc::ucontext_t);

impl Interrupted {
    fn register(&self, index: libc::c_int) -> i64 {
        self.0.uc_mcontext.gregs[index as usize]
    }

    pub fn address(&self) -> u64 {
        self.register(libc::REG_RIP) as u64
    }

    pub fn registers(&self) -> UnwindRegsNative {
        UnwindRegsNative::new(self.address(), self.register(libc::REG_RSP) as u64, self.register(libc::REG_RBP) as u64)
    }

    /// Whether it may be another signal's handler.
    pub fn may_be_handler(&self) -> bool {
        super::raw::has_ordinary_signal(&self.0.uc_sigmask)
    }

    /// A system call that will be restarted is pointed at. Any other has just been passed.
    pub fn is_at_system_call(&self) -> bool {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        let address = self.address();
        let is_at = |at: u64| {
            // SAFETY: these bytes are on the page of the instruction that was running.
            at / 4096 == address / 4096 && at % 4096 < 4095 && unsafe { (at as *const [u8; 2]).read() } == SYSCALL
        };
        is_at(address) || is_at(address.wrapping_sub(2))
    }

    /// At a system call: whether that was a wait, which now has failed or will start again.
    pub fn was_asleep(&self) -> bool {
        let number_or_result = self.register(libc::REG_RAX);
        [-i64::from(libc::EINTR), libc::SYS_futex, libc::SYS_ioctl, libc::SYS_read].contains(&number_or_result)
    }

    pub(super) fn blocks(&self, signal: libc::c_int) -> bool {
        super::raw::has(&self.0.uc_sigmask, signal)
    }

    /// The size of the thread's stack for handlers, if it has one.
    pub(super) fn handler_stack_bytes(&self) -> Option<usize> {
        (self.0.uc_stack.ss_flags & libc::SS_DISABLE == 0).then_some(self.0.uc_stack.ss_size).filter(|it| *it != 0)
    }

    /// Has the processor trap after each instruction, or no longer. Says whether it did.
    pub(super) fn set_stepping(&mut self, steps: bool) -> bool {
        const TRAP_FLAG: i64 = 0x100;
        let flags = &mut self.0.uc_mcontext.gregs[libc::REG_EFL as usize];
        std::mem::replace(flags, *flags & !TRAP_FLAG | if steps { TRAP_FLAG } else { 0 }) & TRAP_FLAG != 0
    }

    /// Whether it is the C library's code, which may be about to give the same memory to a system call.
    pub fn is_in_c_library(&self) -> bool {
        super::page_faults::C_LIBRARY.get().is_some_and(|code| code.contains(&self.address()))
    }

    /// Whether the page fault that raised the signal was a write's.
    pub fn was_writing(&self) -> bool {
        self.register(libc::REG_ERR) & 2 != 0
    }
}
