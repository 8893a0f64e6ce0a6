//! The accesses to each allocation that later work could still race with.
//!
//! The tables are bounded, so that a copy or launch never allocates. What falls out of them can
//! only hide a race.

use std::slice;

use arrayvec::ArrayVec;
use prefetch_index::prefetch_index;

use super::memory::Allocation;
use super::order::{Moment, Order};
use crate::Origin;
use crate::op::{Kernel, Stream};
use crate::region::Region;

const ALLOCATIONS_FOLLOWED: usize = 4096;
const ACCESSES_KEPT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// A copy or memset; `whole` if it takes in the entire allocation.
    Exact {
        region: Region,
        whole: bool,
    },
    /// Somewhere in the allocation.
    Kernel(&'static Kernel),
    Free,
}

/// What a kernel uses of it comes first.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Access {
    pub moment: Moment,
    pub stream: Stream,
    pub origin: Origin,
    pub writes: bool,
    pub reach: Reach,
}

impl Access {
    #[inline(always)]
    fn is_whole(&self) -> bool {
        matches!(self.reach, Reach::Free | Reach::Exact { whole: true, .. })
    }

    #[inline(always)]
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && match (&self.reach, &other.reach) {
                (Reach::Free, _) | (_, Reach::Free) => true,
                (Reach::Kernel(_), Reach::Kernel(_)) => false,
                (Reach::Kernel(_), Reach::Exact { whole, .. }) | (Reach::Exact { whole, .. }, Reach::Kernel(_)) => {
                    *whole
                }
                (Reach::Exact { region: ours, .. }, Reach::Exact { region: theirs, .. }) => ours.overlaps(theirs),
            }
    }

    /// Whatever conflicts with `earlier` also conflicts with this.
    #[inline(always)]
    fn subsumes(&self, earlier: &Self) -> bool {
        (self.writes || !earlier.writes)
            && match (&self.reach, &earlier.reach) {
                (Reach::Kernel(_), Reach::Kernel(_)) => true,
                (Reach::Exact { region: ours, .. }, Reach::Exact { region: theirs, .. }) => ours.covers(theirs),
                _ => false,
            }
    }
}

#[derive(Default)]
struct Accesses(ArrayVec<Access, ACCESSES_KEPT>);

impl Accesses {
    /// Drops what `access` makes obsolete, and gives the latest of the rest that it races with.
    #[inline(always)]
    fn sweep(&mut self, order: &Order, access: &Access) -> Option<Access> {
        let mut rival: Option<Access> = None;
        for index in (0..self.0.len()).rev() {
            let earlier = &self.0[index];
            let obsolete = if order.is_settled(earlier.moment) {
                true
            } else if order.follows(access.moment.stream, earlier.moment) {
                access.subsumes(earlier)
            } else {
                if access.conflicts_with(earlier) {
                    std::hint::cold_path();
                    rival = later_of(rival, *earlier);
                }
                false
            };
            if obsolete && index + 1 == self.0.len() {
                self.0.truncate(index);
            } else if obsolete {
                self.0.swap_remove(index);
            }
        }
        rival
    }

    #[inline(always)]
    fn push(&mut self, access: &Access) {
        if !self.0.is_full() {
            self.0.push(*access);
        } else if let Some(oldest) = self.0.iter_mut().min_by_key(|earlier| earlier.moment.tick) {
            *oldest = *access;
        }
    }

    #[cold]
    fn add_kernel(&mut self, order: &Order, kernel: Access) {
        self.sweep(order, &kernel);
        self.push(&kernel);
    }
}

fn later_of(known: Option<Access>, other: Access) -> Option<Access> {
    known.filter(|known| known.moment.tick >= other.moment.tick).or(Some(other))
}

/// Kernels are apart because they never race with each other, and seldom with anything else.
#[derive(Default)]
#[repr(C)]
pub struct History {
    /// Whether any of `others` takes in the whole allocation.
    has_whole: bool,
    /// Those that read, and those that may write.
    kernels: [Accesses; 2],
    others: Accesses,
}

