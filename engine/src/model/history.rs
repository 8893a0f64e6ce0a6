//! The accesses to each allocation that later work could still race with.
//!
//! Both tables are bounded, so that a copy or launch never allocates. What falls out of them can
//! only hide a race.

use arrayvec::ArrayVec;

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

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub reach: Reach,
    pub writes: bool,
    pub moment: Moment,
    pub stream: Stream,
    pub origin: Origin,
}

impl Access {
    #[inline]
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
    #[inline]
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
pub struct History(ArrayVec<Access, ACCESSES_KEPT>);

impl History {
    /// Adds the work last queued on its stream, and reports the latest access that it races with.
    #[inline]
    pub fn add(&mut self, order: &Order, access: &Access, mut on_race: impl FnMut(&Access)) {
        let mut raced = false;
        for index in (0..self.0.len()).rev() {
            let earlier = &self.0[index];
            let obsolete = if order.is_settled(earlier.moment) {
                true
            } else if order.follows(access.moment.stream, earlier.moment) {
                access.subsumes(earlier)
            } else {
                if !raced && access.conflicts_with(earlier) {
                    raced = true;
                    on_race(earlier);
                }
                false
            };
            if obsolete && index + 1 == self.0.len() {
                self.0.truncate(index);
            } else if obsolete {
                self.0.remove(index);
            }
        }
        if self.0.is_full() {
            self.0.remove(0);
        }
        self.0.push(*access);
    }
}

pub struct Histories {
    /// Each with the id of the allocation that it serves.
    slots: Vec<(u64, History)>,
    next: usize,
}

impl Default for Histories {
    fn default() -> Self {
        Self { slots: Vec::with_capacity(ALLOCATIONS_FOLLOWED), next: 0 }
    }
}

impl Histories {
    #[inline]
    pub fn of(&mut self, allocation: &mut Allocation) -> &mut History {
        if self.slots.get(allocation.usage.history as usize).is_none_or(|(owner, _)| *owner != allocation.id) {
            if self.next == self.slots.len() {
                self.slots.push(Default::default());
            }
            let (owner, history) = &mut self.slots[self.next];
            *owner = allocation.id;
            history.0.clear();
            allocation.usage.history = self.next as u32;
            self.next = (self.next + 1) % ALLOCATIONS_FOLLOWED;
        }
        &mut self.slots[allocation.usage.history as usize].1
    }

    /// Hands back the newest slot, so that short-lived buffers do not push out long-lived ones.
    pub fn release(&mut self, allocation: &Allocation) {
        let index = allocation.usage.history as usize;
        if index + 1 == self.next && self.slots[index].0 == allocation.id {
            self.next = index;
        }
    }
}
