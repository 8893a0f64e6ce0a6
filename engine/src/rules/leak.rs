//! Memory was still allocated when the process ended.
//!
//! Frameworks keep their pools to the end on purpose, so this is a note, totalled by the line that
//! allocated. `--deny leak` makes it fail the run. Memory that `cudaDeviceReset` freed is no leak.
//!
//! ## Wrong
//! ```cuda
//! for (auto &batch : batches) {
//!   cudaMalloc(&d, batch.bytes);
//!   process(d, batch);
//! }
//! ```
//!
//! ## Right
//! ```cuda
//! for (auto &batch : batches) {
//!   cudaMalloc(&d, batch.bytes);
//!   process(d, batch);
//!   cudaFree(d);
//! }
//! ```

use std::collections::BTreeMap;

use crate::ledger::Ledger;
use crate::model::memory::{Allocation, Kind};
use crate::text::{Bytes, Count};
use crate::{Finding, Rule, Severity};

/// The live allocations from one place.
pub struct Holding<'a> {
    pub first: &'a Allocation,
    pub count: u64,
    pub bytes: u128,
}

impl Holding<'_> {
    pub fn describe(&self) -> String {
        let plural = if self.count == 1 { "" } else { "s" };
        format!("{} in {} {} allocation{plural}", Bytes(self.bytes), Count(self.count), self.first.kind.allocator())
    }
}

/// Whether the program has to release it.
pub fn is_owned(allocation: &Allocation) -> bool {
    !allocation.is_variable && allocation.kind != Kind::Graph
}

/// Largest first. `place` maps stacks that share a source line to one of them.
pub fn holdings<'a>(live: impl Iterator<Item = &'a Allocation>, place: impl Fn(u32) -> u32) -> Vec<Holding<'a>> {
    let mut by_place = BTreeMap::new();
    for allocation in live.filter(|allocation| is_owned(allocation)) {
        let holding =
            by_place.entry(place(allocation.origin.stack)).or_insert(Holding { first: allocation, count: 0, bytes: 0 });
        holding.count += 1;
        holding.bytes += u128::from(allocation.size);
    }
    let mut holdings: Vec<_> = by_place.into_values().collect();
    holdings.sort_by_key(|holding| std::cmp::Reverse(holding.bytes));
    holdings
}

pub fn at_exit<'a>(left: impl Iterator<Item = &'a Allocation>, ledger: &mut Ledger, place: impl Fn(u32) -> u32) {
    for holding in holdings(left, place) {
        let mut finding = Finding::new(
            Rule::Leak,
            Severity::Note,
            format!("never freed: {}", holding.describe()),
            holding.first.place(),
        );
        finding.help("free it when it is no longer needed, or give it an owner that does");
        let id = ledger.file(finding);
        ledger.repeat(id, holding.count);
    }
}
