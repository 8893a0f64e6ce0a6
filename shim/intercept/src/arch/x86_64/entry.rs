//! The code between a trampoline and a handler.
//!
//! It is reached by jumps alone, with the hook in `r11`, so the return address on the stack is the program's. The CFI lets
//! C++ exceptions, thread cancellation and stack walks pass through.

use std::arch::naked_asm;
use std::mem::offset_of;

use super::thread::{BUSY, COUNTERS};
use crate::{Hook, IDLE, UNWATCHED};

/// Leaves a `Frame` at `rsp`, with `r10` and `r11` in place of its floats. Pushes are the shortest way.
macro_rules! open_frame {
    () => {
        "push rbp
        .cfi_def_cfa_offset 16
        .cfi_offset rbp, -16
        mov rbp, rsp
        .cfi_def_cfa_register rbp
        push r11
        push r10
        push r9
        push r8
        push rcx
        push rdx
        push rsi
        push rdi"
    };
}

macro_rules! leave_and_return {
    () => {
        ".cfi_remember_state
        leave
        .cfi_def_cfa rsp, 8
        .cfi_restore rbp
        ret
        .cfi_restore_state"
    };
}

/// Builds a `Frame` and calls the hook's handler.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn enter_hook() {
    naked_asm!(
        ".cfi_startproc",
        open_frame!(),
        "movq [rsp + 48], xmm0",
        "movq [rsp + 56], xmm1",
        "mov rdi, r11",
        "mov rsi, rsp",
        "call [r11 + {handler}]",
        leave_and_return!(),
        ".cfi_endproc",
        handler = const offset_of!(Hook, handler),
    )
}

const SHORTCUTS: usize = 64;
/// Two cache lines. For the first 16 counters, a success runs through the first alone.
const SHORTCUT_BYTES: usize = 128;
// So `or` and `and` can set the busy word, in fewer bytes than `mov`.
const _: () = assert!(IDLE == 0);

/// The address of the code that takes the `Shortcut` with this counter.
pub fn enter_shortcut(counter: usize) -> Option<usize> {
    let first = (shortcuts as *const ()).expose_provenance().next_multiple_of(64);
    (counter < SHORTCUTS).then(|| first + counter * SHORTCUT_BYTES)
}

/// A copy for each counter, so that the processor can predict where its call goes. An unwind would leave the busy word
/// set, but a thread's first call, which may start CUDA and so be cancelled, does not come this way.
#[unsafe(naked)]
unsafe extern "C-unwind" fn shortcuts() {
    naked_asm!(
        ".balign 64",
        ".set .Lcounter, 0",
        ".rept {shortcuts}",
        "4:",
        ".cfi_startproc",
        "mov r10, qword ptr [rip + umtrace_thread_words@GOTTPOFF]",
        "cmp qword ptr fs:[r10 + {counters}], 0",
        "je 5f",
        open_frame!(),
        "or qword ptr fs:[r10 + {busy}], {unwatched}",
        "call [r11 + {original}]",
        "mov r10, [rbp - 16]",
        "test eax, eax",
        "jnz 3f",
        "mov rcx, qword ptr fs:[r10 + {counters}]",
        "inc qword ptr [rcx + 8 * .Lcounter]",
        "2:",
        "and qword ptr fs:[r10 + {busy}], {idle}",
        leave_and_return!(),
        "3:",
        "mov rdi, [rbp - 8]",
        "mov rsi, rsp",
        "mov edx, eax",
        "push rax",
        "push r10",
        "call [rdi + {on_failure}]",
        "pop r10",
        "pop rax",
        "jmp 2b",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "5:",
        "jmp {enter_hook}",
        ".cfi_endproc",
        ".org 4b + {bytes}, 0xcc",
        ".set .Lcounter, .Lcounter + 1",
        ".endr",
        shortcuts = const SHORTCUTS,
        bytes = const SHORTCUT_BYTES,
        busy = const BUSY,
        idle = const IDLE,
        unwatched = const UNWATCHED,
        counters = const COUNTERS,
        enter_hook = sym enter_hook,
        original = const offset_of!(Hook, original),
        on_failure = const offset_of!(Hook, on_failure),
    )
}
