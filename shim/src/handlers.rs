//! What runs in place of each entry point: our two halves, with the real call between them.
//!
//! A call appears once, under the outermost name. Driver calls that a runtime makes on its behalf
//! supply the operations.

use umtrace_decode::{Decoder, LAUNCH_KERNEL, LAUNCH_KERNEL_EX};
use umtrace_intercept::{Frame, Hook, IDLE, IN_RUNTIME, Layer, UNWATCHED, busy, set_busy};

use crate::call::Observer;
use crate::plan::{Plan, Special};
use crate::process::SESSION;
use crate::switch::{contain, is_off};
use crate::thread::{self, Thread};

/// How many arguments `cuLaunchKernel` and `cuLaunchKernelEx` take.
pub const LAUNCH_WORDS: u8 = 11;
pub const LAUNCH_EX_WORDS: u8 = 4;

/// Restores the busy word even if an exception or a cancellation unwinds through the call.
pub struct Busy(usize);

impl Busy {
    #[inline(always)]
    pub fn unwatched() -> Self {
        let previous = busy();
        set_busy(UNWATCHED);
        Self(previous)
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
///
/// # Safety
/// The busy word is [`UNWATCHED`], which keeps hooks from borrowing the thread's state again.
#[inline(always)]
pub unsafe fn half<T>(work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    if is_off() {
        std::hint::cold_path();
        return None;
    }
    let mut thread = thread::current_or_new()?;
    // SAFETY: the state and the `errno` are this thread's, and the caller's promise.
    unsafe {
        let errno = thread.as_ref().errno;
        let saved = *errno;
        let result = contain(|| work(thread.as_mut()));
        *errno = saved;
        result
    }
}

/// # Safety
/// For every handler: `frame` holds the arguments of a call to `hook`.
pub unsafe extern "C-unwind" fn bookkeeping(hook: &'static Hook, frame: &Frame) -> u64 {
    let _busy = Busy::unwatched();
    // SAFETY: the program's own arguments.
    let result = unsafe { hook.call(frame) };
    // SAFETY: the call has just returned.
    contain(|| unsafe { umtrace_decode::register(hook.function, frame) });
    result
}

pub unsafe extern "C-unwind" fn getter(hook: &'static Hook, frame: &Frame) -> u64 {
    // SAFETY: the program's own arguments.
    unsafe { around_getter(hook, frame, || hook.call(frame)) }
}

/// # Safety
/// As for a handler, and `real` does what the hook's function does.
#[inline(always)]
pub unsafe fn around_getter(hook: &'static Hook, frame: &Frame, real: impl FnOnce() -> u64) -> u64 {
    let _busy = Busy::unwatched();
    let result = real();
    // SAFETY: the state is this thread's, the call has just returned, and the busy word is set.
    unsafe {
        match (result as i32, thread::current(), Plan::of(hook).counter) {
            (0, Some(thread), Some(counter)) => thread.as_ref().lane.count(counter.into()),
            (status, ..) => unusual_getter(hook, frame, status),
        }
    }
    result
}

/// A getter that has a decoder, for the few of its calls that tell something.
pub unsafe extern "C-unwind" fn telling_getter(hook: &'static Hook, frame: &Frame) -> u64 {
    let tells = Plan::of(hook).decoder.is_some_and(|decoder| decoder.tells(frame, &SESSION));
    // SAFETY: the program's own arguments.
    unsafe {
        match (tells, hook.function.layer) {
            (true, Layer::Runtime) => runtime(hook, frame),
            (true, Layer::Driver) => driver(hook, frame),
            (false, _) if Busy::is_idle() => getter(hook, frame),
            (false, _) => hook.call(frame),
        }
    }
}

/// It failed, or is the thread's first call.
///
/// # Safety
/// The call in `frame` has just returned `status`, and the busy word is [`UNWATCHED`].
#[cold]
#[inline(never)]
pub unsafe extern "C" fn unusual_getter(hook: &'static Hook, frame: &Frame, status: i32) {
    let record = |thread: &mut Thread| match Plan::of(hook).counter.filter(|_| status == 0) {
        Some(counter) => thread.lane.count(counter.into()),
        None => {
            thread.begin(hook, frame);
            thread.end(hook, frame, status);
        }
    };
    // SAFETY: the caller's promise.
    unsafe { half(record) };
}

pub unsafe extern "C-unwind" fn runtime(hook: &'static Hook, frame: &Frame) -> u64 {
    let _busy = Busy::unwatched();
    // SAFETY: the program's own arguments, and the busy word is set around each half.
    unsafe {
        half(|thread| thread.begin(hook, frame));
        set_busy(IN_RUNTIME);
        let result = hook.call(frame);
        set_busy(UNWATCHED);
        half(|thread| thread.end(hook, frame, result as i32));
        result
    }
}

/// A driver call that the program had no hand in.
#[inline(always)]
fn is_cudas_own(hook: &Hook, frame: &Frame) -> bool {
    let is_from_driver = hook.library.code.contains(&frame.return_address());
    if Plan::of(hook).special == Some(Special::Teardown) {
        std::hint::cold_path();
        return is_from_driver || SESSION.has_shut_down();
    }
    is_from_driver
}

pub unsafe extern "C-unwind" fn driver(hook: &'static Hook, frame: &Frame) -> u64 {
    // SAFETY: the program's own arguments.
    unsafe { around_driver(hook, frame, || Plan::of(hook).driver_decoder(), || hook.call(frame)) }
}

pub unsafe extern "C-unwind" fn launch_kernel(hook: &'static Hook, frame: &Frame) -> u64 {
    // SAFETY: the program's own arguments.
    unsafe { around_driver(hook, frame, || Some(&LAUNCH_KERNEL), || hook.call_with::<LAUNCH_WORDS>(frame)) }
}

pub unsafe extern "C-unwind" fn launch_kernel_ex(hook: &'static Hook, frame: &Frame) -> u64 {
    // SAFETY: the program's own arguments.
    unsafe { around_driver(hook, frame, || Some(&LAUNCH_KERNEL_EX), || hook.call_with::<LAUNCH_EX_WORDS>(frame)) }
}

/// # Safety
/// For these two: as for [`around_getter`], and `decoder` gives the plan's. A closure lets the compiler inline a
/// constant one.
#[inline(always)]
pub unsafe fn around_driver(
    hook: &'static Hook,
    frame: &Frame,
    decoder: impl Fn() -> Option<&'static Decoder>,
    real: impl FnOnce() -> u64,
) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { around_driver_with(hook, frame, decoder, |_, _, _| (), |_| (), real, |_, (), _| ()) }
}

/// `observe`, `before` and `after` run next to the real call, as a part of the two halves.
#[inline(always)]
pub unsafe fn around_driver_with<T>(
    hook: &'static Hook,
    frame: &Frame,
    decoder: impl Fn() -> Option<&'static Decoder>,
    observe: impl Observer,
    before: impl FnOnce(&mut Thread) -> T,
    real: impl FnOnce() -> u64,
    after: impl FnOnce(&mut Thread, T, i32),
) -> u64 {
    let busy = Busy::unwatched();
    let outermost = busy.0 == IDLE;
    // SAFETY: the program's own arguments, and the busy word is set throughout.
    unsafe {
        if is_cudas_own(hook, frame) {
            std::hint::cold_path();
            return hook.call(frame);
        }
        let begun = half(
            #[inline(always)]
            |thread| {
                if outermost {
                    thread.begin(hook, frame);
                }
                if let Some(decoder) = decoder().filter(|decoder| decoder.early) {
                    thread.before_driver(decoder, hook, frame, observe);
                }
                before(thread)
            },
        );
        let result = real();
        half(
            #[inline(always)]
            |thread| {
                match begun {
                    Some(begun) => after(thread, begun, result as i32),
                    None => std::hint::cold_path(),
                }
                if let Some(decoder) = decoder() {
                    thread.after_driver(decoder, hook, frame, result as i32);
                }
                if outermost {
                    thread.end(hook, frame, result as i32);
                }
            },
        );
        result
    }
}
