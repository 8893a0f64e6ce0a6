//! Puts watching between a function's default handler and the real function.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use umtrace_decode::abi::{STREAM_LEGACY, STREAM_PER_THREAD};
use umtrace_decode::{Decoder, LAUNCH_KERNEL, LAUNCH_KERNEL_EX, Phase, ThreadState};
use umtrace_engine::op::Op;
use umtrace_engine::{Call, Origin};
use umtrace_host::{Uncancellable, keeping_errno};
use umtrace_intercept::{Frame, Function, Handler, Hook, IN_RUNTIME, Layer, Route};

use super::driver::Outcome;
use super::lanes::{self, Key};
use super::launch::{self, Begun, Setup};
use super::{IN_CHILD, OPTIONS, calls, cupy, guard, pytorch};
use crate::handlers::{self, Busy, LAUNCH_EX_WORDS, LAUNCH_WORDS, around_driver, around_driver_with, around_getter};
use crate::plan::Plan;
use crate::process::{Process, SESSION};
use crate::switch::{contain, is_off};
use crate::thread::{self, Thread};

/// Libraries call these between launches, and they touch no stream.
const ABOUT_CODE: [&str; 4] = ["cuKernel", "cuFunc", "cuModule", "cuLibrary"];
const TRANSFERS: [&str; 2] = ["cuMemcpy", "cuMemset"];

/// A driver call of the program's that is in progress, and has not reached the driver or has just left it.
pub struct Intercepted<'a> {
    hook: &'static Hook,
    frame: &'a Frame,
}

/// The default route, unless an option needs the function.
pub fn route(function: &'static Function) -> Option<Route> {
    let default = crate::plan::route(function)?;
    if !OPTIONS.pinpoint {
        return Some(default);
    }
    if function.name == "cudaMalloc" {
        cupy::look_soon();
    }
    if super::may_turn_off_pools() && pytorch::FUNCTIONS.contains(&function.name) {
        return Some(Route { handler: for_pytorch, shortcut: None, ..default });
    }
    let handler: Handler = match function.name {
        name if function.layer != Layer::Driver || ABOUT_CODE.iter().any(|prefix| name.starts_with(prefix)) => {
            return Some(default);
        }
        "cuLaunchKernel" if guard().is_none() => launch_kernel,
        "cuLaunchKernelEx" if guard().is_none() => launch_kernel_ex,
        _ if default.most_busy != IN_RUNTIME && calls::answerer(function).is_none() => return Some(default),
        name if guard().is_none() && TRANSFERS.iter().any(|prefix| name.starts_with(prefix)) => transfer,
        _ => other,
    };
    Some(Route { handler, most_busy: IN_RUNTIME, shortcut: None, ..default })
}

/// Does some of umtrace's own work, leaving no mark on `errno`.
pub fn quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _busy = Busy::unwatched();
    keeping_errno(|| contain(work))
}

/// # Safety
/// For this and the handlers: `frame` holds the arguments of a call to `hook`. `decoder` gives the plan's, and
/// the function takes `WORDS` arguments.
#[inline(always)]
unsafe fn pinpointed<const WORDS: u8>(
    hook: &'static Hook,
    frame: &Frame,
    decoder: impl Fn() -> Option<&'static Decoder>,
    setup: impl FnOnce(&Intercepted) -> Option<Setup>,
) -> u64 {
    // SAFETY: the caller's promise. What is begun is finished within the call.
    unsafe {
        around_driver_with(
            hook,
            frame,
            decoder,
            |_, _, _| (),
            #[inline(always)]
            |thread| match setup(&Intercepted { hook, frame }) {
                Some(setup) if !IN_CHILD.load(Ordering::Relaxed) => Some(Begun::new(thread, setup)),
                _ => {
                    std::hint::cold_path();
                    None
                }
            },
            || hook.call_with::<WORDS>(frame),
            #[inline(always)]
            |thread, begun, status| match begun {
                Some(begun) => begun.finish(thread, status == 0),
                None => std::hint::cold_path(),
            },
        )
    }
}

unsafe extern "C-unwind" fn launch_kernel(hook: &'static Hook, frame: &Frame) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { pinpointed::<LAUNCH_WORDS>(hook, frame, || Some(&LAUNCH_KERNEL), launch::positional) }
}

unsafe extern "C-unwind" fn launch_kernel_ex(hook: &'static Hook, frame: &Frame) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { pinpointed::<LAUNCH_EX_WORDS>(hook, frame, || Some(&LAUNCH_KERNEL_EX), launch::configured) }
}

