//! A kernel faulted, and a later, innocent call returned its error.
//!
//! Launches return before the kernel runs, so the error surfaces elsewhere. From then on the context
//! is dead: nearly every call fails, and what it should have returned means nothing. The finding is
//! placed at the likeliest of the launches that were not known to be complete, and lists the others.
//! A launch is likelier if it has a bad pointer, then if its kernel has never run to the end, then
//! if it was queued earlier. With `--pinpoint` the device records its progress, so the finding names
//! the launch that was running on each stream, with its arguments.
//!
//! ## Wrong
//! ```cuda
//! __global__ void scale(float *d, int n) { d[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
//! ```
//!
//! ## Right
//! ```cuda
//! __global__ void scale(float *d, int n) {
//!   int i = blockIdx.x * blockDim.x + threadIdx.x;
//!   if (i < n) d[i] *= 2;
//! }
//! ```

mod launch_text;

use std::cmp::Reverse;

use super::kernel_overflow;
use crate::check::Check;
use crate::model::launches::{Launched, Work};
use crate::model::memory::Allocation;
use crate::op::Kernel;
use crate::uses::Pointers;
use crate::{Call, Finding, Place, Rule, Severity, status};

/// Launches from this many places are examined, and this many are listed.
const EXAMINED: usize = 256;
const LISTED: usize = 5;
const MAX_RELATED: usize = 12;

fn name(launched: &Launched) -> String {
    match &launched.work {
        Work::Kernel(kernel, _) => format!("`{}`", kernel.name),
        Work::Graph(Some(graph)) if !graph.kernels.is_empty() => {
            let names: Vec<_> = graph.kernels.iter().take(LISTED).map(|kernel| format!("`{}`", kernel.name)).collect();
            format!("a graph of {}{}", names.join(", "), if graph.kernels.len() > LISTED { " and more" } else { "" })
        }
        Work::Graph(_) => "a graph".into(),
    }
}

/// What is wrong with the launch's arguments, now that a kernel has faulted.
fn evidence(check: &mut Check, launched: &Launched) -> Vec<Finding> {
    let Work::Kernel(kernel, _) = launched.work else { return Vec::new() };
    let (model, device) = (check.model, launched.call.device());
    let mut past = Check { faulted: true, now: check.now, ..Check::new(model, &launched.call, None) };
    let (arguments, mut pointers) = (model.launches.arguments(launched), Pointers::new());
    kernel.pointers(arguments, &model.memory, &mut pointers);
    pointers.iter().for_each(|pointer| super::argument(&mut past, kernel, pointer, device));
    if past.findings.is_empty() && !past.in_library() {
        kernel
            .loose_words(arguments, &model.memory)
            .iter()
            .for_each(|word| super::argument(&mut past, kernel, word, device));
    }
    check.questions.append(&mut past.questions);
    past.findings
}

