//! Kernel launches.

use umtrace_engine::op::{KernelLimits, Launch, MAX_ARGUMENT_WORDS, Op};

use super::stream::unseen_order;
use super::{Row, alone, early};
use crate::abi::{self, DeviceLaunch, LaunchAttribute, LaunchConfig, RuntimeLaunchConfig};
use crate::call::Call;
use crate::decoder::{Decoder, Phase};
use crate::driver::{Entry, Slot};
use crate::kernels::{self, Described};
use crate::memory::Reader;

/// Bounds the walk over a list whose length or end marker is garbage. CUDA defines far fewer kinds of entry.
const LONGEST_LIST: u64 = 256;

const KERNEL: Row = early(&["cuLaunchKernel"], with_extra);
const KERNEL_EX: Row = early(&["cuLaunchKernelEx"], configured);

/// Most recorded calls are one of these two launches, so a caller may have code compiled for each decoder.
pub const LAUNCH_KERNEL: Decoder = KERNEL.decoder;
pub const LAUNCH_KERNEL_EX: Decoder = KERNEL_EX.decoder;

pub(super) const ROWS: &[Row] = &[
    KERNEL,
    KERNEL_EX,
    early(&["cuLaunchCooperativeKernel"], |call| positional(call, 0)),
    // These two deprecated kinds do not say what runs where: one keeps its block and arguments in the function
    // handle, and the other launches outside the current context.
    early(&["cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync"], unseen_order),
    early(&["cuLaunchCooperativeKernelMultiDevice"], on_several_devices),
    alone(&["cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchCooperativeKernel"], runtime_positional),
    alone(&["cudaLaunchKernelExC"], runtime_configured),
];

/// Everything about a launch but its kernel and arguments.
#[derive(Default)]
struct Setup {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u64,
    stream: u64,
    attributes: u64,
    attribute_count: u32,
}

#[inline(always)]
fn with_extra(call: &mut Call) -> Option<()> {
    positional(call, call.word(10))
}

#[inline(always)]
fn positional(call: &mut Call, extra: u64) -> Option<()> {
    let stream = call.word(8);
    if call.phase == Phase::Before {
        return announce(call, call.word(0), stream);
    }
    let dimensions = |first: usize| [0, 1, 2].map(|axis| call.word(first + axis) as u32);
    let (grid, block, shared_bytes) = (dimensions(1), dimensions(4), u64::from(call.word(7) as u32));
    let setup = Setup { grid, block, shared_bytes, stream, ..Setup::default() };
    launch_in_driver(call, &setup, call.word(0), call.word(9), extra)
}

#[inline(always)]
fn configured(call: &mut Call) -> Option<()> {
    let LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count } =
        call.reader.read(call.word(0))?;
    if call.phase == Phase::Before {
        return announce(call, call.word(1), stream);
    }
    let shared_bytes = shared_bytes.into();
    let setup = Setup { grid, block, shared_bytes, stream, attributes, attribute_count };
    launch_in_driver(call, &setup, call.word(1), call.word(2), call.word(3))
}

/// The stream in the configuration of a `cuLaunchKernelEx`, and whether it lets the kernel overlap the one before it.
///
/// # Safety
/// The program is about to give `address` to the driver.
#[inline(always)]
pub unsafe fn launch_config(address: u64) -> Option<(u64, bool)> {
    // SAFETY: the caller's promise.
    let reader = unsafe { Reader::checked_once() };
    let config: LaunchConfig = reader.read(address)?;
    let may_overlap = attributes(reader, config.attributes, config.attribute_count)
        .any(|LaunchAttribute { id, value }| id == abi::LAUNCH_ALLOWS_OVERLAP && value[0] as u32 != 0);
    Some((config.stream, may_overlap))
}

#[inline(always)]
fn attributes(reader: Reader, list: u64, count: u32) -> impl Iterator<Item = LaunchAttribute> {
    (0..u64::from(count).min(LONGEST_LIST)).map_while(
        #[inline(always)]
        move |index| reader.element(list, index),
    )
}

#[inline(always)]
fn announce(call: &mut Call, handle: u64, stream: u64) -> Option<()> {
    call.thread.kernels.fetch_ahead(handle);
    call.emit(Op::UseStream(call.stream_of(stream)))
}

fn on_several_devices(call: &mut Call) -> Option<()> {
    let [list, count] = call.arguments();
    (0..count.min(LONGEST_LIST)).try_for_each(|index| {
        let DeviceLaunch { stream, .. } = Reader::CHECKED.element(list, index)?;
        call.emit(Op::UnseenOrder(call.stream_of(stream)))
    })
}

fn runtime_positional(call: &mut Call) -> Option<()> {
    let [grid, block] = [1, 2].map(|position| {
        let [x_and_y, z] = call.by_value(position);
        [x_and_y as u32, (x_and_y >> 32) as u32, z as u32]
    });
    let [function, _, _, _, shared_bytes, stream] = call.arguments();
    let setup = Setup { grid, block, shared_bytes, stream, ..Setup::default() };
    emit_launch(call, &setup, kernels::registered(function), &[], None)
}

