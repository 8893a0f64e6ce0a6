//! Lets a test runner inside the process ask what has been found so far. The pytest plugin does.

use std::ffi::c_void;

use serde_json::{Value, json};
use umtrace_trace::render;
use umtrace_trace::schema::Finding;

use crate::lock;
use crate::process::Process;
use crate::switch::{contain, is_off};

/// Copies the state, as JSON, to `buffer` if it fits in `capacity`. Returns its length, or 0 if that failed.
///
/// # Safety
/// For these two: `buffer` has room for `capacity` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn umtrace_state(buffer: *mut c_void, capacity: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { answer(contain(|| state().to_string()), buffer, capacity) }
}

/// The same for the text of one of the state's findings.
#[unsafe(no_mangle)]
unsafe extern "C" fn umtrace_finding_text(id: u32, buffer: *mut c_void, capacity: usize) -> usize {
    let text = || Some(render::finding(lock(&Process::existing()?.reporter).shown.get(&id)?, false));
    // SAFETY: the caller's promise.
    unsafe { answer(contain(text).flatten(), buffer, capacity) }
}

unsafe fn answer(text: Option<String>, buffer: *mut c_void, capacity: usize) -> usize {
    let text = text.unwrap_or_default();
    if text.len() <= capacity {
        // SAFETY: the caller's promise.
        unsafe { buffer.cast::<u8>().copy_from(text.as_ptr(), text.len()) };
    }
    text.len()
}

fn state() -> Value {
    let process = Process::existing();
    let findings = process.map_or_else(Vec::new, |process| {
        let reporter = lock(&process.reporter);
        let describe = |&Finding { id, rule, severity, call, .. }| {
            json!({"id": id, "rule": rule, "severity": severity, "call": call, "count": reporter.count(id)})
        };
        reporter.shown.values().map(describe).collect()
    });
    json!({"checking": !is_off(), "calls": process.map_or(0, Process::calls_made), "findings": findings})
}
