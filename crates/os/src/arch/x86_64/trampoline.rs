//! Stands in for a function of which nothing is known. It saves the registers that can hold arguments, has the call
//! noted, and then jumps on with those registers and the stack as the caller left them.

/// The body of a naked function, which passes its number to one whose body is [`trampoline!`](crate::trampoline).
#[macro_export]
macro_rules! enter_trampoline {
    ($number:expr, $trampoline:path) => {
        std::arch::naked_asm!("mov r11d, {}", "jmp {}", const $number, sym $trampoline)
    };
}

/// The body of a naked function. `$note` is an `extern "C" fn(usize, &mut [u64; 6]) -> usize`, which takes the number
/// and the first arguments, and gives the function to jump to.
#[macro_export]
macro_rules! trampoline {
    ($note:path) => {
        std::arch::naked_asm!(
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
            sym $note,
        )
    };
}
