//! Keeps the program's floating-point settings away from its kernels. Loading a library that was built with
//! `-ffast-math` is enough to make a thread flush subnormals.

/// While it lives, the thread rounds to nearest, keeps subnormals and traps on nothing.
pub struct Standard(u64);

impl Standard {
    pub fn enter() -> Self {
        Self(exchange(STANDARD))
    }
}

impl Drop for Standard {
    fn drop(&mut self) {
        exchange(self.0);
    }
}

const STANDARD: u64 = 0x1f80;

fn exchange(settings: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: both pointers are good, and the settings are either those Rust assumes or those the thread came with.
    unsafe {
        std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &settings, options(nostack));
    }

    old
}
