//! What comes before and after a kernel or a graph in its stream.

use std::sync::atomic::Ordering;

use umtrace_engine::op::Op;
use umtrace_engine::watch::Running;

use super::allocator::live;
use super::detour::{Intercepted, quietly};
use super::driver::Outcome;
use super::lanes::{self, Lane};
use super::{copies, guard};

pub struct Setup {
    stream: u64,
    shape: Option<[[u32; 3]; 2]>,
    /// It is a programmatic dependent launch.
    may_overlap: bool,
}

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

pub fn launch(call: &Intercepted, setup: Option<Setup>) -> Outcome {
    let Some(((process, outermost), setup)) = call.outermost().zip(setup) else { return call.real() };
    let (origin, is_graph, guards) = (outermost.origin, setup.shape.is_none(), guard().is_some());
    let lane = quietly(|| {
        // A graph may hold a host callback.
        if is_graph && guards {
            copies::release_all();
        }
        Lane::of(setup.stream, outermost.context.map(|context| context.handle))
    });
    let (lane, obstacle) = lane.unwrap_or(Ok(None)).map_or_else(|status| (None, Some(status)), |lane| (lane, None));
    // The guard's kernel comes between two launches, so they cannot overlap.
    let turn = quietly(|| lane.as_ref()?.take_turn(setup.may_overlap && !guards)).flatten();
    let outcome = call.real();
    quietly(|| {
        obstacle.iter().filter(|_| outcome.is_ok()).for_each(lanes::give_up);
        if guards && outcome.is_ok() {
            lane.iter().for_each(|lane| _ = lane.context.launches.fetch_add(1, Ordering::Relaxed));
            call.decode_launch(|op| match (op, &lane) {
                (Op::Launch(launch), Some(lane)) => {
                    copies::release_if_signalled(process, launch.arguments);
                    live::after_launch(lane, launch, origin);
                }
                (Op::Launch(launch), None) => live::after_capture(launch),
                (Op::LaunchGraph { .. }, Some(lane)) => live::after_replay(lane, origin),
                _ => {}
            });
        }
        let running = Running { call: origin.call, shape: setup.shape };
        turn.into_iter().for_each(|turn| turn.finish(outcome.ok().map(|()| running)));
    });
    lane.into_iter().for_each(Lane::put_down);
    outcome
}
