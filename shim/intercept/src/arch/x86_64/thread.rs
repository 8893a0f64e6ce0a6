//! Three words for each thread.
//!
//! They use the initial-exec TLS model, which stable Rust cannot ask for. `thread_local!` in a shared library goes
//! through `__tls_get_addr`, which is slower, may allocate and may take the loader's lock.

use std::arch::{asm, global_asm};
use std::sync::atomic::AtomicU64;

global_asm!(
    ".pushsection .tbss.umtrace_thread_words, \"awT\", @nobits",
    ".balign 16",
    ".globl umtrace_thread_words",
    ".hidden umtrace_thread_words",
    ".type umtrace_thread_words, @tls_object",
    ".size umtrace_thread_words, 24",
    "umtrace_thread_words:",
    ".zero 24",
    ".popsection",
);

pub(super) const BUSY: usize = 0;
const DATA: usize = 8;
pub(super) const COUNTERS: usize = 16;

/// The distance from the thread pointer to the words, which is the same for all threads.
#[inline(always)]
fn words_offset() -> isize {
    let offset;
    // SAFETY: reads a GOT slot that the loader filled in before any code ran, and that never changes.
    unsafe {
        asm!(
            "mov {}, qword ptr [rip + umtrace_thread_words@GOTTPOFF]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

/// Where generated code finds the busy word, relative to `fs`.
pub fn busy_offset() -> isize {
    words_offset() + BUSY as isize
}

#[inline(always)]
fn load<const WORD: usize>() -> usize {
    let value;
    // SAFETY: reads one of the calling thread's own words.
    unsafe {
        asm!(
            "mov {}, qword ptr fs:[{} + {}]",
            lateout(reg) value, in(reg) words_offset(), const WORD,
            options(readonly, nostack, preserves_flags),
        );
    }
    value
}

#[inline(always)]
fn store<const WORD: usize>(value: usize) {
    // SAFETY: writes one of the calling thread's own words.
    unsafe {
        asm!(
            "mov qword ptr fs:[{} + {}], {}",
            in(reg) words_offset(), const WORD, in(reg) value,
            options(nostack, preserves_flags),
        );
    }
}

/// The calling thread's busy word, [`IDLE`](crate::IDLE) at first. It decides which routes are taken.
#[inline(always)]
pub fn busy() -> usize {
    load::<BUSY>()
}

#[inline(always)]
pub fn set_busy(value: usize) {
    store::<BUSY>(value);
}

/// The calling thread's spare word, null at first.
#[inline(always)]
pub fn thread_data() -> *mut () {
    std::ptr::with_exposed_provenance_mut(load::<DATA>())
}

#[inline(always)]
pub fn set_thread_data(data: *mut ()) {
    store::<DATA>(data.expose_provenance());
}

/// Where [`Shortcut`](crate::Shortcut)s count the calling thread's calls. With none, as at first, they are not taken.
///
/// # Safety
/// There is a counter for every shortcut. They stay valid until others are set, and no other thread writes them.
pub unsafe fn set_counters(counters: Option<&[AtomicU64]>) {
    store::<COUNTERS>(counters.map_or(0, |counters| counters.as_ptr().expose_provenance()));
}
