//! Live allocations by address, and the recently freed ones.
//!
//! Both are in one tree, and no two overlap. So a free leaves the tree alone, and so does an allocation that gets the
//! address back.

mod allocation;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, RangeBounds};

pub use allocation::{Allocation, Attached, Freed, Kind, State, Usage};

use crate::Origin;

/// Older frees are forgotten, so that memory stays flat. [`State::Freed`] can count this far.
const FREED_KEPT: usize = 1 << 16;
/// Frameworks carve tensors out of allocations that are at least this large, so each has many addresses.
const LARGE_BITS: u32 = 21;
const ALIGNMENT_BITS: u32 = 8;

/// Valid until the allocation is removed or freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

struct Free {
    slot: Slot,
    by: Origin,
    by_reset: bool,
}

/// The slot that was last found near an address. It is checked on use, and spares most calls the walk down the tree.
struct Guesses<const COUNT: usize, const BLOCK_BITS: u32>([Cell<Slot>; COUNT]);

impl<const COUNT: usize, const BLOCK_BITS: u32> Guesses<COUNT, BLOCK_BITS> {
    #[inline(always)]
    fn at(&self, address: u64) -> &Cell<Slot> {
        let block = address >> BLOCK_BITS;
        // Neighbours share cache lines, and addresses that are a power of two apart do not share a guess.
        &self.0[(block ^ (block >> COUNT.ilog2())) as usize % COUNT]
    }
}

impl<const COUNT: usize, const BLOCK_BITS: u32> Default for Guesses<COUNT, BLOCK_BITS> {
    fn default() -> Self {
        Self([const { Cell::new(Slot(0)) }; COUNT])
    }
}

#[derive(Default)]
pub struct Memory {
    entries: Vec<Allocation>,
    vacant: Vec<Slot>,
    by_base: BTreeMap<u64, Slot>,
    large: Box<Guesses<4096, LARGE_BITS>>,
    small: Box<Guesses<4096, ALIGNMENT_BITS>>,
    /// A ring. A free counts only while its slot still points back at it.
    frees: Vec<Free>,
    next_free: usize,
}

impl Memory {
    /// Whatever the model still had at these addresses was freed, or went away unseen.
    pub fn insert(&mut self, allocation: Allocation) {
        let (base, end) = (allocation.base, allocation.end());
        let mut same_base = None;
        let mut next = self.guess(base).filter(|&slot| self[slot].base == base && self[slot].end() >= end);
        next = next.or_else(|| self.last_below(end));
        while let Some(old) = next.filter(|&slot| self[slot].end() > base) {
            if self[old].base == base {
                same_base = Some(old);
                break;
            }
            self.remove(old);
            next = self.last_below(end);
        }
        let slot = same_base.or_else(|| self.vacant.pop()).unwrap_or(Slot(self.entries.len() as u32));
        match self.entries.get_mut(slot.0 as usize) {
            Some(old) => *old = allocation,
            None => self.entries.push(allocation),
        }
        if same_base.is_none() {
            self.by_base.insert(base, slot);
        }
        self.remember(base, slot);
    }

    /// Forgets an allocation, live or freed.
    pub fn remove(&mut self, slot: Slot) {
        let base = self[slot].base;
        self.by_base.remove(&base);
        self[slot].state = State::Vacant;
        self.vacant.push(slot);
    }

    pub fn free(&mut self, slot: Slot, by: Origin, by_reset: bool) {
        let (index, free) = (self.next_free, Free { slot, by, by_reset });
        self.next_free = (index + 1) % FREED_KEPT;
        if let Some(oldest) = self.frees.get_mut(index) {
            let oldest = std::mem::replace(oldest, free).slot;
            if self[oldest].state == State::Freed(index as u16) {
                self.remove(oldest);
            }
        } else {
            self.frees.push(free);
        }
        self[slot].state = State::Freed(index as u16);
    }

    /// Takes back the free of the allocation at the address.
    pub fn revive(&mut self, address: u64) {
        if let Some(slot) = self.locate(address) {
            self[slot].state = State::Live;
        }
    }

    pub fn forget_freed(&mut self, address: u64) {
        if let Some(slot) = self.locate(address).filter(|&slot| !self.is_live(slot)) {
            self.remove(slot);
        }
    }

    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<Slot> {
        self.locate(address).filter(|&slot| self.is_live(slot))
    }

    pub fn holding(&self, address: u64) -> Option<&Allocation> {
        self.find(address).map(|slot| &self[slot])
    }

