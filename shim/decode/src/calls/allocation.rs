//! Linear memory: allocating, importing and freeing it.

use umtrace_engine::op::{Allocator, Op, Releaser};

use super::{Row, alone, early, late};
use crate::abi::PitchedPointer;
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    late(&["cuMemAlloc"], plain).since_v2(),
    late(&["cuMemAllocPitch"], pitched).since_v2(),
    late(&["cuMemAllocManaged"], managed),
    late(&["cuMemAllocHost"], pinned).since_v2(),
    late(&["cuMemHostAlloc"], pinned),
    late(&["cuMemHostRegister"], registered),
    late(&["cuMemAllocAsync"], from_current_pool),
    late(&["cuMemAllocFromPoolAsync"], from_pool),
    late(&["cuMemMap"], mapped),
    late(&["cuIpcOpenMemHandle", "cuExternalMemoryGetMappedBuffer", "cuMemPoolImportPointer"], imported),
    late(&["cuGraphicsResourceGetMappedPointer"], imported).since_v2(),
    early(&["cuMemFree"], free).since_v2(),
    early(&["cuMemFreeAsync"], free_async),
    early(&["cuMemFreeHost"], free_host),
    early(&["cuMemHostUnregister"], unregister),
    early(&["cuMemUnmap"], |call| release(call, Releaser::Unmap { bytes: call.argument(1) })),
    late(&["cuIpcCloseMemHandle"], close_import),
    alone(&["cudaMalloc"], plain),
    alone(&["cudaMallocPitch"], pitched),
    alone(&["cudaMalloc3D"], pitched_3d),
    alone(&["cudaMallocManaged"], managed),
    alone(&["cudaMallocHost", "cudaHostAlloc"], pinned),
    alone(&["cudaHostRegister"], registered),
    alone(&["cudaMallocAsync"], from_current_pool),
    alone(&["cudaMallocFromPoolAsync"], from_pool),
    alone(&["cudaFree"], free),
    alone(&["cudaFreeAsync"], free_async),
    alone(&["cudaFreeHost"], free_host),
    alone(&["cudaHostUnregister"], unregister),
    alone(&["cudaIpcCloseMemHandle"], close_import),
];

/// For the functions that start `(void** address, size_t bytes`.
fn allocate(call: &mut Call, allocator: Allocator) -> Option<()> {
    call.emit(Op::Allocate { address: call.output(0)?, bytes: call.argument(1), allocator })
}

fn plain(call: &mut Call) -> Option<()> {
    allocate(call, Allocator::Plain)
}

fn managed(call: &mut Call) -> Option<()> {
    allocate(call, Allocator::Managed { variable: false })
}

fn from_current_pool(call: &mut Call) -> Option<()> {
    allocate(call, Allocator::Pool { pool: None, stream: call.stream() })
}

fn from_pool(call: &mut Call) -> Option<()> {
    allocate(call, Allocator::Pool { pool: Some(call.argument(2)), stream: call.stream() })
}

fn pitched(call: &mut Call) -> Option<()> {
    let [_, _, width, height] = call.arguments();
    allocate_rows(call, call.output(0)?, call.output(1)?, width, height)
}

fn pitched_3d(call: &mut Call) -> Option<()> {
    let [width, height, depth] = call.by_value(1);
    let result = if call.succeeded() { call.input(0)? } else { PitchedPointer::default() };
    allocate_rows(call, result.address, result.pitch, width, height.saturating_mul(depth))
}

fn allocate_rows(call: &mut Call, address: u64, pitch: u64, width: u64, rows: u64) -> Option<()> {
    // A failed call has no pitch, and asked for at least the width.
    let bytes = pitch.max(width).saturating_mul(rows);
    call.emit(Op::Allocate { address, bytes, allocator: Allocator::Pitched { pitch, width } })
}

fn pinned(call: &mut Call) -> Option<()> {
    lock_pages(call, call.output(0)?, Allocator::Pinned)
}

fn registered(call: &mut Call) -> Option<()> {
    lock_pages(call, call.argument(0), Allocator::Registered)
}

/// Where devices see the memory at another address, that is a second allocation.
fn lock_pages(call: &mut Call, address: u64, allocator: Allocator) -> Option<()> {
    let bytes = call.argument(1);
    call.emit(Op::Allocate { address, bytes, allocator });
    call.require_success()?;
    call.emit(Op::Allocate { address: call.driver()?.device_alias(address)?, bytes, allocator })
}

fn mapped(call: &mut Call) -> Option<()> {
    let [address, bytes, _, handle] = call.arguments();
    call.emit(Op::Allocate { address, bytes, allocator: Allocator::Mapped { handle } })
}

fn imported(call: &mut Call) -> Option<()> {
    call.require_success()?;
    let address = call.output(0)?;
    call.emit(Op::Allocate { address, bytes: call.driver()?.bytes_from(address)?, allocator: Allocator::Imported })
}

/// Freeing null does nothing; programs do it to start the runtime.
fn release(call: &mut Call, releaser: Releaser) -> Option<()> {
    let address = Some(call.argument(0)).filter(|&address| address != 0)?;
    call.emit(Op::Release { address, releaser })
}

fn free(call: &mut Call) -> Option<()> {
    release(call, Releaser::Free)
}

fn free_async(call: &mut Call) -> Option<()> {
    release(call, Releaser::FreeAsync(call.stream()))
}

fn free_host(call: &mut Call) -> Option<()> {
    unlock_pages(call, Releaser::FreeHost)
}

fn unregister(call: &mut Call) -> Option<()> {
    unlock_pages(call, Releaser::Unregister)
}

fn unlock_pages(call: &mut Call, releaser: Releaser) -> Option<()> {
    let host = call.argument(0);
    let alias = call.learn_before(|driver| driver.device_alias(host));
    release(call, releaser)?;
    call.emit(Op::Release { address: alias?, releaser })
}

/// The driver counts opens, and only afterwards can it tell whether this close was the last.
fn close_import(call: &mut Call) -> Option<()> {
    if call.succeeded() && call.driver()?.bytes_from(call.argument(0)).is_some() {
        return None;
    }
    release(call, Releaser::CloseImport)
}
