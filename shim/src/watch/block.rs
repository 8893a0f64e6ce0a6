//! One guarded allocation, and the memory around it.
//!
//! ```text
//! fenced:  | unmapped | unused | pattern | the program's bytes | pattern | unmapped ... |
//! padded:                      | pattern | the program's bytes | pattern |
//! ```

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use umtrace_decode::abi::{self, Access, Location, MappingProperties};
use umtrace_engine::{Origin, status};

use super::context::Context;
use super::driver::{self, Outcome, get};
use super::lanes::Key;

/// What the driver's own allocations have. CUDA promises only 256, but a texture needs this.
pub const ALIGNMENT: u64 = 512;
/// The most pattern on either side.
pub const ZONE_BYTES: u64 = 512;
/// The least pattern after a padded block.
const LEAST_TAIL: u64 = 256;
/// Unmapped bytes after a fenced block, so that a long stride lands there too.
const GAP_BYTES: u64 = 16 << 20;

pub struct Block {
    /// What the program asked for.
    pub bytes: Range<u64>,
    /// What a kernel can reach without a fault.
    pub footprint: Range<u64>,
    pub backing: Backing,
    pub context: Arc<Context>,
    pub origin: Origin,
    /// The context's count of launches when the patterns were last examined.
    pub inspected_at: AtomicU64,
}

pub enum Backing {
    Fenced(Mapping),
    /// One of the driver's own allocations.
    Padded,
    /// The same from a pool. Its pattern is certain to be there only on the stream that allocated it.
    Pooled(Key),
}

pub struct Mapping {
    pub reserved: Range<u64>,
    pub mapped: Range<u64>,
    /// A bit for each device that has access.
    granted: AtomicU64,
}

impl Block {
    pub fn new(
        bytes: Range<u64>,
        footprint: Range<u64>,
        backing: Backing,
        context: Arc<Context>,
        origin: Origin,
    ) -> Self {
        let inspected_at = AtomicU64::new(context.launches.load(Ordering::Relaxed));
        Self { bytes, footprint, backing, context, origin, inspected_at }
    }

    pub fn fenced(mapping: Mapping, size: u64, context: Arc<Context>, origin: Origin) -> Self {
        let start = mapping.mapped.end - size.next_multiple_of(ALIGNMENT);
        Self::new(start..start + size, mapping.mapped.clone(), Backing::Fenced(mapping), context, origin)
    }

    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// Where the patterns lie.
    pub fn zones(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let before = self.footprint.start.max(self.bytes.start - ZONE_BYTES)..self.bytes.start;
        let after = self.bytes.end..self.footprint.end.min(self.bytes.end + ZONE_BYTES);
        [before, after].into_iter().filter(|zone| !zone.is_empty())
    }

    pub fn may_be_damaged(&self) -> bool {
        self.inspected_at.load(Ordering::Relaxed) != self.context.launches.load(Ordering::Relaxed)
    }

    pub fn mapping(&self) -> Option<&Mapping> {
        if let Backing::Fenced(mapping) = &self.backing { Some(mapping) } else { None }
    }
}

/// `size` with room for the pattern after it.
pub fn with_tail(size: u64) -> u64 {
    (size + LEAST_TAIL).next_multiple_of(ALIGNMENT)
}

/// How a device maps memory.
pub struct Pages {
    pub granularity: u64,
    properties: MappingProperties,
    device: u32,
}

impl Pages {
    pub fn of(device: u32) -> Outcome<Self> {
        let for_rdma = get(|value| driver::device_attribute(value, abi::DEVICE_MAPS_FOR_RDMA, device)) == Ok(1);
        // Memory like `cuMemAlloc`'s.
        let (kind, location) = (abi::ALLOCATION_PINNED, Location::of(device));
        let properties = MappingProperties { kind, location, for_rdma: for_rdma.into(), ..Default::default() };
        let granularity = get(|bytes| driver::granularity(bytes, &properties, 0))?;
        if granularity == 0 { Err(status::NOT_SUPPORTED) } else { Ok(Self { granularity, properties, device }) }
    }

    /// Maps at least `size` bytes between unmapped ones.
    pub fn map(&self, size: u64) -> Outcome<Mapping> {
        let bytes = size.next_multiple_of(self.granularity);
        let span = self.granularity + bytes + GAP_BYTES.next_multiple_of(self.granularity);
        let memory = get(|handle| driver::create_memory(handle, bytes, &self.properties, 0))?;
        let place = || {
            let base = get(|address| driver::reserve(address, span, 0, 0, 0))?;
            let start = base + self.granularity;
            driver::map(start, bytes, 0, memory, 0).inspect_err(|_| _ = driver::unreserve(base, span))?;
            Ok(Mapping { reserved: base..base + span, mapped: start..start + bytes, granted: AtomicU64::new(0) })
        };
        let mapping: Outcome<_> = place();
        // The mapping keeps it alive.
        let _ = driver::release_memory(memory);
        let mapping = mapping?;
        match mapping.grant(self.device) {
            Ok(()) => Ok(mapping),
            Err(status) => {
                unreserve(mapping.unmap());
                Err(status)
            }
        }
    }
}

impl Mapping {
    pub fn bytes(&self) -> u64 {
        self.mapped.end - self.mapped.start
    }

    pub fn grant(&self, device: u32) -> Outcome {
        let bit = 1u64.checked_shl(device).unwrap_or(0);
        if self.granted.load(Ordering::Relaxed) & bit == 0 {
            let access = Access { location: Location::of(device), flags: abi::ACCESS_READ_WRITE };
            driver::set_access(self.mapped.start, self.bytes(), &access, 1)?;
            self.granted.fetch_or(bit, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Returns the addresses, which stay reserved.
    pub fn unmap(&self) -> Range<u64> {
        let _ = driver::unmap(self.mapped.start, self.bytes());
        self.reserved.clone()
    }
}

pub fn unreserve(addresses: Range<u64>) {
    let _ = driver::unreserve(addresses.start, addresses.end - addresses.start);
}
