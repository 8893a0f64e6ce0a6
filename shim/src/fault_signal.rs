//! Explains the crash when the host touches managed memory that a kernel owns. It is umtrace's only
//! signal handler, is installed only once that can happen, and passes every signal on.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use once_cell::sync::OnceCell;
use umtrace_engine::{Api, Call, Origin};

use crate::arch;
use crate::aside::aside;
use crate::handlers::Busy;
use crate::process::{Process, SESSION};
use crate::switch::{contain, is_off};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// The actions that were in place before, in the order of `SIGNALS`.
static PREVIOUS: OnceCell<[libc::sigaction; 2]> = OnceCell::new();

/// Called when managed memory is allocated.
pub fn install_if_needed(call: &Call) {
    let exclusive = || {
        call.context
            .and_then(|context| SESSION.device_facts(context.device))
            .is_some_and(|facts| !facts.concurrent_managed)
    };
    if PREVIOUS.get().is_some() || !exclusive() {
        return;
    }
    // SAFETY: zeros are a valid action, and with a null new action the call only reads.
    let previous = SIGNALS.map(|signal| unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    });
    if PREVIOUS.set(previous).is_ok() {
        for (signal, previous) in SIGNALS.into_iter().zip(previous) {
            // The mask and flags stay, so that the program's handler runs as it asked to.
            let ours = libc::sigaction {
                sa_sigaction: handle as *const () as usize,
                sa_flags: previous.sa_flags | libc::SA_SIGINFO,
                ..previous
            };
            // SAFETY: `handle` has the signature that `SA_SIGINFO` calls for.
            unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
        }
    }
}

/// A fault in managed memory comes from the program's own access, never from inside `malloc` or umtrace,
/// so past `guards` it is safe to allocate and to take our locks.
fn explain(process: &Process, address: u64, instruction: usize) {
    if !process.engine().guards(address) {
        return;
    }
    let stack = process.stacks.capture_at_signal(instruction, &mut |new| process.announce(new));
    aside(|| {
        let stack = process.with_python_frames(&mut crate::python::new_thread(), stack);
        let access = Origin { api: &Api { name: "", runtime: None }, call: process.last_call(), stack, thread: 0 };
        process.engine().host_faulted(access, address);
        process.report();
    });
}

unsafe extern "C-unwind" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and a positive code means a fault, which has an address.
    let (is_fault, address, instruction) =
        unsafe { ((*info).si_code > 0, (*info).si_addr().addr() as u64, arch::interrupted_at(&*context.cast())) };
    if let Some(process) = Process::existing().filter(|_| is_fault && Busy::is_idle() && !is_off()) {
        let _busy = Busy::unwatched();
        contain(|| explain(process, address, instruction));
    }
    let Some(previous) = PREVIOUS.get().map(|previous| &previous[usize::from(signal == SIGNALS[1])]) else { return };
    // SAFETY: the program installed this action, and its flags say which signature it has.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
                // A fault happens again by itself.
                if !is_fault {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                    signal, info, context,
                );
            }
            handler => mem::transmute::<usize, unsafe extern "C-unwind" fn(c_int)>(handler)(signal),
        }
    }
}
