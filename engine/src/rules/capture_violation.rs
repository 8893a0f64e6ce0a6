//! A call breaks a stream capture.
//!
//! Captured work is recorded, not run, so nothing may wait for it, and the legacy default stream may
//! not be used beside it. Unless the capture is relaxed, calls such as `cudaMalloc` are refused too,
//! in global mode on every thread. The capture is lost; the failures that follow fold into this one.
//!
//! ## Wrong
//! ```cuda
//! cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
//! cudaMalloc(&scratch, bytes);
//! ```
//!
//! ## Right
//! ```cuda
//! cudaMalloc(&scratch, bytes);
//! cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
//! ```

use crate::ledger::Ledger;
use crate::model::graphs::Graphs;
use crate::{Call, Failure, Finding, Rule, Severity, status};

/// Returns whether the failure is accounted for. `capture` is the one that the call's stream is in.
pub fn check(graphs: &mut Graphs, ledger: &mut Ledger, call: &Call, failure: &Failure, capture: Option<u64>) -> bool {
    let own = |(_, capture): &(&u64, &crate::model::graphs::Capture)| {
        (capture.began.thread == call.origin.thread, capture.began.call)
    };
    let id = capture.or_else(|| graphs.captures.iter().max_by_key(own).map(|(id, _)| *id));
    let Some(capture) = id.and_then(|id| graphs.captures.get_mut(&id)) else { return false };
    let had_failure = std::mem::replace(&mut capture.had_failure, true);
    let api = call.origin.api.name;
    // Asking whether the legacy stream is capturing has this status for an answer, and harms nothing.
    let asks = failure.code == status::CAPTURE_IMPLICIT && (api.contains("IsCapturing") || api.contains("CaptureInfo"));
    if !status::breaks_capture(failure.code) || asks {
        return false;
    }
    if failure.code == status::CAPTURE_INVALIDATED && had_failure {
        return capture.violation.inspect(|&violation| ledger.repeat(violation, 1)).is_some();
    }
    let message = format!("{api} breaks a stream capture: {}", status::meaning(failure.code).unwrap_or(&failure.name));
    let mut finding = Finding::new(Rule::CaptureViolation, Severity::Error, message, call.origin.place(""));
    let thread = if capture.began.thread == call.origin.thread { "" } else { ", on another thread" };
    finding.see([capture.began.place(format!("the capture began here{thread}"))]).help(match failure.code {
        900 => "move the call before cudaStreamBeginCapture or after cudaStreamEndCapture, or use its Async form on the captured stream",
        status::CAPTURE_IMPLICIT => "pass the captured stream to this call, or capture on a cudaStreamNonBlocking stream",
        904 => "record an event on each stream that joined, and make the first stream wait for it before the end",
        _ => "begin and end a capture on one stream and thread, and wait only for events recorded inside it",
    });
    finding.returned = Some(failure.name.clone());
    capture.violation = Some(ledger.raise(finding));
    true
}
