//! How work on memory enters a stream: transfers, launches, replays and asynchronous frees.

use super::Model;
use super::history::{Access, Reach};
use super::launches::Work;
use super::memory::{Kind, Slot};
use super::order::Moment;
use super::streams::StreamState;
use crate::op::{Action, Launch, Stream, Transfer};
use crate::uses::{Pointer, Sides};
use crate::{Call, Place};

pub struct Race {
    pub earlier: Access,
    pub later: Access,
    pub allocation: String,
    pub allocated: Place,
}

/// One piece of work, placed on its stream.
struct Queued<'a> {
    call: &'a Call,
    stream: Stream,
    state: StreamState,
    moment: Moment,
}

impl Model {
    #[inline(always)]
    fn enqueue<'a>(&mut self, call: &'a Call, stream: Stream) -> Queued<'a> {
        let state = self.stream(stream, call);
        Queued { call, stream, state, moment: self.order.enqueue(state.timeline()) }
    }

    #[inline(always)]
    fn access(&mut self, queued: &Queued, slot: Slot, reach: Reach, writes: bool, races: &mut Vec<Race>) {
        let allocation = &mut self.memory[slot];
        // Other processes order the use of shared memory, and a graph's memory changes hands between replays.
        if matches!(allocation.kind, Kind::Imported | Kind::Graph) || self.order.is_unseen(queued.moment.stream) {
            return;
        }
        let access = Access { reach, writes, moment: queued.moment, stream: queued.stream, origin: queued.call.origin };
        let history = match queued.state.capturing.and_then(|capturing| self.graphs.capture(capturing)) {
            Some(capture) if capture.edited => return,
            Some(capture) => capture.add_access(allocation, access),
            None => self.histories.of(allocation),
        };
        if let Some(earlier) = history.add(&self.order, access) {
            std::hint::cold_path();
            races.push(Race {
                earlier,
                later: access,
                allocation: allocation.describe(),
                allocated: allocation.place(),
            });
        }
    }

    #[inline(always)]
    pub fn transfer(&mut self, call: &Call, transfer: &Transfer, sides: &Sides) -> Vec<Race> {
        let mut races = Vec::new();
        let allocation = |index: usize| sides[index].as_ref().and_then(|side| side.slot).map(|slot| &self.memory[slot]);
        let on_device = |index: usize| match sides[index] {
            // Pools and mappings may lie on the host too.
            Some(_) => allocation(index).is_some_and(|known| known.device.is_some() && known.kind != Kind::Managed),
            // An array, or the source that a memset lacks.
            None => true,
        };
        let pageable = |index: usize| sides[index].is_some() && allocation(index).is_none();
        let on_host = |index: usize| pageable(index) || allocation(index).is_some_and(|known| known.kind.is_host());
        let forced = |index: usize| allocation(index).is_some_and(|known| known.usage.always_synchronous);
        let (to_device, from_device) = (on_device(0), on_device(1));
        let moves_data = matches!(transfer.action, Action::Copy { .. } | Action::Memset);
        let may_block = moves_data && (transfer.synchronous || pageable(0) || (on_host(0) && on_host(1)));
        // A pageable upload returns once its data is staged; work between device buffers does not wait at all.
        let staged = to_device && pageable(1);
        let returns_early = may_block
            && (staged || (to_device && from_device))
            && !(self.devices.always_synchronous || forced(0) || forced(1));

        for slot in sides.iter().flatten().filter(|side| side.writes).filter_map(|side| side.slot) {
            let allocation = &mut self.memory[slot];
            if allocation.kind == Kind::Managed {
                let from_host = matches!(transfer.action, Action::Copy { .. }) && !from_device;
                allocation.usage.copied_from_host |= from_host;
                allocation.usage.reached_device |= !from_host;
            }
        }
        // Advice takes no stream, so it orders nothing.
        if transfer.synchronous && !moves_data {
            return races;
        }
        let mut queued = self.enqueue(call, transfer.stream);
        let blocks = may_block && queued.state.capturing.is_none();
        let waits = blocks && !returns_early;

        // On a default stream, a copy of another device's memory is ordered with that device's work too.
        let mut homes = sides.iter().filter_map(|side| self.memory[side.as_ref()?.slot?].device);
        let spans_devices =
            !matches!(transfer.stream, Stream::Handle(_)) && homes.any(|home| Some(home) != call.device());
        let earlier = queued.moment;
        if blocks && staged {
            queued.moment = self.order.enqueue(earlier.stream);
        }
        if spans_devices && moves_data {
            self.order.doubt_the_past();
        }
        for side in sides.iter().flatten().filter(|_| moves_data) {
            let Some(slot) = side.slot else { continue };
            let whole = self.memory[slot].is_filled_by(&side.region);
            self.access(&queued, slot, Reach::Exact { region: side.region, whole }, side.writes, &mut races);
        }
        if waits {
            self.order.complete_through(queued.moment);
        } else if blocks && staged {
            self.order.complete_through(earlier);
        }
        races
    }

    #[inline(always)]
    pub fn launch(&mut self, call: &Call, launch: &Launch, pointers: &[Pointer]) -> Vec<Race> {
        let mut races = Vec::new();
        let queued = self.enqueue(call, launch.stream);
        for pointer in pointers {
            if let Some(slot) = pointer.slot {
                self.memory[slot].usage.reached_device = true;
                self.access(&queued, slot, Reach::Kernel(launch.kernel), pointer.writable, &mut races);
            }
        }
        match queued.state.capturing {
            Some(capturing) => _ = self.graphs.capture(capturing).map(|capture| capture.add_kernel(launch.kernel)),
            None => {
                self.add_launch(&queued, Work::Kernel(launch.kernel, [launch.grid, launch.block]), launch.arguments)
            }
        }
        races
    }

    pub fn replay(&mut self, call: &Call, executable: u64, stream: Stream) -> Vec<Race> {
        let mut races = Vec::new();
        let queued = self.enqueue(call, stream);
        let graph = self.graphs.executable(executable).cloned();
        match &graph {
            Some(graph) => {
                for node in &graph.accesses {
                    if let Some(slot) = self.memory.find(node.address) {
                        self.access(&queued, slot, node.reach, node.writes, &mut races);
                    }
                }
            }
            None => self.lose_sight_of(queued.state),
        }
        if queued.state.capturing.is_none() {
            self.add_launch(&queued, Work::Graph(graph), &[]);
        }
        races
    }

    #[inline(always)]
    fn add_launch(&mut self, queued: &Queued, work: Work, arguments: &[u64]) {
        let call = Call { context: queued.state.context.or(queued.call.context), ..*queued.call };
        self.launches.add(work, call, queued.moment, arguments);
    }

    pub fn free_on_stream(&mut self, call: &Call, slot: Slot, stream: Stream) -> Vec<Race> {
        let mut races = Vec::new();
        let queued = self.enqueue(call, stream);
        self.access(&queued, slot, Reach::Free, true, &mut races);
        races
    }
}
