//! Creating and destroying arrays.

use umtrace_engine::op::{Op, Shape};

use super::geometry::volume;
use super::{Row, alone, early, late};
use crate::abi::{Array2d, Array3d, ChannelBits};
use crate::call::Call;

/// Stands in where a format has no simple element size. No element is larger, so no good copy looks too large.
const LARGEST_ELEMENT: u64 = 16;

pub(super) const ROWS: &[Row] = &[
    late(&["cuArrayCreate"], create_2d).since_v2(),
    late(&["cuArray3DCreate"], |call| create(call, call.input(1)?)).since_v2(),
    late(&["cuMipmappedArrayGetLevel", "cuArrayGetPlane", "cuGraphicsSubResourceGetMappedArray"], part_of_another),
    early(&["cuArrayDestroy"], destroy),
    alone(&["cudaMallocArray"], |call| create_in_runtime(call, [call.argument(2), call.argument(3), 0])),
    alone(&["cudaMalloc3DArray", "cudaMallocMipmappedArray"], |call| create_in_runtime(call, call.by_value(2))),
    alone(&["cudaFreeArray"], destroy),
];

/// The element size of a copy between `arrays`: that of the first, or 1 if both sides are linear memory.
pub(super) fn element_bytes(call: &Call, arrays: [Option<u64>; 2]) -> Option<u64> {
    match arrays.into_iter().flatten().next() {
        Some(array) => call.driver()?.array_descriptor(array)?.element_bytes(),
        None => Some(1),
    }
}

fn shape([width, height, depth]: [u64; 3], element_bytes: u64) -> Shape {
    volume([width, height.max(1), depth.max(1)], element_bytes)
}

fn create(call: &mut Call, array: Array3d) -> Option<()> {
    let shape = shape([array.width, array.height, array.depth], array.element_bytes().unwrap_or(LARGEST_ELEMENT));
    call.emit(Op::CreateArray { handle: call.output(0)?, shape })
}

fn create_2d(call: &mut Call) -> Option<()> {
    let Array2d { width, height, format, channels } = call.input(1)?;
    create(call, Array3d { width, height, format, channels, ..Array3d::default() })
}

fn part_of_another(call: &mut Call) -> Option<()> {
    call.require_success()?;
    create(call, call.driver()?.array_descriptor(call.output(0)?)?)
}

fn create_in_runtime(call: &mut Call, extent: [u64; 3]) -> Option<()> {
    let ChannelBits { bits } = call.input(1)?;
    let element_bytes = bits.into_iter().map(u64::from).sum::<u64>() / 8;
    // A mipmapped array is no array: only its levels are.
    if call.succeeded() && call.function.name == "cudaMallocMipmappedArray" {
        return None;
    }
    call.emit(Op::CreateArray { handle: call.output(0)?, shape: shape(extent, element_bytes) })
}

fn destroy(call: &mut Call) -> Option<()> {
    call.emit(Op::DestroyArray { handle: Some(call.argument(0)).filter(|&handle| handle != 0)? })
}
