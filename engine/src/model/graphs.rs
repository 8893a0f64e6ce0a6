//! Captures in progress, and what each captured graph does when it is replayed.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{Access, History, Reach};
use super::memory::Allocation;
use super::order::StreamId;
use super::streams::Capturing;
use crate::Origin;
use crate::ledger::FindingId;
use crate::op::Kernel;
use crate::region::Region;

/// One use of memory by a node.
pub struct NodeAccess {
    pub address: u64,
    pub reach: Reach,
    pub writes: bool,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Graph {
    /// Nodes that use an allocation in the same way count once, which keeps replays cheap.
    pub accesses: Vec<NodeAccess>,
    pub kernels: Vec<&'static Kernel>,
}

pub struct Capture {
    pub began: Origin,
    pub timelines: Vec<StreamId>,
    /// It has nodes or edges that the model did not see.
    pub edited: bool,
    /// A call failed while it was in progress.
    pub had_failure: bool,
    pub violation: Option<FindingId>,
    histories: FxHashMap<u64, History>,
    pub graph: Graph,
    known: FxHashSet<(u64, Option<Region>, bool)>,
}

impl Capture {
    pub fn new(began: Origin) -> Self {
        Self {
            began,
            timelines: Vec::new(),
            edited: false,
            had_failure: false,
            violation: None,
            histories: FxHashMap::default(),
            graph: Graph::default(),
            known: FxHashSet::default(),
        }
    }

    /// Gives the history that the access belongs in.
    #[inline(never)]
    pub fn add_access(&mut self, allocation: &Allocation, access: Access) -> &mut History {
        let region = if let Reach::Exact { region, .. } = access.reach { Some(region) } else { None };
        if access.reach != Reach::Free && self.known.insert((allocation.id, region, access.writes)) {
            let address = region.map_or(allocation.base, |region| region.address);
            self.graph.accesses.push(NodeAccess {
                address,
                reach: access.reach,
                writes: access.writes,
                origin: access.origin,
            });
        }
        self.histories.entry(allocation.id).or_default()
    }

    #[inline(never)]
    pub fn add_kernel(&mut self, kernel: &'static Kernel) {
        if !self.graph.kernels.iter().any(|known| known.id == kernel.id) {
            self.graph.kernels.push(kernel);
        }
    }
}

#[derive(Default)]
pub struct Graphs {
    /// By the number of the call that began each.
    pub captures: FxHashMap<u64, Capture>,
    /// Only graphs that are exactly as captured.
    templates: FxHashMap<u64, Arc<Graph>>,
    executables: FxHashMap<u64, Arc<Graph>>,
}

impl Graphs {
    #[cold]
    pub fn capture(&mut self, capturing: Capturing) -> Option<&mut Capture> {
        self.captures.get_mut(&capturing.capture)
    }

    pub fn keep(&mut self, handle: u64, capture: Capture) {
        self.forget(handle);
        if !capture.edited {
            self.templates.insert(handle, Arc::new(capture.graph));
        }
    }

    pub fn instantiate(&mut self, executable: u64, template: u64) {
        self.forget(executable);
        if let Some(graph) = self.templates.get(&template) {
            self.executables.insert(executable, Arc::clone(graph));
        }
    }

    pub fn executable(&self, handle: u64) -> Option<&Arc<Graph>> {
        self.executables.get(&handle)
    }

    pub fn forget(&mut self, handle: u64) {
        self.templates.remove(&handle);
        self.executables.remove(&handle);
    }

    /// A capture's graph has no known handle yet, so any edit may be to it.
    pub fn edit(&mut self, handle: Option<u64>) {
        match handle {
            Some(handle) => self.forget(handle),
            None => self.templates.clear(),
        }
        self.captures.values_mut().for_each(|capture| capture.edited = true);
    }
}
