//! What comes before and after a kernel or a graph in its stream.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use umtrace_decode::Phase;
use umtrace_engine::op::Op;

use super::allocator::live;
use super::detour::Intercepted;
use super::driver::Outcome;
use super::lanes::{self, Key, Lane, Turn};
use super::{copies, guard};
use crate::thread::Thread;

pub struct Setup {
    stream: u64,
    /// It is a programmatic dependent launch.
    may_overlap: bool,
}

/// A launch that is on its way to the driver.
pub struct Begun {
    /// `None` during a capture.
    turn: Outcome<Option<Turn<'static>>>,
}

#[inline(always)]
pub fn positional(call: &Intercepted) -> Option<Setup> {
    Some(Setup { stream: call.explicit(call.word(8)), may_overlap: false })
}

#[inline(always)]
pub fn configured(call: &Intercepted) -> Option<Setup> {
    // SAFETY: the call has not reached the driver yet.
    let (stream, may_overlap) = unsafe { umtrace_decode::launch_config(call.word(0)) }?;
    Some(Setup { stream: call.explicit(stream), may_overlap })
}

pub fn replay(call: &Intercepted) -> Option<Setup> {
    Some(Setup { stream: call.stream(), may_overlap: false })
}

impl Begun {
    /// # Safety
    /// It is finished or dropped before the thread's call returns.
    #[inline(always)]
    pub unsafe fn new(thread: &mut Thread, Setup { stream, may_overlap }: Setup) -> Self {
        let (key, call) = (Key::during(&thread.call(), stream), thread.call().origin.call);
        let turn = Lane::of(key, &mut thread.last_lane).and_then(
            #[inline(always)]
            |lane| match lane {
                // SAFETY: the thread keeps the lane until its next launch, and the caller's promise.
                Some(lane) => unsafe { &*Arc::as_ptr(lane) }.take_turn(call, may_overlap).map(Some),
                None => Ok(None),
            },
        );
        Self { turn }
    }

    #[inline(always)]
    pub fn finish(self, thread: &mut Thread, was_accepted: bool) {
        match self.turn {
            Ok(Some(turn)) => thread.set_turn(turn.finish(was_accepted)),
            Err(status) if was_accepted => lanes::give_up(status),
            _ => {}
        }
    }
}

/// Any launch, with or without the guard.
pub fn treat(call: &Intercepted, setup: Option<Setup>) -> Outcome {
    let Some(mut setup) = setup else { return call.real() };
    let guards = guard().is_some();
    // The guard's kernel comes between two launches, so they cannot overlap.
    setup.may_overlap &= !guards;
    let begun = call.with_thread(|thread| {
        // A graph may hold a host callback.
        if guards && call.function().name == "cuGraphLaunch" {
            copies::release_all();
        }
        // SAFETY: it ends below.
        unsafe { Begun::new(thread, setup) }
    });
    let outcome = call.real();
    call.with_thread(|thread| {
        let Some(begun) = begun else { return };
        if guards && outcome.is_ok() {
            inspect_after(call, thread, begun.turn.iter().flatten().next().map(|turn| turn.lane));
        }
        begun.finish(thread, outcome.is_ok());
    });
    outcome
}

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
