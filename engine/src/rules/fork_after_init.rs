//! A forked child uses CUDA that its parent had started.
//!
//! CUDA's state does not survive `fork`: the child's calls fail with an initialisation error. Almost
//! any call starts CUDA, `cudaGetDeviceCount` included. A child that leaves CUDA alone, or calls
//! `exec`, is fine.
//!
//! ## Wrong
//! ```cuda
//! cudaGetDeviceCount(&devices);
//! if (fork() == 0) cudaMalloc(&d, bytes);
//! ```
//!
//! ## Right
//! ```cuda
//! if (fork() == 0) cudaMalloc(&d, bytes);  // the parent has not touched CUDA yet
//! ```

use crate::check::Check;
use crate::{Rule, Severity, status};

pub fn check(check: &mut Check) -> bool {
    let fires = check.model.forked_after_init && check.failed_with(status::NOT_INITIALIZED);
    if fires {
        let message = format!("{} is called in a child that was forked after its parent started CUDA", check.api());
        check
            .report(Rule::ForkAfterInit, Severity::Warning, message)
            .help("fork before the first CUDA call, or exec in the child; in Python, use the spawn start method");
    }
    fires
}