/// The fault comes first among the findings, then what its launch was given.
pub fn check(check: &mut Check) {
    let Some((failure, deed)) = check.failure.and_then(|failure| Some((failure, status::fault(failure.code)?))) else {
        return;
    };
    let model = check.model;
    let pending = || model.launches.pending(&model.order);
    // The failing call may have been made on another device's behalf.
    let here = |launched: &&Launched| launched.call.device() == check.call.device();
    let mut launches: Vec<_> =
        if pending().any(|launched| here(&launched)) { pending().filter(here).collect() } else { pending().collect() };
    let at_fault = model.outside.at_fault.as_ref();
    let ran = |launched: &&Launched| at_fault.is_some_and(|at_fault| at_fault.running.contains(&launched.call.turn));
    let none_ran = at_fault.is_some_and(|at_fault| at_fault.is_exhaustive && at_fault.running.is_empty());
    let pinpointed = none_ran || launches.iter().any(ran);
    launches.retain(|launched| !pinpointed || ran(launched));
    let fenced = at_fault.and_then(|at_fault| at_fault.fenced.as_deref());
    let help = match (at_fault, fenced) {
        (None, _) => {
            "check the kernel's indices against its buffers; rerun with --pinpoint to name the exact launch, or with --guard to catch the overrun"
        }
        (_, None) => "check the kernel's indices against its buffers; rerun with --guard to catch the first overrun",
        _ => "check the kernel's indices against its buffers; compute-sanitizer can name the line inside the kernel",
    };

    let mut suspects = Vec::new();
    for launched in launches.iter().take(EXAMINED) {
        let evidence = if failure.code == status::ILLEGAL_ADDRESS { evidence(check, launched) } else { Vec::new() };
        let untried = matches!(launched.work, Work::Kernel(kernel, _) if !model.launches.has_ever_completed(kernel, &model.order));
        suspects.push((Reverse((evidence.iter().map(|finding| finding.severity).max(), untried)), *launched, evidence));
    }
    suspects.sort_by_key(|(rank, ..)| *rank);
    let mut listed: Vec<(String, &Launched)> = Vec::new();
    for (_, launched, _) in &suspects {
        let (name, stack) = (name(launched), launched.call.origin.stack);
        if listed.len() <= LISTED
            && (pinpointed || !listed.iter().any(|(known, other)| *known == name && other.call.origin.stack == stack))
        {
            listed.push((name, launched));
        }
    }

    let noticed = innocent(check.call);
    let Some(((guilty, launched), others)) = listed.split_first() else {
        let state = if none_ran { "running" } else { "pending" };
        let message =
            format!("the device {deed} with no launch {state}, so a copy or memset, or a launch out of sight, did it");
        check.report(Rule::KernelFault, Severity::Error, message).label(noticed.label).help(help);
        return;
    };
    let (state, others_state) =
        if pinpointed { ("running", "was running too") } else { ("unfinished", "had not finished either") };
    let (is_certain, count) = (others.is_empty(), launches.len());
    let message = if is_certain {
        format!("{guilty} {deed}; {} only reported it", check.api())
    } else {
        format!("one of {count} {state} launches {deed}, most likely {guilty}; {} only reported it", check.api())
    };
    let with_arguments = |text: String, launched: &Launched| match launched.work {
        Work::Kernel(kernel, shape) if pinpointed => {
            format!("{text}: {}", launch_text::spell(kernel, shape, model.launches.arguments(launched), &model.memory))
        }
        _ => text,
    };
    let others = others
        .iter()
        .map(|(name, other)| other.call.origin.place(with_arguments(format!("{name} {others_state}"), other)));
    let finding = check.report(Rule::KernelFault, Severity::Error, message).help(help);
    finding.place = launched.call.origin.place(with_arguments("launched here".into(), launched));
    finding.see(others).see([noticed]);
    let Work::Kernel(kernel, _) = launched.work else { return };
    finding.about(kernel);
    let mut evidence = suspects.swap_remove(0).2;
    if let Some(fenced) =
        fenced.filter(|_| evidence.is_empty() && pinpointed && is_certain && failure.code == status::ILLEGAL_ADDRESS)
    {
        let candidates = fenced_arguments(check, kernel, launched, fenced);
        evidence.extend(kernel_overflow::faulted(kernel, launched.call.origin.place("launched here"), &candidates));
    }
    check.findings.append(&mut evidence);
}

/// The allocations with unmapped pages after them that the launch was given, each with its first argument's position.
fn fenced_arguments<'a>(
    check: &Check<'a>,
    kernel: &Kernel,
    launched: &Launched,
    fenced: &[u64],
) -> Vec<(u16, &'a Allocation)> {
    let mut found: Vec<(u16, &Allocation)> = Vec::new();
    for (position, _, words) in kernel.bind(check.model.launches.arguments(launched)) {
        for allocation in words.iter().filter_map(|&word| check.model.memory.holding(word)) {
            if fenced.binary_search(&allocation.base).is_ok()
                && found.iter().all(|(_, known)| known.base != allocation.base)
            {
                found.push((position, allocation));
            }
        }
    }
    found
}

fn innocent(call: &Call) -> Place {
    let api = call.origin.api.name;
    call.origin.place(if api.ends_with("MemGetInfo") {
        format!("{api} returned the kernel's error: its zeros do not mean that memory is full")
    } else {
        format!("{api} returned the kernel's error, and did nothing else")
    })
}

/// Lists one more call that the dead context refused.
pub fn add_innocent(finding: &mut Finding, call: &Call) {
    let place = innocent(call);
    if finding.related.len() < MAX_RELATED && !finding.related.iter().any(|known| known.label == place.label) {
        finding.related.push(place);
    }
}
