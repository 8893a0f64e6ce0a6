//! A kernel did not run, or faulted, and the program never read the error.
//!
//! `<<<>>>` returns nothing. A refused launch is seen only by `cudaGetLastError`, until another
//! failure overwrites it; a fault is seen only by a later call that waits. Calling either and
//! dropping the result does not count. The finding is raised once nothing can read the error any
//! more, at the latest when the process ends.
//!
//! ## Wrong
//! ```cuda
//! scale<<<blocks, 256>>>(d, n);
//! cudaDeviceSynchronize();
//! ```
//!
//! ## Right
//! ```cuda
//! scale<<<blocks, 256>>>(d, n);
//! CHECK(cudaGetLastError());
//! CHECK(cudaDeviceSynchronize());
//! ```

use crate::op::Kernel;
use crate::{Call, Failure, Finding, Rule, Severity};

pub fn refused(call: &Call, kernel: &Kernel, failure: &Failure) -> Finding {
    let message =
        format!("the launch of `{}` failed with {}, and the program never read that", kernel.name, failure.name);
    let mut finding = Finding::new(Rule::UncheckedKernelError, Severity::Error, message, call.origin.place(""));
    finding.about(kernel).help(match call.origin.api.runtime {
        Some(_) => "test cudaGetLastError() after the launch; a later sync does not report a refused launch",
        None => "test the status that the launch returns",
    });
    finding
}

pub fn faulted(fault: &Finding, noticed: &Call, failure: &Failure) -> Finding {
    let kernel = fault.kernel.as_ref().map_or("a kernel".into(), |name| format!("`{name}`"));
    let message = format!("{kernel} faulted with {}, and the program never read that", failure.name);
    let mut finding = Finding::new(Rule::UncheckedKernelError, Severity::Error, message, fault.place.clone());
    finding.kernel.clone_from(&fault.kernel);
    finding
        .help("test the status of the sync or copy that follows the launch")
        .see([noticed.origin.place("returned and dropped here")]);
    finding
}
