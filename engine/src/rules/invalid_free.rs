//! Memory is freed twice, from its middle, after a reset, or with the wrong function.
//!
//! `cudaFree` and `cudaFreeAsync` may be mixed, and a null pointer may be freed. A second free of an
//! address that has been handed out again releases the new owner's memory; it shows up as that
//! owner's `use-after-free` or `invalid-free`.
//!
//! ## Wrong
//! ```cuda
//! cudaMallocHost(&pinned, bytes);
//! cudaFree(pinned);
//! ```
//!
//! ## Right
//! ```cuda
//! cudaMallocHost(&pinned, bytes);
//! cudaFreeHost(pinned);
//! ```

use crate::check::Check;
use crate::model::memory::Kind;
use crate::model::releases;
use crate::op::{Releaser, Residence};
use crate::text::Count;
use crate::{Rule, Severity, status};

/// `cudaHostUnregister` has a status of its own for a pointer that it does not know.
const NOT_REGISTERED: i32 = 713;

pub fn check(check: &mut Check, address: u64, releaser: Releaser) {
    if address == 0
        || ![status::INVALID_VALUE, NOT_REGISTERED, status::NOT_SUPPORTED].iter().any(|&code| check.failed_with(code))
    {
        return;
    }
    let (api, memory, now) = (check.api(), &check.model.memory, check.now);
    let (message, help, places) = match (memory.holding(address), memory.freed_at(address)) {
        // The model released it for this very call, so the pointer is not what is wrong.
        (None, Some(freed)) if freed.by.call == now => return,
        (Some(live), _) if !releases(releaser, &live.kind) => (
            format!("{api} cannot release {} memory", live.kind.allocator()),
            right_function(&live.kind, check.call.origin.api.runtime.is_some()),
            vec![live.place()],
        ),
        (Some(live), _) => (
            format!("{api} is given offset {} of {}", Count(address - live.base), live.describe()),
            "free the pointer that the allocator returned".into(),
            vec![live.place()],
        ),
        (None, Some(freed)) if freed.by_reset => (
            format!("{api} is given {} that a reset has freed already", freed.allocation.describe()),
            "free before the reset; destructors of outer objects run after it".into(),
            freed.places().into(),
        ),
        (None, Some(freed)) => (
            format!("{api} frees {} twice", freed.allocation.describe()),
            "free it once and set the pointer to null; look for a copied owner".into(),
            freed.places().into(),
        ),
        (None, None) => {
            let (what, help) = match check.residence(address) {
                // Libraries unregister on the chance that the memory was registered.
                Residence::Pageable if releaser == Releaser::Unregister && check.in_library() => return,
                Residence::Pageable => {
                    ("pageable host memory", "release host memory the way it was allocated, with free or delete")
                }
                Residence::Nothing => ("no allocation", "check that the pointer was set; initialise it to null"),
                Residence::Cuda => return,
            };
            (format!("{api} is given {address:#x}, which is {what}"), help.into(), Vec::new())
        }
    };
    check.report(Rule::InvalidFree, Severity::Error, message).help(help).see(places);
}

fn right_function(kind: &Kind, runtime: bool) -> String {
    let (in_runtime, in_driver) = match kind {
        Kind::Symbol(_) => return "a __device__ variable lives as long as its module, and is never freed".into(),
        Kind::Pinned => ("cudaFreeHost", "cuMemFreeHost"),
        Kind::Registered => ("cudaHostUnregister", "cuMemHostUnregister"),
        Kind::Mapped => ("cuMemUnmap", "cuMemUnmap"),
        Kind::Imported => ("cudaIpcCloseMemHandle", "cuIpcCloseMemHandle"),
        _ => ("cudaFree", "cuMemFree"),
    };
    format!("release it with {}", if runtime { in_runtime } else { in_driver })
}
