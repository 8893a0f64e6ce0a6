//! The runtime's copies, for when they never reach the driver.

use umtrace_engine::op::Claim::{self, Any, Device, Host, OnDevice};
use umtrace_engine::op::{Shape, Side};

use super::array::element_bytes;
use super::geometry::{array, flat_array, pitched, rectangle, volume, within};
use super::{Row, alone, copy};
use crate::abi::{self, RuntimeCopy3d, RuntimePeerCopy3d, RuntimeSide3d};
use crate::call::Call;
use crate::registry;

pub(super) const ROWS: &[Row] = &[
    alone(&["cudaMemcpy", "cudaMemcpyAsync"], linear),
    alone(&["cudaMemcpyPeer", "cudaMemcpyPeerAsync"], peer),
    alone(&["cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync"], to_symbol),
    alone(&["cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync"], from_symbol),
    alone(&["cudaMemcpyToArray", "cudaMemcpyToArrayAsync"], to_array),
    alone(&["cudaMemcpyFromArray", "cudaMemcpyFromArrayAsync"], from_array),
    alone(&["cudaMemcpyArrayToArray"], between_arrays),
    alone(&["cudaMemcpy2D", "cudaMemcpy2DAsync"], copy_2d),
    alone(&["cudaMemcpy2DToArray", "cudaMemcpy2DToArrayAsync"], to_array_2d),
    alone(&["cudaMemcpy2DFromArray", "cudaMemcpy2DFromArrayAsync"], from_array_2d),
    alone(&["cudaMemcpy2DArrayToArray"], between_arrays_2d),
    alone(&["cudaMemcpy3D", "cudaMemcpy3DAsync"], copy_3d),
    alone(&["cudaMemcpy3DPeer", "cudaMemcpy3DPeerAsync"], peer_3d),
];

/// What a `cudaMemcpyKind` says about each side.
struct Claims {
    target: Claim,
    source: Claim,
}

fn claims(kind: u64) -> Claims {
    let (source, target) = match kind as u32 {
        abi::HOST_TO_HOST => (Host, Host),
        abi::HOST_TO_DEVICE => (Host, Device),
        abi::DEVICE_TO_HOST => (Device, Host),
        abi::DEVICE_TO_DEVICE => (Device, Device),
        _ => (Any, Any),
    };
    Claims { target, source }
}

fn linear(call: &mut Call) -> Option<()> {
    let Claims { target, source } = claims(call.argument(3));
    copy::linear(call, target, source)
}

fn peer(call: &mut Call) -> Option<()> {
    let [target, target_device, source, source_device, bytes] = call.arguments();
    let side = |address, device| Side::at(address, OnDevice(device as u32));
    call.copy(side(target, target_device), side(source, source_device), Shape::linear(bytes))
}

fn to_symbol(call: &mut Call) -> Option<()> {
    let [symbol, source, bytes, offset, kind] = call.arguments();
    let (name, size) = registry::variable(symbol)?;
    call.copy(Side::Symbol { name: &name, size, offset }, Side::at(source, claims(kind).source), Shape::linear(bytes))
}

fn from_symbol(call: &mut Call) -> Option<()> {
    let [target, symbol, bytes, offset, kind] = call.arguments();
    let (name, size) = registry::variable(symbol)?;
    call.copy(Side::at(target, claims(kind).target), Side::Symbol { name: &name, size, offset }, Shape::linear(bytes))
}

fn to_array(call: &mut Call) -> Option<()> {
    let [target, x, y, source, bytes, kind] = call.arguments();
    call.copy(flat_array(target, x, y), Side::at(source, claims(kind).source), Shape::linear(bytes))
}

fn from_array(call: &mut Call) -> Option<()> {
    let [target, source, x, y, bytes, kind] = call.arguments();
    call.copy(Side::at(target, claims(kind).target), flat_array(source, x, y), Shape::linear(bytes))
}

fn between_arrays(call: &mut Call) -> Option<()> {
    let [target, target_x, target_y, source, source_x, source_y, bytes] = call.arguments();
    call.copy(flat_array(target, target_x, target_y), flat_array(source, source_x, source_y), Shape::linear(bytes))
}

fn copy_2d(call: &mut Call) -> Option<()> {
    let [target, target_pitch, source, source_pitch, width, height, kind] = call.arguments();
    let target = pitched(target, target_pitch, claims(kind).target);
    call.copy(target, pitched(source, source_pitch, claims(kind).source), rectangle(width, height))
}

fn to_array_2d(call: &mut Call) -> Option<()> {
    let [target, x, y, source, pitch, width, height, kind] = call.arguments();
    call.copy(array(target, [x, y, 0], 1), pitched(source, pitch, claims(kind).source), rectangle(width, height))
}

fn from_array_2d(call: &mut Call) -> Option<()> {
    let [target, pitch, source, x, y, width, height, kind] = call.arguments();
    call.copy(pitched(target, pitch, claims(kind).target), array(source, [x, y, 0], 1), rectangle(width, height))
}

fn between_arrays_2d(call: &mut Call) -> Option<()> {
    let [target, target_x, target_y, source, source_x, source_y, width, height] = call.arguments();
    let target = array(target, [target_x, target_y, 0], 1);
    call.copy(target, array(source, [source_x, source_y, 0], 1), rectangle(width, height))
}

fn copy_3d(call: &mut Call) -> Option<()> {
    let RuntimeCopy3d { source, target, extent, kind } = call.input(0)?;
    copy_volume(call, target, source, extent, claims(kind.into()))
}

fn peer_3d(call: &mut Call) -> Option<()> {
    let RuntimePeerCopy3d { source, source_device, target, target_device, extent } = call.input(0)?;
    let claims = Claims { target: OnDevice(target_device), source: OnDevice(source_device) };
    copy_volume(call, target, source, extent, claims)
}

/// The extent is in elements if an array takes part. A position in linear memory is always in bytes.
fn copy_volume(
    call: &mut Call,
    target: RuntimeSide3d,
    source: RuntimeSide3d,
    extent: [u64; 3],
    claims: Claims,
) -> Option<()> {
    let element = element_bytes(call, [source, target].map(|side| (side.array != 0).then_some(side.array)))?;
    let side = |RuntimeSide3d { array: handle, origin, pointer }, claim| match handle {
        0 => within(pointer.address, pointer.pitch, pointer.rows, origin, claim),
        _ => array(handle, origin, element),
    };
    call.copy(side(target, claims.target), side(source, claims.source), volume(extent, element))
}
