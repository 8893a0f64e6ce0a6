//! What each driver function means for watching.

use std::sync::atomic::Ordering;

use umtrace_decode::abi::{REGISTER_IO, REGISTER_READ_ONLY};
use umtrace_decode::{Phase, ThreadState};
use umtrace_engine::op::{Op, Releaser};
use umtrace_host::Uncancellable;
use umtrace_intercept::Function;

use super::allocator::{self, disguise};
use super::context::Context;
use super::detour::{Intercepted, quietly};
use super::driver::{self, Outcome};
use super::{copies, cupy, guard, heap, lanes, launch, pytorch};
use crate::process::Process;
use crate::switch::is_off;

/// Gives the call's outcome in the driver's place, or `None`.
type Answerer = fn(&Intercepted) -> Option<Outcome>;

pub fn answerer(function: &Function) -> Option<Answerer> {
    guard()?;
    Some(match (function.name, function.version) {
        ("cuMemAlloc", 2) => allocator::allocate,
        ("cuMemAllocPitch", 2) => allocator::allocate_pitched,
        ("cuMemAllocAsync", _) => allocator::allocate_from_pool,
        ("cuMemFree", 2) => allocator::free,
        ("cuMemFreeAsync", _) => allocator::free_async,
        ("cuMemGetAddressRange", 2) => disguise::address_range,
        ("cuPointerGetAttribute", _) => disguise::pointer_attribute,
        ("cuPointerGetAttributes", _) => disguise::pointer_attributes,
        ("cuPointerSetAttribute", _) => disguise::set_pointer_attribute,
        ("cuMemRetainAllocationHandle", _) => disguise::retain_handle,
        ("cuIpcGetMemHandle", _) => disguise::share,
        _ => return None,
    })
}

pub fn treat(call: &Intercepted) -> Outcome {
    match call.function().name {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => launch::treat(call, launch::positional(call)),
        "cuLaunchKernelEx" => launch::treat(call, launch::configured(call)),
        "cuGraphLaunch" => launch::treat(call, launch::replay(call)),
        _ => treat_apart_from_launches(call),
    }
}

/// A cancellation may unwind through the real call, but not through `quietly`.
#[inline(never)]
fn treat_apart_from_launches(call: &Intercepted) -> Outcome {
    let name = call.function().name;
    let begins_capture = name.starts_with("cuStreamBeginCapture");
    let is_decoded = guard().is_some() || name.ends_with("Destroy") || name.starts_with("cuDevicePrimaryCtx");
    let (mut state, mut has_unseen_order, mut retiring) = (ThreadState::new(), false, Vec::new());
    let answer = quietly(|| {
        let _uncancellable = Uncancellable::begin();
        lanes::pay_debts(None);
        if begins_capture {
            driver::HAS_CAPTURED.store(true, Ordering::Relaxed);
        }
        let mut admitted = Ok(());
        if is_decoded {
            call.decode(Phase::Before, &mut state, |op| {
                has_unseen_order |= matches!(op, Op::UnseenOrder(_));
                admitted = admitted.and(before(call, op));
            });
        }
        if name == "cuCtxSynchronize" {
            retiring = allocator::take_retiring();
        }
        answerer(call.function()).map_or(admitted.err().map(Err), |answer| answer(call))
    });
    let outcome = answer.flatten().unwrap_or_else(|| call.real());
    quietly(|| {
        let _uncancellable = Uncancellable::begin();
        if is_decoded && outcome.is_ok() {
            call.decode(Phase::Succeeded, &mut state, |op| match op {
                Op::AwaitDevice if guard().is_some() => {
                    allocator::after_sync(std::mem::take(&mut retiring), call.origin())
                }
                Op::Transfer(_) if has_unseen_order => {}
                _ => after(call, op),
            });
        }
        if !retiring.is_empty() {
            allocator::put_back(retiring);
        }
        if begins_capture || name == "cuStreamEndCapture" {
            allocator::note_capture(call.stream(), driver::is_capturing(call.stream()));
        }
    });
    outcome
}

/// An error is the call's status.
fn before(call: &Intercepted, op: &Op) -> Outcome {
    match *op {
        Op::DestroyStream { handle } => {
            lanes::close(handle);
            allocator::note_capture(handle, false);
        }
        _ if guard().is_none() => {}
        Op::Transfer(ref transfer) => {
            call.outermost().into_iter().for_each(|(process, call)| heap::check(process, &call, transfer));
            return disguise::admit(transfer);
        }
        Op::BeginCapture(_) => {
            pytorch::restore_pool();
            allocator::note_capture(call.stream(), true);
        }
        // A callback, or another process, may learn that a copy has ended. Or the pages are about to go.
        Op::UnseenOrder(_)
        | Op::DestroyContext(_)
        | Op::Release { releaser: Releaser::FreeHost | Releaser::Unregister, .. } => {
            copies::release_all();
        }
        _ => {}
    }
    Ok(())
}

fn after(call: &Intercepted, op: &Op) {
    match *op {
        Op::DestroyContext(context) => {
            catch_up();
            lanes::forget_context(context.handle);
            allocator::forget_context(context.handle);
            Context::forget(context.handle);
        }
        _ if guard().is_none() => {}
        Op::Transfer(ref transfer) => {
            call.outermost().into_iter().for_each(|(process, call)| copies::protect(process, &call, transfer));
        }
        Op::GrantPeer { peer, allowed: true } => disguise::grant_peer(peer.handle),
        Op::Allocate { address, bytes, .. } if call.function().name == "cuMemHostRegister" => {
            let [_, _, flags] = call.arguments();
            let is_ordinary = flags as u32 & (REGISTER_IO | REGISTER_READ_ONLY) == 0;
            copies::note_registered(address..address.saturating_add(bytes), is_ordinary);
        }
        _ => {}
    }
}

/// Follows each call under `--guard`, once the engine has seen it.
pub fn catch_up() {
    let Some(process) = Process::existing().filter(|_| !is_off()) else { return copies::release_all() };
    copies::release_ended(process);
    cupy::own_up();
    let damage: Vec<_> = Context::all().iter().flat_map(|context| context.take_damage()).collect();
    if !damage.is_empty() {
        damage.iter().for_each(|damage| process.engine().pattern_damaged(damage));
        process.publish();
    }
}
