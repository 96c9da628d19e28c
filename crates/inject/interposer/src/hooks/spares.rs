//! Spare functions, which stand in for the driver's calls that the table lacks.
//!
//! Nothing is known of such a call's signature. So a spare saves the registers that can hold arguments, has the call
//! noted, and then jumps to the driver with those registers and the stack as the program left them.

use super::unknown;
use culprit_cuda_abi::unknown::SPARE_PREFIX;
use std::arch::naked_asm;
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

type Spare = unsafe extern "C" fn();

macro_rules! spares {
    ($($high:literal)+; $lows:tt) => { [$(spares!($high, $lows)),+] };
    ($high:literal, [$($low:literal)+]) => {
        [$({
            // The name is long enough for any call's to take its place, and sorts by the number.
            #[unsafe(export_name = concat!("culprit_spare_", $high, $low, "________________________________________________________________________________"))]
            #[unsafe(naked)]
            unsafe extern "C" fn spare() {
                naked_asm!("mov r11d, {}", "jmp {}", const $high * 10 + $low, sym enter)
            }
            spare as Spare
        }),+]
    };
}

static SPARES: [[Spare; 10]; 10] = spares!(0 1 2 3 4 5 6 7 8 9; [0 1 2 3 4 5 6 7 8 9]);
/// Each spare's call: its name, and the driver's function.
static CALLS: [OnceLock<(String, usize)>; 100] = [const { OnceLock::new() }; 100];

/// Takes the spare's number in `r11`.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 184",
        ".cfi_adjust_cfa_offset 184",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        "movups [rsp + 48], xmm0; movups [rsp + 64], xmm1; movups [rsp + 80], xmm2; movups [rsp + 96], xmm3",
        "movups [rsp + 112], xmm4; movups [rsp + 128], xmm5; movups [rsp + 144], xmm6; movups [rsp + 160], xmm7",
        "mov [rsp + 176], rax",
        "mov edi, r11d; mov rsi, rsp",
        "call {}",
        "mov r11, rax",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
        "movups xmm0, [rsp + 48]; movups xmm1, [rsp + 64]; movups xmm2, [rsp + 80]; movups xmm3, [rsp + 96]",
        "movups xmm4, [rsp + 112]; movups xmm5, [rsp + 128]; movups xmm6, [rsp + 144]; movups xmm7, [rsp + 160]",
        "mov rax, [rsp + 176]",
        "add rsp, 184",
        ".cfi_adjust_cfa_offset -184",
        "jmp r11",
        ".cfi_endproc",
        sym note,
    )
}

/// Gives the function to jump to.
extern "C" fn note(number: usize, arguments: &mut [u64; 6]) -> usize {
    extern "C" fn unbound() -> culprit_cuda_abi::Code {
        culprit_cuda_abi::Code::NOT_SUPPORTED
    }
    // A library's constructor may get here before ours has run.
    crate::driver::library();
    let Some((name, function)) = CALLS[number].get() else { return unbound as *const () as usize };
    let _ = catch_unwind(AssertUnwindSafe(|| unknown::before(name, arguments)));
    *function
}

/// Binds the spares that were given names at installation. `find` gives the driver's function of a name.
pub fn bind_named(find: impl Fn(&CStr) -> usize) {
    for (spare, call) in SPARES.as_flattened().iter().zip(&CALLS) {
        // SAFETY: zeroes are a valid `Dl_info`, and a symbol's name lasts as long as we do.
        let name = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(*spare as _, &mut info) != 0 && !info.dli_sname.is_null())
                .then(|| CStr::from_ptr(info.dli_sname))
        };
        let Some(name) = name.filter(|name| !name.to_bytes().starts_with(SPARE_PREFIX.as_bytes())) else { return };
        let _ = call.set((name.to_string_lossy().into_owned(), find(name)));
    }
}

/// The spare that already stands in for this function of the driver's.
pub fn bound_to(function: usize) -> Option<usize> {
    let number = CALLS.iter().position(|call| call.get().is_some_and(|(_, own)| *own == function))?;
    Some(SPARES.as_flattened()[number] as usize)
}

/// A spare for this function of the driver's, unless there are none left.
pub fn bind(name: &str, function: usize) -> Option<usize> {
    let number = CALLS.iter().position(|call| call.get_or_init(|| (name.to_owned(), function)).1 == function)?;
    Some(SPARES.as_flattened()[number] as usize)
}
