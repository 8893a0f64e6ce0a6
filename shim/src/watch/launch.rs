//! What comes before and after a kernel or a graph in its stream.

use std::sync::atomic::Ordering;

use umtrace_decode::Phase;
use umtrace_engine::op::Op;
use umtrace_engine::watch::Running;

use super::allocator::live;
use super::detour::Intercepted;
use super::driver::Outcome;
use super::lanes::{self, Key, Lane};
use super::{calls, copies, guard};
use crate::thread::Thread;

/// In elements. It takes the device a few microseconds.
const SHORT_MEMSET: u64 = 1 << 20;

pub struct Setup {
    stream: u64,
    shape: Option<[[u32; 3]; 2]>,
    /// It is a programmatic dependent launch.
    may_overlap: bool,
}

#[inline(always)]
pub fn positional(call: &Intercepted) -> Option<Setup> {
    let shape = [1, 4].map(|first| [0, 1, 2].map(|axis| call.word(first + axis) as u32));
    Some(Setup { stream: call.explicit(call.word(8)), shape: Some(shape), may_overlap: false })
}

pub fn configured(call: &Intercepted) -> Option<Setup> {
    // SAFETY: the call has not reached the driver yet.
    let (given, may_overlap) = unsafe { umtrace_decode::launch_config(call.word(0)) }?;
    Some(Setup { stream: call.explicit(given.stream), shape: Some([given.grid, given.block]), may_overlap })
}

pub fn replay(call: &Intercepted) -> Option<Setup> {
    Some(Setup { stream: call.stream(), shape: None, may_overlap: false })
}

/// The driver checks a memset's range, so it cannot fault. A short one need not end the turn of the launch before it.
pub fn memset(call: &Intercepted) -> Outcome {
    let (count, stream) = (call.word(2), call.explicit(call.word(3)));
    let follows_launch = |thread: &mut Thread| {
        thread.last_lane.as_ref().is_some_and(|lane| lane.is_sole_debtor_for(Key::during(&thread.call(), stream)))
    };
    if count <= SHORT_MEMSET && call.with_thread(follows_launch) == Some(true) {
        call.real()
    } else {
        calls::treat(call)
    }
}

/// One copy serves every kind of launch, which keeps it in the processor's caches.
#[inline(never)]
pub fn launch(call: &Intercepted, setup: Option<Setup>) -> Outcome {
    let Some(Setup { stream, shape, may_overlap }) = setup else { return call.real() };
    let guards = guard().is_some();
    let found = call.with_thread(|thread| {
        // A graph may hold a host callback.
        if guards && shape.is_none() {
            copies::release_all();
        }
        Lane::of(Key::during(&thread.call(), stream), thread.last_lane.take())
    });
    let (lane, obstacle) = found.unwrap_or(Ok(None)).map_or_else(|status| (None, Some(status)), |lane| (lane, None));
    // The guard's kernel comes between two launches, so they cannot overlap.
    let turn = call.with_thread(|_| lane.as_ref()?.take_turn(may_overlap && !guards)).flatten();
    let outcome = call.real();
    call.with_thread(|thread| {
        obstacle.iter().filter(|_| outcome.is_ok()).for_each(lanes::give_up);
        if guards && outcome.is_ok() {
            inspect_after(call, thread, lane.as_deref());
        }
        let running = Running { call: thread.call().origin.call, shape };
        turn.into_iter().for_each(|turn| turn.finish(outcome.ok().map(|()| running)));
    });
    call.with_thread(|thread| thread.last_lane = lane);
    outcome
}

#[cold]
fn inspect_after(call: &Intercepted, thread: &mut Thread, lane: Option<&Lane>) {
    let (process, origin) = (thread.process, thread.call().origin);
    lane.inspect(|lane| _ = lane.context.launches.fetch_add(1, Ordering::Relaxed));
    call.decode(Phase::Succeeded, &mut thread.decoding, |op| match (op, lane) {
        (Op::Launch(launch), Some(lane)) => {
            copies::release_if_signalled(process, launch.arguments);
            live::after_launch(lane, launch, origin);
        }
        (Op::Launch(launch), None) => live::after_capture(launch),
        (Op::LaunchGraph { .. }, Some(lane)) => live::after_replay(lane, origin),
        _ => {}
    });
}
