//! The live allocations of one device in order of address, and the holes between them.

use umtrace_trace::allocations::Allocation;
use umtrace_trace::schema::MemoryKind;

/// `cudaMalloc` rounds sizes up to this, so a smaller gap is padding.
const ALIGNMENT: u64 = 512;
/// CUDA keeps kinds of memory in ranges that lie terabytes apart. What is between them is no hole.
const FAR_APART: u64 = 1 << 38;

/// Neighbours of one kind, from one stack.
pub struct Run {
    pub first: Allocation,
    pub last: Allocation,
    pub count: u64,
    pub bytes: u64,
    /// The unused bytes that follow.
    pub hole: Option<u64>,
}

/// `blocks` are all that are live, in order of address: what another owner holds is no hole.
pub fn runs<'a>(blocks: impl Iterator<Item = &'a Allocation>, owner: Option<u32>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for &block in blocks.filter(|block| block.kind != MemoryKind::Array) {
        if let Some(run) = runs.last_mut().filter(|run| run.last.owner() == block.owner()) {
            let gap = block.address.saturating_sub(run.last.end());
            if gap < ALIGNMENT && (run.last.kind, run.last.stack) == (block.kind, block.stack) {
                (run.last, run.count, run.bytes) = (block, run.count + 1, run.bytes.saturating_add(block.bytes));
                continue;
            }
            run.hole = (ALIGNMENT..FAR_APART).contains(&gap).then_some(gap);
        }
        runs.push(Run { first: block, last: block, count: 1, bytes: block.bytes, hole: None });
    }
    runs.retain(|run| run.first.owner() == owner);
    runs
}
