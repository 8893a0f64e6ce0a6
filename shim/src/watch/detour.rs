//! Puts watching between a function's default handler and the real function.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering;

use once_cell::race::OnceBox;
use umtrace_decode::abi::{STREAM_LEGACY, STREAM_PER_THREAD};
use umtrace_decode::{Decoder, Phase, ThreadState};
use umtrace_engine::op::Op;
use umtrace_engine::{Call, Origin};
use umtrace_host::keeping_errno;
use umtrace_intercept::{Frame, Function, Hook, Kind, Route};

use super::calls::{self, Treatment};
use super::driver::Outcome;
use super::{IN_CHILD, OPTIONS, cupy, guard, pytorch};
use crate::handlers::Busy;
use crate::process::{Process, SESSION};
use crate::switch::{contain, is_off};
use crate::thread;

struct Detour {
    default: Route,
    treatment: Treatment,
    decoder: Option<&'static Decoder>,
    /// What the default handler is given: to it, the real function is [`beneath`].
    disguised: OnceBox<Hook>,
}

/// A driver call of the program's that is in progress, and has not reached the driver or has just left it.
pub struct Intercepted<'a> {
    hook: &'static Hook,
    frame: &'a Frame,
}

thread_local! {
    /// For [`beneath`]. No other watched call can come between the two.
    static IN_PROGRESS: Cell<(*const Hook, *const Frame)> = const { Cell::new((ptr::null(), ptr::null())) };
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
    let is_for_pytorch = super::may_turn_off_pools() && pytorch::FUNCTIONS.contains(&function.name);
    let treatment = match calls::treatment(function, default.when_nested) {
        Some(treatment) => treatment,
        None if is_for_pytorch => Treatment::Other,
        None => return Some(default),
    };
    let detour = Detour { default, treatment, decoder: Decoder::find(function), disguised: OnceBox::new() };
    let data = ptr::from_ref(Box::leak(Box::new(detour))).expose_provenance();
    Some(Route {
        handler: if is_for_pytorch { runtime } else { driver },
        when_nested: !is_for_pytorch,
        data,
        shortcut: None,
    })
}

impl Detour {
    fn of(hook: &Hook) -> &'static Self {
        // SAFETY: `route` leaked one for every hook with one of these handlers.
        unsafe { &*ptr::with_exposed_provenance(hook.data) }
    }

    /// # Safety
    /// As for a handler, and `real` does what the hook's function does.
    unsafe fn run_default(&'static self, hook: &Hook, frame: &Frame, real: usize) -> u64 {
        let disguised = self.disguised.get_or_init(|| Box::new(hook.rerouted(self.default, real)));
        // SAFETY: the caller's promise.
        unsafe { (self.default.handler)(disguised, frame) }
    }
}

/// Does some of umtrace's own work, leaving no mark on `errno`.
pub fn quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _busy = Busy::unwatched();
    keeping_errno(|| contain(work))
}

/// # Safety
/// For these two: `frame` holds the arguments of a call to `hook`.
unsafe extern "C-unwind" fn driver(hook: &'static Hook, frame: &Frame) -> u64 {
    if Busy::is_unwatched() || hook.library.code.contains(&frame.return_address()) {
        let _busy = Busy::unwatched();
        // SAFETY: the caller's own arguments.
        return unsafe { hook.call(frame) };
    }
    let detour = Detour::of(hook);
    IN_PROGRESS.set((hook, frame));
    let result = if Busy::is_idle() || detour.default.when_nested {
        // SAFETY: the caller's promise, and `beneath` finds the arguments by itself.
        unsafe { detour.run_default(hook, frame, beneath as *const () as usize) }
    } else {
        let _busy = Busy::unwatched();
        beneath()
    };
    if guard().is_some() && !IN_CHILD.load(Ordering::Relaxed) {
        quietly(calls::catch_up);
    }
    result
}

unsafe extern "C-unwind" fn runtime(hook: &'static Hook, frame: &Frame) -> u64 {
    // SAFETY: the caller's promise.
    let result = unsafe { Detour::of(hook).run_default(hook, frame, hook.original) };
    if IN_CHILD.load(Ordering::Relaxed) {
        return result;
    }
    pytorch::after_call(hook.function, frame, result as i32).cast_unsigned().into()
}

extern "C-unwind" fn beneath() -> u64 {
    let (hook, frame) = IN_PROGRESS.get();
    // SAFETY: `driver` has just set both, and is still running.
    let call = unsafe { Intercepted { hook: &*hook, frame: &*frame } };
    let outcome = if IN_CHILD.load(Ordering::Relaxed) {
        call.real()
    } else {
        calls::treat(&call, Detour::of(call.hook).treatment)
    };
    outcome.err().unwrap_or(0).cast_unsigned().into()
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
        let param = self.function().params.iter().rfind(|param| param.kind == Kind::Stream);
        self.explicit(param.map_or(0, |param| self.frame.argument(param)))
    }

    /// A handle that means the same stream to every function.
    pub fn explicit(&self, stream: u64) -> u64 {
        match stream {
            0 if self.function().per_thread_stream => STREAM_PER_THREAD,
            0 => STREAM_LEGACY,
            _ => stream,
        }
    }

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
        let decoder = Detour::of(self.hook).decoder.filter(|decoder| decoder.early || phase != Phase::Before);
        if let Some(decoder) = decoder {
            // SAFETY: the decoder is this function's, and callers name the phase that the call is in.
            unsafe { decoder.decode(self.function(), self.frame, phase, &SESSION, state, &mut emit) };
        }
    }

    /// The same for a launch that succeeded, which needs the thread's cache of kernels.
    pub fn decode_launch(&self, emit: impl FnMut(&Op)) {
        if let Some(mut thread) = thread::current() {
            // SAFETY: as in `outermost`. `emit` does not reach the thread's state.
            self.decode(Phase::Succeeded, unsafe { &mut thread.as_mut().decoding }, emit);
        }
    }
}