impl History {
    /// Adds the work last queued on its stream, and gives the latest access that it races with.
    #[inline(always)]
    pub fn add(&mut self, order: &Order, access: Access) -> Option<Access> {
        if let Reach::Kernel(_) = access.reach {
            let kernels = &mut self.kernels[usize::from(access.writes)];
            match kernels.0.last_mut().filter(|last| last.moment.stream == access.moment.stream) {
                // As in a loop on one stream. Anything else that is obsolete can wait for the next sweep.
                Some(last) => *last = access,
                None => kernels.add_kernel(order, access),
            }
            return if self.has_whole { self.sweep_others(order, access) } else { None };
        }
        let mut rival = self.others.sweep(order, &access);
        self.others.push(&access);
        if access.is_whole() {
            self.has_whole = true;
            for kernels in &mut self.kernels {
                rival = kernels.sweep(order, &access).map_or(rival, |kernel| later_of(rival, kernel));
            }
        }
        rival
    }

    #[cold]
    fn sweep_others(&mut self, order: &Order, kernel: Access) -> Option<Access> {
        let rival = self.others.sweep(order, &kernel);
        self.has_whole = self.others.0.iter().any(Access::is_whole);
        rival
    }

    fn clear(&mut self) {
        self.has_whole = false;
        self.kernels.iter_mut().chain([&mut self.others]).for_each(|accesses| accesses.0.clear());
    }
}

/// In this order, a launch finds its flags in one cache line.
#[derive(Default)]
#[repr(C, align(128))]
struct Followed {
    /// The id of the allocation.
    owner: u64,
    history: History,
}

pub struct Histories {
    slots: Vec<Followed>,
    next: usize,
}

impl Default for Histories {
    fn default() -> Self {
        Self { slots: Vec::with_capacity(ALLOCATIONS_FOLLOWED), next: 0 }
    }
}

impl Histories {
    #[inline(always)]
    pub fn of(&mut self, allocation: &mut Allocation) -> &mut History {
        if self.slots.get(allocation.usage.history as usize).is_none_or(|slot| slot.owner != allocation.id) {
            std::hint::cold_path();
            self.assign(allocation);
        }
        &mut self.slots[allocation.usage.history as usize].history
    }

    #[inline(always)]
    pub fn fetch_ahead(&self, allocation: &Allocation, writes: bool) {
        if let Some(slot) = self.slots.get(allocation.usage.history as usize) {
            prefetch_index(slice::from_ref(slot), 0);
            prefetch_index(&slot.history.kernels, writes.into());
        }
    }

    #[inline(never)]
    fn assign(&mut self, allocation: &mut Allocation) {
        if self.next == self.slots.len() {
            self.slots.push(Default::default());
        }
        let Followed { owner, history } = &mut self.slots[self.next];
        *owner = allocation.id;
        history.clear();
        allocation.usage.history = self.next as u32;
        self.next = (self.next + 1) % ALLOCATIONS_FOLLOWED;
    }

    /// Hands back the newest slot, so that short-lived buffers do not push out long-lived ones.
    pub fn release(&mut self, allocation: &Allocation) {
        let index = allocation.usage.history as usize;
        if index + 1 == self.next && self.slots[index].owner == allocation.id {
            self.next = index;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Api;
    use crate::model::order::Role;
    use crate::op::Shape;

    const ORIGIN: Origin = Origin { api: &Api { name: "test", runtime: None }, call: 0, stack: 0, thread: 0 };

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn finds_the_race_that_a_full_list_would(
            steps in prop::collection::vec((0..3usize, 0..6u64, any::<bool>(), 0..8u8), 1..=ACCESSES_KEPT),
        ) {
            let kernel = &*Box::leak(Box::new(Kernel::new(0, "k".into(), Vec::new())));
            let (mut order, mut history, mut all) = (Order::default(), History::default(), Vec::<Access>::new());
            let streams = [(); 3].map(|()| order.open(Role::NonBlocking, Some(0)));
            let exact = |address, bytes| {
                let region = Region { address, shape: Shape::linear(bytes), pitch: 0, slice_pitch: 0 };
                Reach::Exact { region, whole: bytes == 3 }
            };
            for (stream, what, writes, sync) in steps {
                let reach = match what {
                    0..3 => exact(what, 1),
                    3 => exact(0, 3),
                    _ => Reach::Kernel(kernel),
                };
                let moment = order.enqueue(streams[stream]);
                let access = Access { reach, writes, moment, stream: Stream::Legacy, origin: ORIGIN };
                let unordered = |earlier: &Access| earlier.moment.stream != moment.stream && !order.is_settled(earlier.moment);
                let expected = all.iter().rfind(|earlier| unordered(earlier) && access.conflicts_with(earlier));
                prop_assert_eq!(history.add(&order, access).map(|rival| rival.moment), expected.map(|rival| rival.moment));
                all.push(access);
                if sync == 0 {
                    order.complete_stream(moment.stream);
                }
            }
        }
    }
}
