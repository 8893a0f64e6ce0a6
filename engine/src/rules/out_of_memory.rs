//! An allocation failed for lack of memory.
//!
//! Frameworks recover from this by emptying their caches, so it is a note. It says what was asked,
//! what was free, which lines of this process hold the most, and how much is held by something
//! else: other processes, the context, and memory that pools keep.
//!
//! ## Wrong
//! ```cuda
//! for (int step = 0; step < steps; step++) cudaMalloc(&scratch, bytes);
//! ```
//!
//! ## Right
//! ```cuda
//! cudaMalloc(&scratch, bytes);
//! for (int step = 0; step < steps; step++) advance(scratch);
//! ```

use super::leak;
use crate::check::Check;
use crate::op::Allocator;
use crate::text::Bytes;
use crate::{Rule, Severity, status};

const HOLDERS_LISTED: usize = 3;

pub fn check(check: &mut Check, bytes: u128, allocator: Option<Allocator>) {
    let Some(failure) = check.failure.filter(|failure| failure.code == status::OUT_OF_MEMORY) else { return };
    let on_host = matches!(allocator, Some(Allocator::Pinned | Allocator::Registered));
    let device = check.call.device().filter(|_| !on_host);
    let rivals = check
        .model
        .memory
        .live()
        .filter(|allocation| allocation.device == device && allocation.kind.is_host() == on_host);
    let holdings = leak::holdings(rivals, |stack| stack);
    let held: u128 = holdings.iter().map(|holding| holding.bytes).sum();

    let mut message = format!("{} could not get {}; this process holds {}", check.api(), Bytes(bytes), Bytes(held));
    let mut help = "free what is no longer needed, or work in smaller pieces";
    if let (Some(device), Some((free, total))) = (device, failure.memory) {
        let elsewhere = u128::from(total.saturating_sub(free)).saturating_sub(held);
        message += &format!(
            " on device {device}, which has {} free of {}; contexts, pools and other processes hold {}",
            Bytes(free),
            Bytes(total),
            Bytes(elsewhere)
        );
        if bytes > total.into() {
            help = "that is more than the whole device: check how the size is computed";
        } else if elsewhere > held && bytes <= u128::from(free) + elsewhere {
            help =
                "most of the memory in use is not in this process's allocations; nvidia-smi lists the other processes";
        }
    }
    let holders = holdings
        .iter()
        .take(HOLDERS_LISTED)
        .map(|holding| holding.first.origin.place(format!("holds {}", holding.describe())));
    check.report(Rule::OutOfMemory, Severity::Note, message).help(help).see(holders);
}