    #[inline]
    pub fn freed_at(&self, address: u64) -> Option<Freed<'_>> {
        self.freed_in(self.locate(address)?)
    }

    /// The live allocations that start in `bases`, in order.
    pub fn starting_in(&self, bases: impl RangeBounds<u64>) -> impl DoubleEndedIterator<Item = (Slot, &Allocation)> {
        self.by_base.range(bases).filter(|&(_, &slot)| self.is_live(slot)).map(|(_, &slot)| (slot, &self[slot]))
    }

    pub fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.starting_in(..).map(|(_, allocation)| allocation)
    }

    /// Adjacent mappings act as one buffer. Stops looking once `wanted` is reached.
    #[inline]
    pub fn usable_end(&self, allocation: &Allocation, wanted: u128) -> u64 {
        let mut end = allocation.end();
        while u128::from(end) < wanted
            && allocation.kind == Kind::Mapped
            && let Some(next) = self.holding(end).filter(|next| next.kind == Kind::Mapped)
        {
            end = next.end();
        }
        end
    }

    #[inline(always)]
    fn is_live(&self, slot: Slot) -> bool {
        matches!(self[slot].state, State::Live)
    }

    #[inline]
    fn freed_in(&self, slot: Slot) -> Option<Freed<'_>> {
        let allocation = &self[slot];
        let State::Freed(index) = allocation.state else { return None };
        let Free { by, by_reset, .. } = self.frees[usize::from(index)];
        Some(Freed { allocation, by, by_reset })
    }

    /// The allocation at the address, live or freed.
    #[inline(always)]
    fn locate(&self, address: u64) -> Option<Slot> {
        if let Some(slot) = self.guess(address) {
            return Some(slot);
        }
        std::hint::cold_path();
        self.search(address)
    }

    #[inline(always)]
    fn guess(&self, address: u64) -> Option<Slot> {
        let fits = |slot: &Slot| {
            self.entries.get(slot.0 as usize).is_some_and(|entry| entry.holds(address) && entry.state != State::Vacant)
        };
        Some(self.large.at(address).get()).filter(fits).or_else(|| Some(self.small.at(address).get()).filter(fits))
    }

    #[inline(never)]
    fn search(&self, address: u64) -> Option<Slot> {
        let slot = self.last_below(address.saturating_add(1)).filter(|&slot| self[slot].holds(address))?;
        self.remember(address, slot);
        Some(slot)
    }

    fn remember(&self, address: u64, slot: Slot) {
        let guess = if self[slot].size >> LARGE_BITS == 0 { self.small.at(address) } else { self.large.at(address) };
        guess.set(slot);
    }

    fn last_below(&self, address: u64) -> Option<Slot> {
        self.by_base.range(..address).next_back().map(|(_, &slot)| slot)
    }
}

impl Index<Slot> for Memory {
    type Output = Allocation;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Allocation {
        &self.entries[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Memory {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Allocation {
        &mut self.entries[slot.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Api;

    const ORIGIN: Origin = Origin { api: &Api { name: "test", runtime: None }, call: 0, stack: 0, thread: 0 };

    fn allocation(id: u64, base: u64, size: u64) -> Allocation {
        let (kind, usage) = (Kind::Plain, Usage::default());
        Allocation {
            id,
            base,
            size,
            kind,
            context: 1,
            device: None,
            granted: 0,
            is_variable: false,
            origin: ORIGIN,
            on_default_device: false,
            usage,
            state: State::Live,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn agrees_with_a_list(steps in prop::collection::vec((any::<bool>(), 0..200u64, 1..30u64), 1..60)) {
            let mut memory = Memory::default();
            let mut list: Vec<(u64, std::ops::Range<u64>, bool)> = Vec::new();
            for (id, (allocate, address, size)) in (1..).zip(steps) {
                if allocate {
                    memory.insert(allocation(id, address, size));
                    list.retain(|(_, range, _)| range.end <= address || address + size <= range.start);
                    list.push((id, address..address + size, true));
                } else if let Some(slot) = memory.find(address) {
                    memory.free(slot, ORIGIN, false);
                    list.iter_mut().filter(|(_, range, _)| range.contains(&address)).for_each(|entry| entry.2 = false);
                }
                let mut bases: Vec<_> = list.iter().filter(|entry| entry.2).map(|entry| entry.1.start).collect();
                bases.sort_unstable();
                prop_assert_eq!(memory.live().map(|live| live.base).collect::<Vec<_>>(), bases);
                for probe in 0..240 {
                    let listed = |live| list.iter().find(|entry| entry.2 == live && entry.1.contains(&probe)).map(|entry| entry.0);
                    prop_assert_eq!(memory.holding(probe).map(|found| found.id), listed(true));
                    prop_assert_eq!(memory.freed_at(probe).map(|found| found.allocation.id), listed(false));
                }
            }
        }
    }

    #[test]
    fn forgets_the_oldest_free_unless_its_address_was_used_again() {
        let mut memory = Memory::default();
        let mut cycle = |id, base| {
            memory.insert(allocation(id, base, 8));
            memory.free(memory.find(base).unwrap(), Origin { call: id, ..ORIGIN }, false);
        };
        [(1, 0), (2, 8), (3, 0)].into_iter().for_each(|(id, base)| cycle(id, base));
        (1..FREED_KEPT as u64).for_each(|index| cycle(3 + index, 8 + 8 * index));
        assert_eq!([0, 8].map(|address| memory.freed_at(address).map(|freed| freed.by.call)), [Some(3), None]);
    }
}
