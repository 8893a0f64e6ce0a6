//! The arithmetic of transfers. Sizes saturate, so a huge one stays huge; addresses wrap, as they do in the program.

use umtrace_engine::op::{Claim, Shape, Side};

pub(super) fn rectangle(width: u64, height: u64) -> Shape {
    Shape { width, height, depth: 1 }
}

/// From an extent whose width is in elements.
pub(super) fn volume([width, height, depth]: [u64; 3], element_bytes: u64) -> Shape {
    Shape { width: width.saturating_mul(element_bytes), height, depth }
}

pub(super) fn pitched(address: u64, pitch: u64, claim: Claim) -> Side<'static> {
    Side::Linear { address, pitch, slice_pitch: 0, claim }
}

/// Linear memory of `rows` rows to a slice, entered at `x` bytes, row `y` and slice `z`.
pub(super) fn within(base: u64, pitch: u64, rows: u64, [x, y, z]: [u64; 3], claim: Claim) -> Side<'static> {
    let row = z.wrapping_mul(rows).wrapping_add(y);
    let address = base.wrapping_add(row.wrapping_mul(pitch)).wrapping_add(x);
    Side::Linear { address, pitch, slice_pitch: pitch.saturating_mul(rows), claim }
}

/// An array, entered `x` elements into a row.
pub(super) fn array(handle: u64, [x, y, z]: [u64; 3], element_bytes: u64) -> Side<'static> {
    Side::Array { handle, x: x.saturating_mul(element_bytes), y, z, wraps: false }
}

/// An array as one side of a linear transfer.
pub(super) fn flat_array(handle: u64, x: u64, y: u64) -> Side<'static> {
    Side::Array { handle, x, y, z: 0, wraps: true }
}
