//! What runs in place of each entry point: our two halves, with the real call between them.
//!
//! A call appears once, under the outermost name. Driver calls that a runtime makes on its behalf
//! supply the operations.

use umtrace_decode::Phase;
use umtrace_intercept::{Frame, Hook, Layer, busy, set_busy};

use crate::plan::{Plan, Special};
use crate::process::SESSION;
use crate::switch::{contain, is_off};
use crate::thread::{self, Thread};

/// The states of a thread's busy word.
const IDLE: usize = 0;
/// Calls made now are umtrace's, the driver's or a profiler's, not the program's.
const UNWATCHED: usize = 1;
const IN_RUNTIME: usize = 2;

/// Restores the busy word even if an exception or a cancellation unwinds through the call.
pub struct Busy(usize);

impl Busy {
    #[inline(always)]
    fn enter(state: usize) -> Self {
        let previous = busy();
        set_busy(state);
        Self(previous)
    }

    #[inline(always)]
    pub fn unwatched() -> Self {
        Self::enter(UNWATCHED)
    }

    pub fn is_idle() -> bool {
        busy() == IDLE
    }
}

impl Drop for Busy {
    #[inline(always)]
    fn drop(&mut self) {
        set_busy(self.0);
    }
}

/// Does umtrace's own work for the calling thread, leaving no mark on `errno`.
#[inline(always)]
fn half(work: impl FnOnce(&mut Thread)) {
    if is_off() {
        return;
    }
    let _busy = Busy::unwatched();
    // SAFETY: every thread has an `errno`. The busy word keeps hooks from borrowing the thread's state again.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        contain(|| thread::current_or_new().map(|mut thread| work(thread.as_mut())));
        *errno = saved;
    }
}

/// # Safety
/// For these three: `frame` holds the arguments of a call to `hook`.
pub unsafe extern "C-unwind" fn bookkeeping(hook: &'static Hook, frame: &Frame) -> u64 {
    let _busy = Busy::unwatched();
    // SAFETY: the program's own arguments.
    let result = unsafe { hook.call(frame) };
    // SAFETY: the call has just returned.
    contain(|| unsafe { umtrace_decode::register(hook.function, frame) });
    result
}

pub unsafe extern "C-unwind" fn getter(hook: &'static Hook, frame: &Frame) -> u64 {
    let result = {
        let _busy = Busy::unwatched();
        // SAFETY: the program's own arguments.
        unsafe { hook.call(frame) }
    };
    match (result as i32, thread::current(), Plan::of(hook).counter) {
        // SAFETY: the state is this thread's, and nothing else borrows it outside a half.
        (0, Some(thread), Some(counter)) => unsafe { thread.as_ref() }.lane.count(counter),
        (status, ..) => unusual_getter(hook, frame, status),
    }
    result
}

/// It failed, or is the thread's first call.
#[cold]
#[inline(never)]
fn unusual_getter(hook: &'static Hook, frame: &Frame, status: i32) {
    half(|thread| match Plan::of(hook).counter.filter(|_| status == 0) {
        Some(counter) => thread.lane.count(counter),
        None => {
            thread.begin(hook, frame);
            thread.end(hook, frame, status);
        }
    });
}

/// A driver call that the program had no hand in.
#[inline(always)]
fn is_cudas_own(hook: &Hook, frame: &Frame) -> bool {
    let has_shut_down = || {
        let _busy = Busy::unwatched();
        SESSION.has_shut_down()
    };
    hook.library.code.contains(&frame.return_address())
        || (Plan::of(hook).special == Some(Special::Teardown) && has_shut_down())
}

pub unsafe extern "C-unwind" fn recorded(hook: &'static Hook, frame: &Frame) -> u64 {
    let (state, is_driver) = (busy(), hook.function.layer == Layer::Driver);
    if state == UNWATCHED || (is_driver && is_cudas_own(hook, frame)) {
        // SAFETY: the program's own arguments.
        return unsafe { hook.call(frame) };
    }
    let (outermost, modelled) = (state == IDLE, is_driver && Plan::of(hook).decoder.is_some());
    half(|thread| {
        if outermost {
            thread.begin(hook, frame);
        }
        if modelled {
            thread.driver_call(hook, frame, Phase::Before, 0);
        }
    });
    let result = {
        let _busy = Busy::enter(if is_driver { UNWATCHED } else { IN_RUNTIME });
        // SAFETY: the program's own arguments.
        unsafe { hook.call(frame) }
    };
    let status = result as i32;
    half(|thread| {
        if modelled {
            thread.driver_call(hook, frame, if status == 0 { Phase::Succeeded } else { Phase::Failed }, status);
        }
        if outermost {
            thread.end(hook, frame, status);
        }
    });
    result
}
