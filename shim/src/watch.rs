//! `--pinpoint` and `--guard`: the only code that adds work to the program's streams or changes where its memory lies.
//!
//! It sits between the default handler and the real function, so a call is recorded and checked as ever. Without
//! the options, no route leads here.

mod allocator;
mod block;
mod calls;
mod context;
mod copies;
mod cupy;
mod detour;
mod driver;
mod heap;
mod inspector;
mod lanes;
mod launch;
mod program;
mod pytorch;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::Lazy;
use umtrace_engine::watch::AtFault;
use umtrace_spool::Entry;
use umtrace_trace::schema::{Notice, NoticeKind};
use umtrace_trace::settings::{Guard, Watch};

pub use self::copies::absorb_fault;
pub use self::detour::{quietly, route};
pub use self::lanes::Lane;
use crate::aside::aside;
use crate::lock;
use crate::process::Process;
use crate::switch::contain;

/// A bad value turns checking off when the other settings are read.
static OPTIONS: Lazy<Watch> = Lazy::new(|| Watch::from_variables(&|name| std::env::var_os(name)).unwrap_or_default());

/// The process is a fork of one that had a context, so CUDA refuses its calls and our locks may be held for ever.
static IN_CHILD: AtomicBool = AtomicBool::new(false);

/// A framework allocates through CUDA what it would have taken from its pool.
static POOL_IS_OFF: AtomicBool = AtomicBool::new(false);

fn guard() -> Option<Guard> {
    OPTIONS.guard
}

/// For the pytest plugin: 0 by default, 1 under `--pinpoint`, and 2 under `--guard`.
#[unsafe(no_mangle)]
extern "C" fn umtrace_watch_level() -> std::ffi::c_int {
    i32::from(OPTIONS.pinpoint) + i32::from(guard().is_some())
}

fn may_turn_off_pools() -> bool {
    guard().is_some_and(|guard| !guard.keep_pools && !guard.ipc)
}

/// Looks up other libraries' symbols now: later, the loader's lock may be held by a thread that waits for ours.
#[ctor::ctor(unsafe)]
fn loaded() {
    contain(|| {
        if guard().is_some() {
            heap::find_library();
            cupy::find_python();
        }
    });
}

fn prepare_for_fork() {
    extern "C" fn before_fork() {
        if !IN_CHILD.load(Ordering::Relaxed) {
            let _busy = crate::handlers::Busy::unwatched();
            copies::release_all();
        }
    }
    extern "C" fn in_child() {
        IN_CHILD.store(true, Ordering::Relaxed);
    }
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if !PREPARED.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
    }
}

/// Tells the engine where each stream stopped. Called when a call returns a kernel's error.
pub fn explain_fault(process: &Process) {
    if OPTIONS.pinpoint && !IN_CHILD.load(Ordering::Relaxed) {
        copies::release_all();
        let at_fault = AtFault { fenced: guard().map(|_| allocator::fenced()), ..lanes::at_fault() };
        process.engine().learn_of_fault(at_fault);
    }
}

/// Adds a line to the summary, once.
#[cold]
fn notice(message: &str) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if let Some(process) = Process::existing().filter(|_| lock(&GIVEN).insert(message.to_owned())) {
        aside(|| process.journal.write(&Entry::Notice(Notice { kind: NoticeKind::Other, message: message.into() })));
    }
}
