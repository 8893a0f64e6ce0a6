//! What the process learns by watching the device and the host's memory, under `--pinpoint` and `--guard`.

use std::ops::Range;

use super::Engine;
use crate::check::Check;
use crate::model::memory::Kind;
use crate::model::order::Moment;
use crate::op::{Action, Kernel, Shape, Side, Transfer};
use crate::region::Region;
use crate::rules::{extent_overflow, host_race, kernel_overflow};
use crate::{Call, Origin, Place};

/// A device moves this much within its own memory in a fraction of a millisecond.
const BRIEF_BYTES: u128 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct AtFault {
    /// The [turns](Call::turn) that had begun, and had not ended, when the device stopped.
    pub running: Vec<u32>,
    /// Every launch was followed, so no other was running.
    pub is_exhaustive: bool,
    /// Under `--guard`: the first bytes of the allocations that lie against unmapped pages, in order.
    pub fenced: Option<Vec<u64>>,
}

/// What came just before an allocation's pattern was examined.
#[derive(Clone, Copy, Debug)]
pub enum Occasion {
    Launch(&'static Kernel),
    Replay,
    /// A free or a sync, after any number of kernels.
    Wait,
}

/// Bytes of a pattern that were overwritten.
#[derive(Clone, Debug)]
pub struct Damage {
    pub found_after: Origin,
    pub occasion: Occasion,
    pub allocated: Origin,
    pub size: u64,
    /// Counted from the allocation's first byte.
    pub offsets: Range<i64>,
}

/// The host side of an asynchronous copy.
#[derive(Clone, Debug)]
pub struct PendingCopy {
    pub bytes: Range<u64>,
    /// The device writes these bytes.
    pub is_download: bool,
    pub(crate) queued: Origin,
    pub(crate) base: u64,
    pub(crate) allocation: String,
    pub(crate) allocated: Place,
    moment: Moment,
}

impl Side<'_> {
    /// From the first byte that a transfer of this shape touches to just past the last, if it is given by address.
    pub fn span(&self, shape: Shape) -> Option<Range<u128>> {
        let Self::Linear { address, pitch, slice_pitch, .. } = *self else { return None };
        Some(address.into()..Region { address, shape, pitch, slice_pitch }.end())
    }
}

impl Engine {
    /// Comes before the failure that it explains.
    pub fn learn_of_fault(&mut self, at_fault: AtFault) {
        self.model.outside.at_fault = Some(at_fault);
    }

    pub fn pattern_damaged(&mut self, damage: &Damage) {
        self.ledger.raise(kernel_overflow::damaged(damage));
    }

    /// Whether the transfer will be over in a moment and cannot fault. The driver checks its range, and a plain
    /// allocation, unlike a mapping, is not released before the device is idle.
    pub fn is_brief_and_safe(&self, call: &Call, transfer: &Transfer) -> bool {
        let is_plain = |side: &Side| match *side {
            Side::Linear { address, .. } => self
                .model
                .memory
                .holding(address)
                .is_some_and(|it| it.kind == Kind::Plain && it.device == call.device()),
            _ => false,
        };
        !transfer.synchronous
            && transfer.shape.volume() <= BRIEF_BYTES
            && transfer.sides().into_iter().flatten().all(is_plain)
    }

    /// The page-locked bytes that a copy, which CUDA has just accepted, will use at some later time.
    pub fn pending_copy(&mut self, call: &Call, transfer: &Transfer) -> Option<PendingCopy> {
        if transfer.synchronous || !matches!(transfer.action, Action::Copy { .. }) {
            return None;
        }
        let memory = &self.model.memory;
        let sides = transfer.touches(memory);
        let mut on_host =
            sides.iter().flatten().filter(|side| side.slot.is_none_or(|slot| memory[slot].kind.is_host()));
        // A copy between two host buffers waits.
        let side = on_host.next().filter(|_| on_host.next().is_none())?;
        let (allocation, region) = (&memory[side.slot?], side.region);
        let has_gaps = region.span() != region.shape.volume();
        if has_gaps || region.end() > allocation.end().into() {
            return None;
        }
        let (base, described, allocated) = (allocation.base, allocation.describe(), allocation.place());
        let state = self.model.stream(transfer.stream, call);
        state.capturing.is_none().then(|| PendingCopy {
            bytes: region.address..region.end() as u64,
            is_download: side.writes,
            queued: call.origin,
            base,
            allocation: described,
            allocated,
            moment: self.model.order.enqueue(state.id),
        })
    }

    /// Whether the host has waited for the copy, or may have in a way that cannot be seen.
    pub fn has_ended(&self, copy: &PendingCopy) -> bool {
        self.model.order.is_settled(copy.moment)
    }

    pub fn host_raced(&mut self, access: Origin, address: u64, copy: &PendingCopy) {
        self.ledger.raise(host_race::finding(access, address, copy));
    }

    /// Whether a kernel with these arguments can tell the host how far its stream has come.
    pub fn can_signal_host(&self, arguments: &[u64]) -> bool {
        let mut reached = arguments.iter().filter_map(|&word| self.model.memory.holding(word));
        reached.any(|allocation| allocation.kind.is_host() || allocation.kind == Kind::Managed)
    }

    /// The bytes that the transfer touches through each pointer that no CUDA allocation holds, and whether it writes them.
    pub fn pageable_sides(&self, transfer: &Transfer) -> impl Iterator<Item = (Range<u128>, bool)> + use<> {
        let sides = transfer.touches(&self.model.memory).into_iter().flatten();
        let pageable = sides.filter(|side| side.slot.is_none() && !side.region.is_empty());
        pageable.map(|side| (side.region.address.into()..side.region.end(), side.writes))
    }

    /// One of [`Self::pageable_sides`] leaves the heap block that it starts in.
    pub fn heap_overflowed(&mut self, call: &Call, transfer: &Transfer, target: bool, block: Range<u64>) {
        let mut check = Check::new(&self.model, call, None);
        if let Some(touch) = &transfer.touches(&self.model.memory)[usize::from(!target)] {
            extent_overflow::past_heap_block(&mut check, transfer, touch, block);
        }
        check.findings.into_iter().for_each(|finding| _ = self.ledger.raise(finding));
    }
}
