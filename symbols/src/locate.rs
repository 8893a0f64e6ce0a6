//! Picks the user's own line out of a stack.

use std::path::Path;

use crate::module::Module;
use crate::names::identifier;
use crate::ownership::{is_cuda_wrapper, is_system_module, is_toolchain_file, kernel_of_stub};
use crate::tail_calls::{self, Target};
use crate::{Frame, Located, ModuleRef};

const MAX_CALLERS: usize = 4;

/// `modules` holds the opened module of each frame of `stack`.
pub(crate) fn locate(stack: &[(&ModuleRef, u64)], modules: &[&Module], api: &str) -> Located {
    // Libraries without source are passed over first, so that their symbol tables are not even loaded.
    let with_source = user_frames(stack, modules, api, Module::has_source).filter(|place| has_line(&place.frame));
    first_with_callers(with_source)
        .or_else(|| first_with_callers(user_frames(stack, modules, api, |_| true)))
        .or_else(|| {
            let &(_, offset) = stack.first()?;
            Some(Located { frame: modules[0].frames(offset).pop()?, offset, ..Located::default() })
        })
        .unwrap_or_default()
}

fn has_line(frame: &Frame) -> bool {
    frame.file.is_some() && frame.line.is_some()
}

fn first_with_callers(mut places: impl Iterator<Item = Located>) -> Option<Located> {
    let first = places.next()?;
    let callers = places.take(MAX_CALLERS).map(|place| place.frame);
    // A frame with neither a line nor a name tells a reader nothing, and `_start` is not the user's.
    let callers =
        callers.filter(|frame| has_line(frame) || frame.function.as_ref().is_some_and(|name| name != "_start"));
    Some(Located { callers: callers.collect(), ..first })
}

/// The frames that are not the toolchain's or the system's, innermost first, inlined and recovered ones included.
fn user_frames<'a>(
    stack: &'a [(&ModuleRef, u64)],
    modules: &'a [&Module],
    api: &'a str,
    is_wanted: fn(&Module) -> bool,
) -> impl Iterator<Item = Located> + 'a {
    let mut is_users = user_filter(api);
    (0..stack.len())
        .filter(move |&index| !is_system_module(&stack[index].0.path) && is_wanted(modules[index]))
        .flat_map(move |index| {
            lost_frames(stack, modules, index, api).into_iter().rev().chain([(index, stack[index].1)])
        })
        .flat_map(|(index, offset)| {
            let frames = modules[index].frames(offset);
            frames.into_iter().map(move |frame| Located { frame, index, offset, callers: Vec::new() })
        })
        .filter(move |place| is_users(&place.frame))
}

/// As `locate`, among frames that were resolved earlier, each with its module: the index of the one to show.
pub fn users_frame(frames: &[(&Path, Frame)], api: &str) -> usize {
    let mut is_users = user_filter(api);
    let own = frames.iter().enumerate().filter(|(_, (module, frame))| !is_system_module(module) && is_users(frame));
    own.min_by_key(|(_, (_, frame))| !has_line(frame)).map_or(0, |(index, _)| index)
}

/// Takes the frames of one stack in turn, innermost first.
fn user_filter(api: &str) -> impl FnMut(&Frame) -> bool {
    let mut launched_kernel: Option<String> = None;
    move |frame| {
        let function = frame.function.as_deref().unwrap_or_default();
        // The stub's caller is a host function named like the kernel, at the `__global__` line.
        let kernel = std::mem::replace(&mut launched_kernel, kernel_of_stub(function));
        let is_launch_code = launched_kernel.is_some() || kernel.as_deref() == Some(identifier(function));
        !is_launch_code && !frame.file.as_deref().map_or_else(|| is_cuda_wrapper(function, api), is_toolchain_file)
    }
}

/// The tail calls between frame `index` and what it called, outermost first.
fn lost_frames(stack: &[(&ModuleRef, u64)], modules: &[&Module], index: usize, api: &str) -> Vec<(usize, u64)> {
    if !modules[index].has_source() {
        return Vec::new();
    }
    let target = match index.checked_sub(1) {
        None => Some(Target::Api(api)),
        Some(inner) => {
            let symbol = modules[inner].symbols().covering(stack[inner].1.saturating_sub(1));
            symbol.map(|symbol| Target::Symbol(symbol.name()))
        }
    };
    target.map(|target| tail_calls::recover(modules, index, stack[index].1, target)).unwrap_or_default()
}
