//! Reads the fields of the interpreter's structures.

use std::{ptr, slice};

use crate::layout::{BYTES_DATA, Layout, SIZE, STRING_STATE};

/// The address of a structure.
#[derive(Clone, Copy)]
pub struct Object(pub usize);

impl Object {
    /// # Safety
    /// The structure is alive, and has a `T` at `offset`.
    #[inline(always)]
    pub unsafe fn field<T>(self, offset: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { ptr::with_exposed_provenance::<T>(self.0 + offset).read() }
    }

    /// # Safety
    /// As for [`Self::field`], of a pointer.
    #[inline(always)]
    pub unsafe fn follow(self, offset: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { self.field(offset) })
    }

    /// # Safety
    /// It is a `bytes` that outlives `'a`.
    #[inline(always)]
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.0 + BYTES_DATA), self.field(SIZE)) }
    }

    /// The stored characters and the width of each. None for an instance of a subclass, which keeps them elsewhere.
    ///
    /// # Safety
    /// It is a `str` that outlives `'a`.
    #[inline(always)]
    pub unsafe fn characters<'a>(self, layout: &Layout) -> Option<(&'a [u8], usize)> {
        // SAFETY: the caller's promise; a compact string's characters follow its header.
        unsafe {
            let state: u8 = self.field(STRING_STATE);
            let (width, is_compact, is_ascii) = (usize::from(state >> 2 & 7), state & 0x20 != 0, state & 0x40 != 0);
            let start = self.0 + if is_ascii { layout.string_data.0 } else { layout.string_data.1 };
            let length = self.field::<usize>(SIZE) * width;
            is_compact.then(|| (slice::from_raw_parts(ptr::with_exposed_provenance(start), length), width))
        }
    }

    /// # Safety
    /// It is a live `str`.
    pub unsafe fn text(self, layout: &Layout) -> String {
        // SAFETY: the caller's promise.
        let Some((data, width)) = (unsafe { self.characters(layout) }) else { return "<unknown>".into() };
        let code_point = |unit: &[u8]| match *unit {
            [a, b] => u16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]),
            _ => unit[0].into(),
        };
        data.chunks(width).map(|unit| char::from_u32(code_point(unit)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}
