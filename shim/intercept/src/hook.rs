//! A redirected entry point.

use crate::arch::REGISTER_WORDS;
use crate::{Frame, Function, Library};

/// Runs in place of an entry point. Its result is what the caller gets; a status is in the low 32 bits.
pub type Handler = unsafe extern "C-unwind" fn(&'static Hook, &Frame) -> u64;

pub type FailureHandler = unsafe extern "C" fn(&'static Hook, &Frame, i32);

/// The states of a thread's [busy word](crate::busy), in rising order.
pub const IDLE: usize = 0;
pub const IN_RUNTIME: usize = 1;
/// Calls made now are umtrace's, the driver's or a profiler's, not the program's.
pub const UNWATCHED: usize = 2;

/// Where the calls to one function should go.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub handler: Handler,
    /// Calls go straight to the real function while the thread's busy word is above this.
    pub most_busy: usize,
    /// Comes back as [`Hook::data`].
    pub data: usize,
    pub shortcut: Option<Shortcut>,
}

/// Spares the handler the calls that succeed, on a thread that has [counters](crate::set_counters). The real function
/// runs with the busy word at [`UNWATCHED`]. Only for a route that is taken when [`IDLE`] alone.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut {
    /// The counter that a success adds to.
    pub counter: usize,
    /// Runs after a call that gave any other status.
    pub on_failure: FailureHandler,
}

/// One entry point of one library. It is never freed.
#[derive(Debug)]
pub struct Hook {
    pub function: &'static Function,
    pub library: &'static Library,
    pub data: usize,
    /// The address that callers use.
    pub entry: usize,
    /// The address of code that behaves as the entry point did before it was redirected.
    pub original: usize,
    pub(crate) handler: Handler,
    /// Of the route's [`Shortcut`], if it has one that this function can take.
    pub(crate) counter: usize,
    pub(crate) on_failure: Option<FailureHandler>,
    /// A copy of the function's, which saves each call a cache line.
    pub(crate) stack_words: u8,
}

impl Hook {
    /// Calls the original function with the arguments in `frame`.
    ///
    /// # Safety
    /// `frame` must hold valid arguments for this function, as the one given to its handler does.
    #[inline(always)]
    pub unsafe fn call(&self, frame: &Frame) -> u64 {
        // SAFETY: `original` is this function, and the table says how many stack words it takes.
        unsafe { frame.forward(self.original, self.stack_words) }
    }

    /// Quicker than [`Self::call`].
    ///
    /// # Safety
    /// As there, and the function's arguments are `WORDS` integers or pointers.
    #[inline(always)]
    pub unsafe fn call_with<const WORDS: u8>(&self, frame: &Frame) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { frame.forward(self.original, WORDS.saturating_sub(REGISTER_WORDS as u8)) }
    }
}
