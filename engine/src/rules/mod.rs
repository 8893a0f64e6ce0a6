//! One file per rule. This one decides which rules look at which operation, most specific first.

pub mod api_error;
pub mod bad_launch;
pub mod capture_violation;
pub mod extent_overflow;
pub mod fork_after_init;
pub mod host_race;
pub mod invalid_free;
pub mod invalid_pointer;
pub mod kernel_fault;
pub mod kernel_overflow;
pub mod leak;
pub mod managed_concurrent_access;
pub mod managed_unsupported;
pub mod managed_wrong_stream;
pub mod missing_prefetch;
pub mod out_of_memory;
pub mod overlapping_copy;
pub mod size_wrap;
pub mod stale_error;
pub mod stream_race;
pub mod unchecked_error;
pub mod unchecked_kernel_error;
pub mod use_after_free;
pub mod wrong_device;
pub mod wrong_direction;

use crate::check::Check;
use crate::op::{Kernel, Launch, Op, Residence, Transfer};
use crate::status;
use crate::uses::{Pointer, Sides, Touch};

/// Mistakes that can crash the real call, and so cannot wait for its status. [`Sieve`](crate::Sieve) must catch them.
#[inline(always)]
pub fn before(check: &mut Check, op: &Op) {
    use_after_free::handles(check, op);
    let Op::Transfer(transfer) = op else { return };
    for (side, writes) in transfer.sides().into_iter().zip([true, false]) {
        // The driver takes any address that it does not know for host memory, and reads it.
        if let Some(touch) = transfer.touch(side.filter(|side| side.may_be_host()), writes, &check.model.memory)
            && touch.slot.is_none()
            && !touch.region.is_empty()
        {
            unknown_host_side(check, transfer, &touch);
        }
    }
}

#[inline(never)]
fn unknown_host_side(check: &mut Check, transfer: &Transfer, touch: &Touch) {
    let _ = use_after_free::transfer(check, transfer, touch) || size_wrap::host_pointer(check, transfer, touch);
}

#[inline(always)]
pub fn transfer(check: &mut Check, transfer: &Transfer, sides: &Sides) {
    if size_wrap::negative_transfer(check, transfer) {
        return;
    }
    if sides.iter().zip(transfer.sides()).any(|(touch, side)| touch.is_none() && side.is_some()) {
        extent_overflow::unaddressed_sides(check, transfer);
    }
    for touch in sides.iter().flatten().filter(|touch| !touch.region.is_empty()) {
        match touch.slot {
            Some(slot) => {
                let allocation = &check.model.memory[slot];
                let _ = invalid_pointer::unmanaged(check, transfer, allocation)
                    || extent_overflow::past_end(check, transfer, touch, allocation)
                    || wrong_device::peer_copy(check, transfer, touch, allocation)
                    || wrong_direction::device_as_host(check, transfer, touch, allocation);
            }
            None if check.failure.is_some() => refused_pointer(check, transfer, touch),
            None => {}
        }
    }
    if check.findings.is_empty() {
        overlapping_copy::check(check, sides);
        managed_unsupported::check(check, transfer, sides);
    }
}

#[cold]
fn refused_pointer(check: &mut Check, transfer: &Transfer, touch: &Touch) {
    if use_after_free::transfer(check, transfer, touch) || !check.failed_with(status::INVALID_VALUE) {
        return;
    }
    match check.residence(touch.region.address) {
        Residence::Cuda => {}
        Residence::Pageable => {
            let _ = wrong_direction::host_as_device(check, transfer, touch)
                || extent_overflow::into_registered(check, transfer, touch)
                || invalid_pointer::pageable(check, transfer, touch);
        }
        Residence::Nothing => {
            if !(size_wrap::refused_pointer(check, transfer, touch) || extent_overflow::outside(check, transfer, touch))
            {
                invalid_pointer::unknown(check, transfer, touch);
            }
        }
    }
}

#[inline(always)]
pub fn launch(check: &mut Check, launch: &Launch, pointers: &[Pointer]) {
    let stream = check.model.streams.get(launch.stream, check.call);
    let device = stream.and_then(|stream| stream.context).map(|context| context.device).or(check.call.device());
    let may_have_wrapped = size_wrap::has_large_count(launch, pointers);
    for pointer in pointers {
        argument(check, launch.kernel, pointer, device);
        if let Some(slot) = pointer.slot {
            let allocation = &check.model.memory[slot];
            if may_have_wrapped {
                std::hint::cold_path();
                size_wrap::launch(check, launch, pointer, allocation);
            }
            managed_wrong_stream::check(check, launch, pointer, allocation, stream);
            missing_prefetch::check(check, launch.kernel, pointer, allocation, device);
        }
    }
}

/// Whether a kernel on `device` can use the pointer at all.
#[inline(always)]
pub fn argument(check: &mut Check, kernel: &Kernel, pointer: &Pointer, device: Option<u32>) {
    match pointer.slot {
        Some(slot) => wrong_device::argument(check, kernel, pointer, &check.model.memory[slot], device),
        None => unknown_argument(check, kernel, pointer, device),
    }
}

#[inline(never)]
fn unknown_argument(check: &mut Check, kernel: &Kernel, pointer: &Pointer, device: Option<u32>) {
    let one_past_end = check.model.memory.find(pointer.address - 1).is_some();
    if !use_after_free::argument(check, kernel, pointer) && !one_past_end {
        invalid_pointer::argument(check, kernel, pointer, device);
    }
}

/// Why an operation was refused. Finds nothing if no rule knows better than the status does.
pub fn refusal(check: &mut Check, op: &Op) {
    if fork_after_init::check(check) || check.failure.is_some_and(|failure| status::is_unavailable(failure.code)) {
        return;
    }
    if use_after_free::handles(check, op) || wrong_device::handles(check, op) {
        return;
    }
    match *op {
        Op::Transfer(ref refused) => transfer(check, refused, &refused.touches(&check.model.memory)),
        Op::Launch(ref launch) => bad_launch::check(check, launch),
        Op::Release { address, releaser } => invalid_free::check(check, address, releaser),
        Op::Allocate { bytes, allocator, .. } if !size_wrap::negative(check, bytes) => {
            out_of_memory::check(check, bytes.into(), Some(allocator))
        }
        Op::CreateArray { shape, .. } => out_of_memory::check(check, shape.volume(), None),
        _ => {}
    }
}
