//! Stands in for the driver's allocator under `--guard`.
//!
//! Each function that takes an [`Intercepted`] returns the call's outcome, or `None` to leave the call to the driver.

pub mod disguise;
mod fences;
pub mod live;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use once_cell::sync::Lazy;
use umtrace_engine::watch::Occasion;
use umtrace_engine::{Origin, status};

pub use self::live::fenced;
use super::block::{ALIGNMENT, Backing, Block, ZONE_BYTES, with_tail};
use super::context::{Context, Relaxed};
use super::detour::Intercepted;
use super::driver::{self, Outcome, get};
use super::inspector::write_pattern;
use super::lanes::Key;
use super::{POOL_IS_OFF, guard, notice, program};
use crate::lock;

/// No device has this much, and sums of such sizes cannot overflow.
const TOO_LARGE: u64 = 1 << 48;

/// The streams whose captures are in progress.
static CAPTURES: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());
/// Blocks that were freed without a wait, and are kept until their context is next idle.
static RETIRING: Mutex<Vec<Block>> = Mutex::new(Vec::new());
/// The program has tried to share a block with another process.
static SHARES_MEMORY: AtomicBool = AtomicBool::new(false);

/// Asked before a capture begins, and after a call that may have ended one.
pub fn note_capture(stream: u64, is_capturing: bool) {
    let Ok(key) = Key::of(stream) else { return };
    let mut captures = lock(&CAPTURES);
    let _ = if is_capturing { captures.insert(key) } else { captures.remove(&key) };
}

fn is_any_capturing() -> bool {
    !lock(&CAPTURES).is_empty()
}

fn needs_plain_memory() -> bool {
    static KNOWN_BEFOREHAND: Lazy<bool> = Lazy::new(|| {
        guard().is_some_and(|guard| guard.ipc) || program::calls(&["cudaIpcGetMemHandle", "cuIpcGetMemHandle"])
    });
    let needed = *KNOWN_BEFOREHAND || SHARES_MEMORY.load(Ordering::Relaxed);
    if needed {
        notice("IPC needs plain memory, so --guard used only a pattern after each allocation");
    }
    needed
}

pub fn allocate(call: &Intercepted) -> Option<Outcome> {
    let [place, size] = call.arguments();
    let address = new_block(Some(size).filter(|_| place != 0)?, call.origin()?)?;
    // SAFETY: the driver would write the same word.
    unsafe { disguise::store(place, address) };
    Some(Ok(()))
}

pub fn allocate_pitched(call: &Intercepted) -> Option<Outcome> {
    let [place, pitch_place, width, height, element] = call.arguments();
    let is_valid = place != 0 && pitch_place != 0 && matches!(element, 4 | 8 | 16);
    let pitch = width.checked_next_multiple_of(ALIGNMENT).filter(|_| is_valid)?;
    let address = new_block(pitch.checked_mul(height)?, call.origin()?)?;
    // SAFETY: the driver would write the same words.
    unsafe {
        disguise::store(place, address);
        disguise::store(pitch_place, pitch);
    }
    Some(Ok(()))
}

/// `None` where the driver should answer: it may refuse the size, or any allocation during a capture.
fn new_block(size: u64, origin: Origin) -> Option<u64> {
    if size == 0 || size >= TOO_LARGE || is_any_capturing() {
        return None;
    }
    let context = Context::current().ok()?;
    let block = match fences::take_spare(&context, size) {
        Some(mapping) => Block::fenced(mapping, size, context, origin),
        None => {
            let stream = ready(&context)?;
            let _relaxed = Relaxed::new();
            let block = fence_or_pad(size, context, origin)?;
            if write_pattern(&block, stream).and_then(|()| driver::wait_for_stream(stream)).is_err() {
                let _ = dispose(block, false);
                return None;
            }
            block
        }
    };
    let address = block.bytes.start;
    disguise::grant_peers(&block);
    live::insert(block);
    Some(address)
}

/// The inspector's stream.
fn ready(context: &Context) -> Option<u64> {
    let unable = |status: &i32| {
        notice(&format!(
            "--guard could not load its kernel (the driver's status was {status}), so allocations were not guarded"
        ))
    };
    context.load_inspector().inspect_err(unable).ok().map(|inspector| inspector.stream)
}

fn fence_or_pad(size: u64, context: Arc<Context>, origin: Origin) -> Option<Block> {
    let is_plain = needs_plain_memory();
    if let Some(mapping) = (!is_plain).then(|| fences::map(&context, size)).flatten() {
        return Some(Block::fenced(mapping, size, context, origin));
    }
    let front = if is_plain { 0 } else { ZONE_BYTES };
    let bytes = front + with_tail(size);
    let base = get(|address| driver::allocate(address, bytes)).ok()?;
    Some(Block::new(base + front..base + front + size, base..base + bytes, Backing::Padded, context, origin))
}

