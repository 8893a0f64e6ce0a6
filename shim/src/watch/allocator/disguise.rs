//! Makes a guarded block answer as one of the driver's own would.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use umtrace_decode::abi::{
    CONTEXT_SYNC_MEMOPS, POINTER_CONTEXT, POINTER_RANGE_SIZE, POINTER_RANGE_START, POINTER_SYNC_MEMOPS,
};
use umtrace_engine::op::Transfer;
use umtrace_engine::status;

use super::{SHARES_MEMORY, live};
use crate::aside::say;
use crate::lock;
use crate::watch::block::Block;
use crate::watch::detour::Intercepted;
use crate::watch::driver::{self, Outcome, get};
use crate::watch::notice;

/// A context, and a device that may reach its memory.
static PEERS: Mutex<Vec<(u64, u32)>> = Mutex::new(Vec::new());

/// The driver refuses a transfer that leaves an allocation, but knows only the footprint.
pub fn admit(transfer: &Transfer) -> Outcome {
    let mut blocks = Vec::new();
    for side in transfer.sides().into_iter().flatten() {
        let Some(span) = side.span(transfer.shape).filter(|span| !span.is_empty()) else { continue };
        let Some(block) = live::around(span.start as u64) else { continue };
        if span.start < block.bytes.start.into() || span.end > block.bytes.end.into() {
            return Err(status::INVALID_VALUE);
        }
        blocks.push(block);
    }
    // A copy may cross devices without peer access, but mapped memory needs a grant.
    let current = blocks.first().and_then(|_| get(driver::current_device).ok());
    for device in blocks.iter().map(|block| block.context.device).chain(current) {
        for block in blocks.iter().filter(|block| block.context.device != device) {
            if get(|can| driver::can_access_peer(can, device, block.context.device)) == Ok(1) {
                block.mapping().map(|mapping| mapping.grant(device));
            }
        }
    }
    Ok(())
}

/// Access is never taken back: mapped memory stays reachable after `cuCtxDisablePeerAccess`.
pub fn grant_peer(owner: u64) {
    let Ok(device) = get(driver::current_device) else { return };
    lock(&PEERS).push((owner, device));
    live::of_context(owner).iter().for_each(|block| grant_peers(block));
}

pub fn grant_peers(block: &Block) {
    let Some(mapping) = block.mapping() else { return };
    for &(_, device) in lock(&PEERS).iter().filter(|(owner, _)| *owner == block.context.handle) {
        let _ = mapping.grant(device);
    }
}

pub fn forget_context(handle: u64) {
    lock(&PEERS).retain(|(owner, _)| *owner != handle);
}

fn holding(address: u64) -> Option<Arc<Block>> {
    live::around(address).filter(|block| block.bytes.contains(&address))
}

/// # Safety
/// `place` is null, or has room for a word.
pub unsafe fn store(place: u64, value: u64) {
    if place != 0 {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::with_exposed_provenance_mut::<u64>(place as usize).write_unaligned(value) };
    }
}

pub fn address_range(call: &Intercepted) -> Option<Outcome> {
    let [base, size, address] = call.arguments();
    let block = holding(address)?;
    // SAFETY: the driver would write the same two words.
    unsafe {
        store(base, block.bytes.start);
        store(size, block.size());
    }
    Some(Ok(()))
}

/// Each of these is one word.
fn attribute(block: &Block, attribute: u32) -> Option<u64> {
    match attribute {
        POINTER_CONTEXT if block.mapping().is_some() => Some(block.context.handle),
        POINTER_RANGE_START => Some(block.bytes.start),
        POINTER_RANGE_SIZE => Some(block.size()),
        _ => None,
    }
}

pub fn pointer_attribute(call: &Intercepted) -> Option<Outcome> {
    let [place, wanted, address] = call.arguments();
    let value = attribute(&*holding(address).filter(|_| place != 0)?, wanted as u32)?;
    // SAFETY: the driver would write the same word.
    unsafe { store(place, value) };
    Some(Ok(()))
}

pub fn pointer_attributes(call: &Intercepted) -> Option<Outcome> {
    let [count, wanted, places, address] = call.arguments();
    let block = holding(address)?;
    Some(call.real().map(|()| {
        for index in 0..count as usize {
            // SAFETY: the driver has just read both lists, and written through the second.
            unsafe {
                let wanted = std::ptr::with_exposed_provenance::<u32>(wanted as usize).add(index).read();
                let place = std::ptr::with_exposed_provenance::<u64>(places as usize).add(index).read();
                attribute(&block, wanted).into_iter().for_each(|value| store(place, value));
            }
        }
    }))
}

/// Mapped memory cannot have the attribute, so its whole context gets it.
pub fn set_pointer_attribute(call: &Intercepted) -> Option<Outcome> {
    let [_, wanted, address] = call.arguments();
    let block = holding(address).filter(|block| block.mapping().is_some() && wanted as u32 == POINTER_SYNC_MEMOPS)?;
    Some(call.real().or_else(|_| {
        let _entered = block.context.enter()?;
        driver::set_context_flags(get(driver::context_flags)? | CONTEXT_SYNC_MEMOPS)
    }))
}

/// Libraries ask this to tell mapped memory from plain.
pub fn retain_handle(call: &Intercepted) -> Option<Outcome> {
    let [_, address] = call.arguments();
    holding(address).map(|_| Err(status::INVALID_VALUE))
}

/// Another process is given the start of the driver's allocation, and mapped memory cannot be shared at all.
pub fn share(call: &Intercepted) -> Option<Outcome> {
    let [_, address] = call.arguments();
    holding(address).filter(|block| block.mapping().is_some() || block.footprint.start != block.bytes.start)?;
    let message = "IPC cannot share memory that --guard has placed, so a call failed; rerun with --guard-ipc";
    if !SHARES_MEMORY.swap(true, Ordering::Relaxed) {
        say(message);
    }
    notice(message);
    Some(Err(status::NOT_SUPPORTED))
}
