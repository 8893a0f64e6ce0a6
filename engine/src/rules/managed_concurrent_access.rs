//! The host touches managed memory while a kernel may be running, on a device that forbids it.
//!
//! Without `concurrentManagedAccess` (Windows, WSL, Jetson, before Pascal) a launch takes all managed
//! memory away from the host until the next sync, whether the kernel uses it or not. The access is a
//! segmentation fault or a bus error, which this finding explains. Memory that is attached to the
//! host or to an idle stream stays accessible.
//!
//! ## Wrong
//! ```cuda
//! scale<<<blocks, 256>>>(front, n);
//! back[0] = 1;
//! ```
//!
//! ## Right
//! ```cuda
//! scale<<<blocks, 256>>>(front, n);
//! cudaDeviceSynchronize();
//! back[0] = 1;
//! ```

use crate::model::Model;
use crate::model::launches::Work;
use crate::model::memory::{Allocation, Kind};
use crate::text::Count;
use crate::{Finding, Origin, Rule, Severity};

/// The managed allocation at the address. Allocates nothing, so a signal handler may ask.
pub fn guarded(model: &Model, address: u64) -> Option<&Allocation> {
    let exclusive = model.devices.facts.iter().any(|facts| !facts.concurrent_managed);
    model.memory.holding(address).filter(|allocation| exclusive && allocation.kind == Kind::Managed)
}

pub fn explain(model: &Model, access: Origin, address: u64) -> Option<Finding> {
    let allocation = guarded(model, address)?;
    let launched = model.launches.pending(&model.order).next_back()?;
    let name = match launched.work {
        Work::Kernel(kernel, _) => format!("`{}`", kernel.name),
        Work::Graph(_) => "a graph".into(),
    };
    let message = format!(
        "the host touched managed memory while {name} was pending, on a device without concurrentManagedAccess"
    );
    let place = access.place(format!("offset {} of {}", Count(address - allocation.base), allocation.describe()));
    let mut finding = Finding::new(Rule::ManagedConcurrentAccess, Severity::Error, message, place);
    finding
        .help("synchronise first, attach this memory to the host or an idle stream with cudaStreamAttachMemAsync, or use pinned memory")
        .see([launched.call.origin.place(format!("{name} was launched here, and not waited for")), allocation.place()]);
    Some(finding)
}