/// Pool memory is handed out in stream order, which mapping is not, so it gets only a pattern after it.
pub fn allocate_from_pool(call: &Intercepted) -> Option<Outcome> {
    let ([place, size], stream, origin) = (call.arguments(), call.stream(), call.origin()?);
    if place == 0 || size == 0 || size >= TOO_LARGE || is_any_capturing() || driver::require_sound(stream).is_err() {
        return None;
    }
    let (context, key) = (Context::of_stream(stream).ok()?, Key::of(stream).ok()?);
    ready(&context)?;
    call.real_with(1, with_tail(size)).ok()?;
    // SAFETY: the driver has just written it.
    let base = unsafe { std::ptr::with_exposed_provenance::<u64>(place as usize).read() };
    let block = Block::new(base..base + size, base..base + with_tail(size), Backing::Pooled(key), context, origin);
    if write_pattern(&block, stream).is_ok() {
        live::insert(block);
    }
    Some(Ok(()))
}

/// The block that a free names. `None` if the driver can answer: it knows a pool's blocks by their own addresses.
fn take(address: u64) -> Option<Outcome<Block>> {
    let block = live::around(address)?;
    let block = (block.bytes.start == address).then(|| live::remove(block)).flatten();
    Some(block.ok_or(status::INVALID_VALUE))
        .filter(|block| !matches!(block, Ok(Block { backing: Backing::Pooled(_), .. })))
}

pub fn free(call: &Intercepted) -> Option<Outcome> {
    let [address] = call.arguments();
    Some(take(address)?.and_then(|block| {
        let is_capturing = is_any_capturing();
        let verdict = match is_capturing {
            // A pool would not have told CUDA, and the graph may use the block for ever.
            true if POOL_IS_OFF.load(Ordering::Relaxed) => return Ok(()),
            // Whether a free is allowed now, and whether it breaks the capture, is for the driver to say.
            true => get(|spare| driver::allocate(spare, 1)).and_then(driver::free),
            false => wait_for_users(&block),
        };
        match verdict {
            Ok(()) if is_capturing => lock(&RETIRING).push(block),
            Ok(()) => return retire(block, call.origin()),
            Err(_) => live::insert(block),
        }
        verdict
    }))
}

pub fn free_async(call: &Intercepted) -> Option<Outcome> {
    let [address] = call.arguments();
    // A graph can free only what a graph allocated.
    let is_refused =
        |block: &Block| !matches!(block.backing, Backing::Pooled(_)) && driver::is_capturing(call.stream());
    if is_refused(&*live::around(address)?) {
        return Some(Err(status::INVALID_VALUE));
    }
    Some(take(address)?.map(|block| lock(&RETIRING).push(block)))
}

/// A free waits for the device, and programs rely on that.
fn wait_for_users(block: &Block) -> Outcome {
    if ![0, block.context.handle].contains(&get(driver::current_context)?) {
        driver::wait_for_context()?;
    }
    let _entered = block.context.enter()?;
    driver::wait_for_context()
}

/// Takes a last look at a block that no work is using.
fn retire(block: Block, origin: Option<Origin>) -> Outcome {
    let context = Arc::clone(&block.context);
    let (_entered, _relaxed) = (context.enter()?, Relaxed::new());
    let keep = fences::will_keep(&block);
    if let Some(origin) = origin.filter(|_| block.may_be_damaged()) {
        let stream = context.load_inspector()?.stream;
        context.inspect([&block].into_iter(), stream, origin, Occasion::Wait);
        if !keep {
            driver::wait_for_stream(stream)?;
        }
    }
    dispose(block, keep)
}

fn dispose(block: Block, keep: bool) -> Outcome {
    if block.mapping().is_none() {
        return driver::free(block.footprint.start);
    }
    fences::give_back(block, keep);
    Ok(())
}

/// The program has waited for the current context. `retiring` is what [`take_retiring`] gave before it began to.
pub fn after_sync(retiring: Vec<Block>, origin: Option<Origin>) {
    if is_any_capturing() {
        return put_back(retiring);
    }
    retiring.into_iter().for_each(|block| _ = retire(block, origin));
    origin.into_iter().for_each(live::after_sync);
}

pub fn take_retiring() -> Vec<Block> {
    let current = get(driver::current_context);
    lock(&RETIRING).extract_if(.., |block| Ok(block.context.handle) == current).collect()
}

pub fn put_back(retiring: Vec<Block>) {
    lock(&RETIRING).extend(retiring);
}

/// The driver's own allocations have gone with the context. Mappings belong to the device, so they are still there.
pub fn forget_context(handle: u64) {
    let mut blocks: Vec<_> = live::of_context(handle).into_iter().filter_map(live::remove).collect();
    blocks.extend(lock(&RETIRING).extract_if(.., |block| block.context.handle == handle));
    blocks.into_iter().for_each(|block| fences::give_back(block, false));
    fences::forget_context(handle);
    disguise::forget_context(handle);
}
