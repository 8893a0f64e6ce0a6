//! The moments of a process that umtrace acts on: start-up and new objects here, `fork` and exit below.

mod exit;
mod fork;
mod inherited;

use once_cell::sync::Lazy;
use umtrace_host::Uncancellable;

use crate::aside::remember_stderr;
use crate::switch::{alarm, contain, describe_panics};
use crate::{coverage, watch};
pub use exit::halt;
pub use inherited::settings;

static STARTED: Lazy<()> = Lazy::new(|| {
    describe_panics();
    remember_stderr();
    alarm::connect();
    // This allocates, so an allocator such as jemalloc has its fork handlers in place before ours. They then lock it
    // only once ours have waited for the threads that may be allocating.
    inherited::remember();
    fork::install();
    exit::install();
});

#[ctor::ctor(unsafe)]
fn loaded() {
    umtrace_objects_changed();
    contain(crate::python::find_interpreter);
}

/// Other libraries' constructors can bring us here before our own has run.
#[unsafe(no_mangle)]
extern "C" fn umtrace_objects_changed() {
    let _uncancellable = Uncancellable::begin();
    contain(|| {
        Lazy::force(&STARTED);
        umtrace_intercept::scan(watch::route).into_iter().for_each(coverage::sighted);
    });
}