fn runtime_configured(call: &mut Call) -> Option<()> {
    let RuntimeLaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count } = call.input(0)?;
    let setup = Setup { grid, block, shared_bytes, stream, attributes, attribute_count };
    emit_launch(call, &setup, kernels::registered(call.argument(1)), &[], None)
}

#[inline(always)]
fn launch_in_driver(call: &mut Call, setup: &Setup, handle: u64, pointers: u64, extra: u64) -> Option<()> {
    if !call.succeeded() {
        return refused(call, setup, handle, pointers, extra);
    }
    call.session.refresh(call.thread);
    let described = call.thread.kernels.launched(call.session, handle);
    let mut words = [0; MAX_ARGUMENT_WORDS];
    // SAFETY: the driver has just read the same arguments.
    let count = read_arguments(unsafe { Reader::direct() }, described, pointers, extra, &mut words);
    emit_launch(call, setup, described, &words[..count], None)
}

#[cold]
fn refused(call: &mut Call, setup: &Setup, handle: u64, pointers: u64, extra: u64) -> Option<()> {
    // The driver may have refused the launch without following the handle, and would follow it if asked.
    let driver = call.driver().filter(|_| Reader::CHECKED.read::<u64>(handle).is_some());
    let (described, limits) = (kernels::look_up(driver, handle), driver.and_then(|_| limits(call, handle)));
    let mut words = [0; MAX_ARGUMENT_WORDS];
    let count = read_arguments(Reader::CHECKED, described, pointers, extra, &mut words);
    emit_launch(call, setup, described, &words[..count], limits)
}

#[inline(always)]
fn read_arguments(reader: Reader, described: &Described, pointers: u64, extra: u64, words: &mut [u64]) -> usize {
    if pointers != 0 {
        return gather(
            reader,
            &described.slots,
            words,
            #[inline(always)]
            |index, _| reader.element(pointers, index),
        );
    }
    read_packed(reader, described, extra, words)
}

#[inline(never)]
fn read_packed(reader: Reader, described: &Described, extra: u64, words: &mut [u64]) -> usize {
    let (buffer, length) = packed_arguments(reader, extra).unwrap_or_default();
    gather(reader, &described.slots, words, |_, Slot { offset, bytes }| {
        (u64::from(offset) + u64::from(bytes) <= length).then(|| buffer.wrapping_add(offset.into()))
    })
}

#[cold]
fn limits(call: &mut Call, handle: u64) -> Option<KernelLimits> {
    let (driver, device) = (call.driver()?, call.session.context(call.thread)?.device);
    Entry::candidates(handle).find_map(|entry| driver.entry_limits(entry, device))
}

/// Copies arguments until one cannot be read or `words` is full, and returns how many words that took.
#[inline(always)]
fn gather(reader: Reader, slots: &[Slot], words: &mut [u64], locate: impl Fn(u64, Slot) -> Option<u64>) -> usize {
    let (room, mut rest) = (words.len(), words);
    for (index, &slot) in (0..).zip(slots) {
        let filled = room - rest.len();
        match locate(index, slot).and_then(
            #[inline(always)]
            |address| reader.read_words(address, slot.bytes as usize, rest),
        ) {
            Some(left) => rest = left,
            None => return filled,
        }
    }
    room - rest.len()
}

/// The address and length of the argument buffer that an `extra` list names.
fn packed_arguments(reader: Reader, extra: u64) -> Option<(u64, u64)> {
    let (mut buffer, mut length) = (None, None);
    for index in (0..LONGEST_LIST).step_by(2) {
        match reader.element(extra, index)? {
            abi::EXTRA_END => break,
            abi::EXTRA_BUFFER => buffer = reader.element(extra, index + 1).filter(|&buffer| buffer != 0),
            abi::EXTRA_BUFFER_SIZE => length = reader.read(reader.element(extra, index + 1)?),
            _ => {}
        }
    }
    buffer.zip(length)
}

#[inline(always)]
fn emit_launch(
    call: &mut Call,
    setup: &Setup,
    described: &'static Described,
    arguments: &[u64],
    limits: Option<KernelLimits>,
) -> Option<()> {
    let &Setup { grid, block, shared_bytes, .. } = setup;
    let (reader, stream) = (call.reader, call.stream_of(setup.stream));
    let mut cluster = None;
    for LaunchAttribute { id, value } in attributes(reader, setup.attributes, setup.attribute_count) {
        if id == abi::LAUNCH_CLUSTER {
            cluster = Some([value[0] as u32, (value[0] >> 32) as u32, value[1] as u32]);
        }
    }
    // A cluster of all zeros asks for none.
    let cluster = cluster.filter(|cluster| *cluster != [0; 3]);
    let kernel = &described.kernel;
    call.emit(Op::Launch(Launch { kernel, grid, block, shared_bytes, cluster, stream, arguments, limits }));
    call.require_success()?;
    // These events fire before the kernel ends. Recording them after it can hide a race, but not invent one.
    for LaunchAttribute { id, value: [event, ..] } in attributes(reader, setup.attributes, setup.attribute_count) {
        if matches!(id, abi::LAUNCH_PROGRAMMATIC_EVENT | abi::LAUNCH_COMPLETION_EVENT) {
            std::hint::cold_path();
            call.emit(Op::RecordEvent { event, stream });
        }
    }
    Some(())
}
