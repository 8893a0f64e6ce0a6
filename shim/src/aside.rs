//! Work that is done so that the program cannot tell.

mod sanitizers;
mod stderr;

use std::mem::MaybeUninit;
use std::ptr;

use umtrace_host::Uncancellable;

pub use stderr::{has_stderr, print, remember_stderr, say};

/// Reading debug information needs more than the 64 KiB that some threads have.
const STACK_BYTES: usize = 2 << 20;

struct Shield {
    mask: libc::sigset_t,
    _uncancellable: Uncancellable,
}

/// A write of ours to a closed pipe, or past the file-size limit, would kill the program with these.
const WRITE_SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

fn signal_set(signals: impl IntoIterator<Item = libc::c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

impl Shield {
    fn raise() -> Self {
        let mut shield = Self { mask: signal_set([]), _uncancellable: Uncancellable::begin() };
        // SAFETY: a valid place for the previous mask.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &signal_set(WRITE_SIGNALS), &mut shield.mask) };
        shield
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        // SAFETY: the sets are initialised, and the calls only restore what `raise` saved.
        unsafe {
            let ours =
                signal_set(WRITE_SIGNALS.into_iter().filter(|&signal| libc::sigismember(&self.mask, signal) == 0));
            while libc::sigtimedwait(&ours, ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 }) > 0 {}
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }
}

/// Runs `work` on a stack of its own, where it cannot be cancelled and its writes raise no signal.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    let _shield = Shield::raise();
    stacker::grow(STACK_BYTES, work)
}
