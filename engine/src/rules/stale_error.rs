//! The check after a good launch returns an older call's error.
//!
//! Every failing runtime call leaves its status as the thread's last error, even when the program
//! has handled it. It stays until `cudaGetLastError` takes it, so the next launch gets the blame.
//!
//! ## Wrong
//! ```cuda
//! if (cudaMalloc(&d, large) != cudaSuccess) CHECK(cudaMalloc(&d, small));
//! scale<<<blocks, 256>>>(d, n);
//! CHECK(cudaGetLastError());
//! ```
//!
//! ## Right
//! ```cuda
//! if (cudaMalloc(&d, large) != cudaSuccess) {
//!   cudaGetLastError();
//!   CHECK(cudaMalloc(&d, small));
//! }
//! ```

use crate::op::Kernel;
use crate::{Call, Failure, Finding, Origin, Rule, Severity};

pub fn blamed(
    check: &Call,
    failure: &Failure,
    (older, refused): (Origin, Option<&Kernel>),
    (launch, kernel): (Origin, &Kernel),
) -> Finding {
    let cause = refused.map_or(older.api.name.into(), |refused| format!("launch of `{}`", refused.name));
    let message = format!(
        "{} returns {} from an earlier {cause}, not from the launch of `{}`",
        check.origin.api.name, failure.name, kernel.name
    );
    let mut finding = Finding::new(Rule::StaleError, Severity::Warning, message, check.origin.place(""));
    finding
        .help("call cudaGetLastError() where the earlier failure is handled, to clear it")
        .see([older.place("the error comes from here"), launch.place("this launch succeeded")]);
    finding
}
