//! Start-up, new objects, `fork` and exit.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{OsString, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::Lazy;
use umtrace_trace::report::{Report, TextOptions};
use umtrace_trace::schema::Ending;
use umtrace_trace::settings::{DEFAULT_ROOT, Settings, unique_name, variable, wants_colour};
use umtrace_trace::{Conversion, Frames, Reader, render};

use crate::aside::{aside, print, say};
use crate::coverage::{self, LIBRARIES, Libraries};
use crate::handlers::Busy;
use crate::process::{Process, STARTING};
use crate::reporter::line_of;
use crate::switch::{contain, describe_panics, is_off};
use crate::{lock, plan, thread};

/// What `env` returns when it fails itself.
const OWN_FAILURE: c_int = 125;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The program may change its folder or its environment before it calls CUDA.
struct Start {
    variables: HashMap<OsString, OsString>,
    folder: PathBuf,
}

static START: Lazy<Start> = Lazy::new(|| {
    describe_panics();
    // SAFETY: the handlers are functions of this library, which is never unloaded. Registered this early,
    // `exiting` runs after every destructor.
    unsafe {
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child));
        on_exit(exiting, std::ptr::null_mut());
    }
    let variables = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"UMTRACE_")).collect();
    Start { variables, folder: std::env::current_dir().unwrap_or_default() }
});

/// Forked children share it.
static DEFAULT_OUTPUT: Lazy<OsString> = Lazy::new(|| PathBuf::from(DEFAULT_ROOT).join(unique_name()).into());

pub fn settings() -> Result<Settings, String> {
    Settings::from_variables(|name| {
        let value = START.variables.get(std::ffi::OsStr::new(name)).filter(|value| !value.is_empty());
        match name {
            variable::OUTPUT => Some(START.folder.join(value.unwrap_or(&DEFAULT_OUTPUT)).into()),
            variable::CONFIG => value.map(|path| START.folder.join(path).into()),
            _ => value.cloned(),
        }
    })
}

#[ctor::ctor(unsafe)]
fn loaded() {
    umtrace_objects_changed();
    contain(crate::python::find_interpreter);
}

/// Other libraries' constructors can bring us here before our own has run.
#[unsafe(no_mangle)]
extern "C" fn umtrace_objects_changed() {
    contain(|| {
        Lazy::force(&START);
        umtrace_intercept::scan(plan::route).into_iter().for_each(coverage::sighted);
    });
}

type Held = ManuallyDrop<(MutexGuard<'static, ()>, MutexGuard<'static, Libraries>)>;

thread_local! {
    static HELD_FOR_FORK: Cell<Option<Held>> = const { Cell::new(None) };
}

/// Takes the locks on everything that a child keeps.
extern "C" fn before_fork() {
    umtrace_intercept::before_fork();
    HELD_FOR_FORK.set(Some(ManuallyDrop::new((lock(&STARTING), lock(&LIBRARIES)))));
    umtrace_decode::before_fork();
}

extern "C" fn after_fork() {
    umtrace_decode::after_fork();
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
    umtrace_intercept::after_fork();
}

extern "C" fn in_child() {
    Process::forget_in_child();
    thread::forget_in_child();
    after_fork();
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    let _busy = Busy::unwatched();
    if Process::existing().is_none() && !is_off() {
        return;
    }
    let replacement = contain(|| {
        let settings =
            Process::existing().map_or_else(|| settings().unwrap_or_default(), |process| process.settings.clone());
        let has_errors = Process::existing().is_some_and(|process| close(process, status));
        // Under `umtrace run` the status stays the program's own.
        let code = settings.error_exitcode.filter(|_| settings.run.is_none() && status & 0xff == 0)?;
        if has_errors { Some(code) } else { is_off().then_some(OWN_FAILURE) }
    });
    if let Some(code) = replacement.flatten() {
        // SAFETY: glibc allows a nested `exit`, and unlike `_exit` it still flushes the program's output.
        unsafe { libc::exit(code) };
    }
}

/// Ends the process at an error, without running any more of the program.
pub fn halt(process: &Process) -> ! {
    let code = process.settings.error_exitcode.unwrap_or(1);
    say("stopping at the first error");
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    aside(|| write_trace(process, code));
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(code) }
}

/// Raises the findings that had to wait for the end. Returns whether the process had an error.
fn close(process: &Process, status: c_int) -> bool {
    static CLOSED: AtomicBool = AtomicBool::new(false);
    if !CLOSED.swap(true, Ordering::Relaxed) {
        if !is_off() {
            let places = aside(|| leak_places(process));
            process.engine().end_process(|stack| places.get(&stack).copied().unwrap_or(stack));
            if process.report() {
                process.stop_for_debugger();
            }
        }
        aside(|| write_trace(process, status));
    }
    lock(&process.reporter).has_errors
}

/// For each stack that holds memory, the first such stack with the same source line.
fn leak_places(process: &Process) -> HashMap<u32, u32> {
    let holders = process.engine().holders();
    if holders.len() < 2 {
        return HashMap::new();
    }
    let (mut resolver, mut first_at) = (lock(&process.resolver), HashMap::new());
    let place = |holder: &umtrace_engine::Origin| {
        let line = line_of(&resolver.locate(holder.stack, holder.api.name));
        (holder.stack, *first_at.entry(line).or_insert(holder.stack))
    };
    holders.iter().map(place).collect()
}

/// Under bare `LD_PRELOAD` nobody else turns the spool into a trace and prints the summary.
fn write_trace(process: &Process, status: c_int) {
    process.journal.spool.end(status);
    let Some(spool) = process.journal.spool.path().filter(|_| process.settings.run.is_none()) else { return };
    let summarise = || -> Result<(), umtrace_trace::Error> {
        let Some(conversion) = Conversion::open(spool, Frames::Unresolved)? else { return Ok(()) };
        let trace = conversion.finish(Some(Ending::Exit(status & 0xff)))?;
        let mut report = Report::new();
        report.read(&mut Reader::open(&trace)?)?;
        let options = TextOptions {
            colour: wants_colour(&std::io::stderr()),
            show_notes: process.settings.show_notes,
            skip_printed: true,
        };
        print(&format!(
            "{}  trace: {}\n",
            report.text(options),
            render::escape(render::short_path(&trace.to_string_lossy()))
        ));
        Ok(())
    };
    if let Err(error) = summarise() {
        say(&error.to_string());
    }
}