/// A brief transfer that follows a launch on its stream passes for a part of that launch, which saves a write.
unsafe extern "C-unwind" fn transfer(hook: &'static Hook, frame: &Frame) -> u64 {
    if IN_CHILD.load(Ordering::Relaxed) {
        // SAFETY: the caller's promise.
        return unsafe { handlers::driver(hook, frame) };
    }
    let is_harmless = Cell::new(None);
    let judge = |process: &Process, call: &Call, op: &Op| {
        let is_brief_and_safe = || matches!(op, Op::Transfer(it) if process.engine().is_brief_and_safe(call, it));
        is_harmless.set(Some(is_harmless.get() != Some(false) && is_brief_and_safe()));
    };
    let pay_unless_shared = |thread: &mut Thread| {
        let key = Key::during(&thread.call(), Intercepted { hook, frame }.stream());
        if is_harmless.get() != Some(true) || !thread.last_lane.as_ref().is_some_and(|it| it.is_sole_debtor_for(key)) {
            let _uncancellable = Uncancellable::begin();
            lanes::pay_debts(None);
        }
    };
    let decoder = || Plan::of(hook).driver_decoder();
    // SAFETY: the caller's promise.
    unsafe { around_driver_with(hook, frame, decoder, judge, pay_unless_shared, || hook.call(frame), |_, (), _| ()) }
}

unsafe extern "C-unwind" fn other(hook: &'static Hook, frame: &Frame) -> u64 {
    let (plan, call, in_child) = (Plan::of(hook), Intercepted { hook, frame }, IN_CHILD.load(Ordering::Relaxed));
    let real = || if in_child { call.real() } else { calls::treat(&call) }.err().unwrap_or(0).cast_unsigned().into();
    // SAFETY: the caller's promise, and a treatment does what the real function does.
    let result = unsafe {
        if plan.counter.is_some() && Busy::is_idle() {
            around_getter(hook, frame, real)
        } else {
            around_driver(hook, frame, || plan.driver_decoder(), real)
        }
    };
    if guard().is_some() && !in_child {
        quietly(calls::catch_up);
    }
    result
}

unsafe extern "C-unwind" fn for_pytorch(hook: &'static Hook, frame: &Frame) -> u64 {
    let default = if Plan::of(hook).counter.is_some() { handlers::getter } else { handlers::runtime };
    // SAFETY: the caller's promise.
    let result = unsafe { default(hook, frame) };
    if IN_CHILD.load(Ordering::Relaxed) {
        return result;
    }
    pytorch::after_call(hook.function, frame, result as i32).cast_unsigned().into()
}

fn outcome(result: u64) -> Outcome {
    if result as i32 == 0 { Ok(()) } else { Err(result as i32) }
}

impl Intercepted<'_> {
    pub fn function(&self) -> &'static Function {
        self.hook.function
    }

    /// The first `N`.
    pub fn arguments<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|position| self.frame.argument(&self.function().params[position]))
    }

    /// Quicker than [`Self::arguments`], but the upper half of a 32-bit argument is undefined.
    #[inline(always)]
    pub fn word(&self, position: usize) -> u64 {
        self.frame.word(position)
    }

    /// The last stream among the arguments.
    pub fn stream(&self) -> u64 {
        self.explicit(self.function().stream_word.map_or(0, |word| self.word(word.into())))
    }

    /// A handle that means the same stream to every function.
    #[inline(always)]
    pub fn explicit(&self, stream: u64) -> u64 {
        match stream {
            0 if self.function().per_thread_stream => STREAM_PER_THREAD,
            0 => STREAM_LEGACY,
            _ => stream,
        }
    }

    #[inline(always)]
    pub fn real(&self) -> Outcome {
        // SAFETY: the program's own arguments.
        outcome(unsafe { self.hook.call(self.frame) })
    }

    /// The real call with one size replaced. All the function's arguments must be single words.
    pub fn real_with(&self, position: usize, size: u64) -> Outcome {
        let mut words: Vec<_> = self.function().params.iter().map(|param| self.frame.argument(param)).collect();
        words[position] = size;
        // SAFETY: the program's own arguments, apart from a size that the driver checks.
        outcome(Frame::with_words(&words, |frame| unsafe { self.hook.call(frame) }))
    }

    /// Like [`quietly`], but quicker, and `None` once checking is off. `work` must not ask for [`Self::outermost`].
    #[inline(always)]
    pub fn with_thread<T>(&self, work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
        // SAFETY: the busy word is set for as long as a call is intercepted.
        unsafe { handlers::half(work) }
    }

    /// The program's call that this one is part of. `None` once checking is off.
    pub fn outermost(&self) -> Option<(&'static Process, Call)> {
        // SAFETY: the state is this thread's, and the default handler does not borrow it across the real call.
        let thread = unsafe { thread::current().filter(|_| !is_off())?.as_ref() };
        Some((thread.process, thread.call()))
    }

    pub fn origin(&self) -> Option<Origin> {
        self.outermost().map(|(_, call)| call.origin)
    }

    /// Decodes the call again, as the default handler does. Give each phase of a call the same `state`.
    pub fn decode(&self, phase: Phase, state: &mut ThreadState, mut emit: impl FnMut(&Op)) {
        let decoder = Plan::of(self.hook).decoder.filter(|decoder| decoder.early || phase != Phase::Before);
        if let Some(decoder) = decoder {
            // SAFETY: the decoder is this function's, and callers name the phase that the call is in.
            unsafe { decoder.decode(self.function(), self.frame, phase, &SESSION, state, &mut emit) };
        }
    }
}
