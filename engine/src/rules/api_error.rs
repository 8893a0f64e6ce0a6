//! A call failed, and no other rule knows why.
//!
//! Libraries provoke failures on purpose, to probe for features, so this is a note. It gives the
//! meaning of the status, and the driver's own log line where the driver keeps one.
//!
//! ## Wrong
//! ```cuda
//! cudaSetDevice(rank);
//! ```
//!
//! ## Right
//! ```cuda
//! CHECK(cudaGetDeviceCount(&devices));
//! CHECK(cudaSetDevice(rank % devices));
//! ```

use super::wrong_device;
use crate::check::Check;
use crate::op::Op;
use crate::text::Bytes;
use crate::{Call, Failure, Finding, Rule, Severity, status};

pub fn plain(call: &Call, failure: &Failure) -> Finding {
    let meaning = status::meaning(failure.code).map_or(String::new(), |meaning| format!(": {meaning}"));
    let message = format!("{} failed with {}{meaning}", call.origin.api.name, failure.name);
    let mut finding = Finding::new(Rule::ApiError, Severity::Note, message, call.origin.place(""));
    if let Some(log) = &failure.log {
        finding.help(format!("the driver says: {log}"));
    }
    finding
}

/// The same, with what the model knows of the arguments.
pub fn check(check: &mut Check, op: &Op) {
    let Some(failure) = check.failure else { return };
    let mut finding = plain(check.call, failure);
    let crossings = wrong_device::crossings(check, op);
    if let Some(device) = check.call.device().filter(|_| !crossings.is_empty()) {
        finding.label(format!("called while device {device} is current")).see(crossings);
    }
    match *op {
        Op::SelectDevice(device) if failure.code == status::INVALID_DEVICE => {
            finding.label(format!("asks for device {device}; the count is {}", check.model.devices.facts.len()));
        }
        Op::Transfer(transfer) if transfer.shape.height > 1 => {
            let pitches = transfer.touches(&check.model.memory).into_iter().flatten().map(|touch| touch.region.pitch);
            if let Some(pitch) = pitches.min().filter(|&pitch| pitch < transfer.shape.width) {
                finding.label(format!("rows of {} with a pitch of {}", Bytes(transfer.shape.width), Bytes(pitch)));
            }
        }
        _ => {}
    }
    check.findings.push(finding);
}
