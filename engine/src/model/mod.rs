//! What the program has told CUDA so far. Rules only read it.

mod apply;
pub mod devices;
pub mod graphs;
pub mod history;
pub mod launches;
pub mod memory;
pub mod order;
pub mod outside;
mod queue;
pub mod streams;

pub use apply::releases;
pub use queue::Race;
use rustc_hash::FxHashMap;

use crate::Origin;
use crate::op::Shape;

#[derive(Default)]
pub struct Model {
    pub memory: memory::Memory,
    pub devices: devices::Devices,
    pub streams: streams::Streams,
    pub order: order::Order,
    pub graphs: graphs::Graphs,
    pub launches: launches::Launches,
    pub outside: outside::Outside,
    pub histories: history::Histories,
    /// Each array's shape and origin, by handle.
    pub arrays: FxHashMap<u64, (Shape, Origin)>,
    /// The addresses of known symbols.
    symbols: Vec<u64>,
    allocations_made: u64,
    /// The latest allocation of no bytes, which has no address to be found by.
    pub empty_allocation: Option<Origin>,
    /// The process is a fork of one that had started CUDA.
    pub forked_after_init: bool,
}
