//! Slow work, done so that the program's thread cannot tell.

use std::io::Write;
use std::mem::MaybeUninit;
use std::ptr;

/// Reading debug information needs more than the 64 KiB that some threads have.
const STACK_BYTES: usize = 2 << 20;
const CANCEL_DISABLE: libc::c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: libc::c_int, previous: *mut libc::c_int) -> libc::c_int;
}

struct Shield {
    cancel_state: libc::c_int,
    mask: libc::sigset_t,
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
        let mut shield = Self { cancel_state: 0, mask: signal_set([]) };
        // SAFETY: both calls get valid places for the previous state.
        unsafe {
            pthread_setcancelstate(CANCEL_DISABLE, &mut shield.cancel_state);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signal_set(WRITE_SIGNALS), &mut shield.mask);
        }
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
            pthread_setcancelstate(self.cancel_state, ptr::null_mut());
        }
    }
}

/// Runs `work` on a stack of its own, where it cannot be cancelled and its writes raise no signal.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    let _shield = Shield::raise();
    stacker::grow(STACK_BYTES, work)
}

/// In one write, so that the text of several threads or processes does not interleave.
pub fn print(text: &str) {
    let _shield = Shield::raise();
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn say(message: &str) {
    print(&format!("umtrace: {}\n", umtrace_trace::render::escape(message)));
}
