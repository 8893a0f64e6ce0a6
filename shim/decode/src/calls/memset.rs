//! Memsets.

use umtrace_engine::op::{Action, Claim, Side};

use super::geometry::{pitched, volume, within};
use super::{Row, alone, early};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    early(&["cuMemsetD8"], linear::<1>).since_v2(),
    early(&["cuMemsetD16"], linear::<2>).since_v2(),
    early(&["cuMemsetD32"], linear::<4>).since_v2(),
    early(&["cuMemsetD8Async"], linear::<1>),
    early(&["cuMemsetD16Async"], linear::<2>),
    early(&["cuMemsetD32Async"], linear::<4>),
    early(&["cuMemsetD2D8"], rows::<1>).since_v2(),
    early(&["cuMemsetD2D16"], rows::<2>).since_v2(),
    early(&["cuMemsetD2D32"], rows::<4>).since_v2(),
    early(&["cuMemsetD2D8Async"], rows::<1>),
    early(&["cuMemsetD2D16Async"], rows::<2>),
    early(&["cuMemsetD2D32Async"], rows::<4>),
    alone(&["cudaMemset", "cudaMemsetAsync"], linear::<1>),
    alone(&["cudaMemset2D", "cudaMemset2DAsync"], rows::<1>),
    alone(&["cudaMemset3D", "cudaMemset3DAsync"], slices),
];

fn linear<const ELEMENT_BYTES: u64>(call: &mut Call) -> Option<()> {
    let [address, count] = [0, 2].map(|position| call.word(position));
    call.transfer(Action::Memset, Side::at(address, Claim::Device), volume([count, 1, 1], ELEMENT_BYTES))
}

fn rows<const ELEMENT_BYTES: u64>(call: &mut Call) -> Option<()> {
    let [address, pitch, _, width, height] = call.arguments();
    call.transfer(Action::Memset, pitched(address, pitch, Claim::Device), volume([width, height, 1], ELEMENT_BYTES))
}

fn slices(call: &mut Call) -> Option<()> {
    let [address, pitch, _, rows] = call.by_value(0);
    call.transfer(Action::Memset, within(address, pitch, rows, [0; 3], Claim::Device), volume(call.by_value(2), 1))
}
