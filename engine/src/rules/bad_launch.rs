//! CUDA refused a launch, so the kernel never ran.
//!
//! A refused launch only sets the last error: the next `cudaDeviceSynchronize` succeeds. The finding
//! names the limit that was broken: grid, block, shared memory, registers, launch bounds, cluster,
//! or no code for this architecture. It is a warning while the program may still read the status,
//! and an error once it has not. A launch that a library without source tries and checks, as an
//! autotuner does, is a note.
//!
//! ## Wrong
//! ```cuda
//! scale<<<n / 256, 256>>>(d, n);  // no blocks when n < 256
//! ```
//!
//! ## Right
//! ```cuda
//! if (n > 0) scale<<<(n + 255) / 256, 256>>>(d, n);
//! ```

use crate::check::Check;
use crate::op::{DeviceFacts, Launch};
use crate::text::{Bytes, Count};
use crate::{Failure, Rule, status};

/// What is wrong, and the fix.
type Cause = (String, String);

pub fn check(check: &mut Check, launch: &Launch) {
    let Some(failure) = check.failure else { return };
    let facts = check.model.devices.get(check.call.device().or(Some(0)));
    let (cause, help) = facts
        .and_then(|facts| {
            image(failure, facts).or_else(|| dimensions(launch, facts)).or_else(|| resources(launch, facts))
        })
        .unwrap_or_else(|| other(launch, failure));
    let severity = check.warning_unless_in_library();
    let triple = |[x, y, z]: [u32; 3]| format!("({x}, {y}, {z})");
    check
        .report(Rule::BadLaunch, severity, format!("`{}` did not run: {cause}", launch.kernel.name))
        .label(format!("grid {}, block {}", triple(launch.grid), triple(launch.block)))
        .help(help)
        .about(launch.kernel);
}

fn threads(launch: &Launch) -> u128 {
    launch.block.iter().map(|&size| u128::from(size)).product()
}

fn image(failure: &Failure, facts: &DeviceFacts) -> Option<Cause> {
    let (major, minor) = facts.compute_capability;
    let meaning = status::meaning(failure.code).filter(|_| status::lacks_image(failure.code))?;
    Some((format!("{meaning} (sm_{major}{minor})"), format!("build with -arch=sm_{major}{minor} or -arch=native")))
}

fn dimensions(launch: &Launch, facts: &DeviceFacts) -> Option<Cause> {
    for (name, sizes, limits) in [("grid", launch.grid, facts.max_grid), ("block", launch.block, facts.max_block)] {
        for ((axis, size), limit) in ["x", "y", "z"].into_iter().zip(sizes).zip(limits) {
            let help = match (name, size) {
                ("grid", 0) => {
                    "round the block count up, as in (n + block - 1) / block, and skip the launch when n is 0"
                }
                (_, 0) => "every dimension of a block is at least 1",
                _ if size <= limit => continue,
                _ if size > i32::MAX as u32 => "as an int this is negative; compute it in size_t",
                ("grid", _) => "put the long dimension in x, or let each block loop over several",
                _ => "use smaller blocks and more of them; the grid comes first in <<<grid, block>>>",
            };
            return Some((
                format!("its {name} is {} in {axis}, and must be from 1 to {}", Count(size), Count(limit)),
                help.into(),
            ));
        }
    }
    (threads(launch) > facts.max_threads.into()).then(|| {
        let cause =
            format!("a block has {} threads, and the limit is {}", Count(threads(launch)), Count(facts.max_threads));
        (cause, "the limit is on x * y * z; use smaller blocks and more of them".into())
    })
}

fn resources(launch: &Launch, facts: &DeviceFacts) -> Option<Cause> {
    let static_shared = launch.limits.map_or(0, |limits| limits.static_shared);
    let allowed = launch.limits.map_or(facts.shared_default, |limits| limits.max_dynamic_shared);
    if launch.shared_bytes > allowed {
        let most = facts.shared_opt_in.saturating_sub(static_shared);
        let help = if launch.shared_bytes <= most {
            format!(
                "opt in first with cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {})",
                launch.shared_bytes
            )
        } else {
            format!(
                "even with cudaFuncSetAttribute this device gives the kernel at most {}; use smaller tiles",
                Bytes(most)
            )
        };
        let beside =
            if static_shared > 0 { format!(" beside its static {}", Bytes(static_shared)) } else { String::new() };
        return Some((
            format!(
                "it asks for {} of dynamic shared memory, and may have {}{beside}",
                Bytes(launch.shared_bytes),
                Bytes(allowed)
            ),
            help,
        ));
    }
    let limits =
        launch.limits.filter(|limits| limits.max_threads > 0 && threads(launch) > limits.max_threads.into())?;
    let (threads, most) = (threads(launch), Count(limits.max_threads));
    // Registers are handed out in eights per thread, to groups of four warps.
    let registers = threads.next_multiple_of(128) * u128::from(limits.registers.next_multiple_of(8));
    Some(if registers > facts.max_registers.into() {
        (
            format!(
                "{} threads with {} registers each exceed a block's {} registers",
                Count(threads),
                limits.registers,
                Count(facts.max_registers)
            ),
            format!(
                "launch at most {most} threads a block, or cap the registers with __launch_bounds__ or -maxrregcount"
            ),
        )
    } else {
        (
            format!("a block has {} threads, and the kernel's launch bounds allow {most}", Count(threads)),
            "use smaller blocks, or raise its __launch_bounds__".into(),
        )
    })
}

fn other(launch: &Launch, failure: &Failure) -> Cause {
    if let Some(cluster) = launch.cluster
        && launch.grid.iter().zip(cluster).any(|(size, part)| !size.is_multiple_of(part))
    {
        return (
            format!("its grid is not a multiple of its cluster, {cluster:?}"),
            "round the grid up in each dimension".into(),
        );
    }
    let help = match failure.code {
        status::COOPERATIVE_TOO_LARGE => "size the grid with cudaOccupancyMaxActiveBlocksPerMultiprocessor",
        _ => "check the kernel, its stream and its launch attributes",
    };
    (failure.log.as_deref().or(status::meaning(failure.code)).unwrap_or(&failure.name).into(), help.into())
}
