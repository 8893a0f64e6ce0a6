//! The state of each thread that has called CUDA.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use once_cell::sync::Lazy;
use umtrace_host::keeping_errno;
use umtrace_intercept::{set_counters, set_thread_data, thread_data};
use umtrace_spool::Lane;
use umtrace_stack::ThreadStacks;

use crate::call::Current;
use crate::handlers::Busy;
use crate::process::Process;
use crate::switch::{contain, is_off};
use crate::watch;

pub struct Thread {
    pub lane: Lane,
    pub process: &'static Process,
    pub id: u32,
    pub errno: *mut libc::c_int,
    pub stacks: ThreadStacks,
    pub python: Option<Box<umtrace_python::PythonThread>>,
    pub decoding: umtrace_decode::ThreadState,
    pub current: Current,
    /// By kernel id: those that this thread knows to be in the journal.
    pub announced_kernels: Vec<bool>,
    pub selected_device: bool,
    /// Under `--pinpoint`, that of the stream that it last launched on.
    pub last_lane: Option<Arc<watch::Lane>>,
}

/// A key's destructor runs after those of the program's thread-local objects, which may still call CUDA.
/// Unlike `thread_local!`, registering one does not take the loader's lock.
static KEY: Lazy<Option<libc::pthread_key_t>> = Lazy::new(|| {
    let mut key = 0;
    // SAFETY: `key` is a valid place, and `end` is only ever given what `set` stored.
    (unsafe { libc::pthread_key_create(&mut key, Some(end)) } == 0).then_some(key)
});

#[inline(always)]
pub fn current() -> Option<NonNull<Thread>> {
    NonNull::new(thread_data().cast())
}

#[inline(always)]
pub fn current_or_new() -> Option<NonNull<Thread>> {
    if let Some(thread) = current() {
        return Some(thread);
    }
    std::hint::cold_path();
    start()
}

#[cold]
#[inline(never)]
fn start() -> Option<NonNull<Thread>> {
    keeping_errno(|| contain(create)).flatten()
}

fn create() -> Option<NonNull<Thread>> {
    let process = Process::get()?;
    let thread = Box::new(Thread {
        lane: process.journal.spool.lane(),
        process,
        // SAFETY: it has no precondition.
        errno: unsafe { libc::__errno_location() },
        // SAFETY: it has no precondition. The wrapper function needs glibc 2.30.
        id: unsafe { libc::syscall(libc::SYS_gettid) } as u32,
        stacks: ThreadStacks::new(),
        python: crate::python::new_thread(),
        decoding: umtrace_decode::ThreadState::new(),
        current: Current::default(),
        announced_kernels: Vec::new(),
        selected_device: false,
        last_lane: None,
    });
    set(Box::into_raw(thread));
    current()
}

fn set(thread: *mut Thread) {
    adopt(thread);
    if let Some(key) = *KEY {
        // SAFETY: the key was created above.
        unsafe { libc::pthread_setspecific(key, thread.cast()) };
    }
}

fn adopt(thread: *mut Thread) {
    set_thread_data(thread.cast());
    // SAFETY: the state is null or this thread's, and is not dropped until another has been adopted.
    unsafe { set_counters(thread.as_ref().and_then(|thread| thread.lane.counters())) };
}

/// After `fork`: the state belongs to the parent's trace.
pub fn forget_in_child() {
    if current().is_some() {
        set(ptr::null_mut());
    }
}

unsafe extern "C" fn end(thread: *mut c_void) {
    adopt(ptr::null_mut());
    let _busy = Busy::unwatched();
    // SAFETY: `start` made it from a box, and the thread is in no hook.
    let thread = unsafe { Box::from_raw(thread.cast::<Thread>()) };
    if !is_off() {
        contain(|| {
            thread.process.engine().end_thread(thread.id);
            thread.process.publish();
        });
    }
}
