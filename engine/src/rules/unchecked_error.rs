//! A call failed, and the program never read its status.
//!
//! umtrace decodes the code after the call, through wrappers that return the status. It is unread
//! when every path overwrites or drops it. It still counts as read if a later `cudaGetLastError` or
//! `cudaPeekAtLastError` returns it and is itself read, and whenever the decoder is unsure. Statuses
//! that are answers are never flagged: not ready, peer access already enabled, runtime unloading.
//!
//! ## Wrong
//! ```cuda
//! cudaMalloc(&d, bytes);
//! ```
//!
//! ## Right
//! ```cuda
//! if (cudaError_t status = cudaMalloc(&d, bytes)) fail(cudaGetErrorString(status));
//! ```

use crate::{Call, Failure, Finding, Rule, Severity};

pub fn unread(call: &Call, failure: &Failure) -> Finding {
    let message = format!("{} failed with {}, and the program never read that", call.origin.api.name, failure.name);
    let mut finding = Finding::new(Rule::UncheckedError, Severity::Warning, message, call.origin.place(""));
    finding.help("test the status; the program goes on as if the call had worked");
    finding
}
