//! The code between a trampoline and a handler.

use std::arch::naked_asm;
use std::mem::offset_of;

use crate::Hook;

/// Builds a `Frame` and calls the handler of the hook in `r11`.
///
/// It is reached by jumps alone, so the return address on the stack is the program's. The CFI lets C++ exceptions,
/// thread cancellation and stack walks pass through.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn enter_hook() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, 64",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "movq [rsp + 48], xmm0",
        "movq [rsp + 56], xmm1",
        "mov rdi, r11",
        "mov rsi, rsp",
        "call [r11 + {handler}]",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        handler = const offset_of!(Hook, handler),
    )
}
