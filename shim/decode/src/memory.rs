//! Reads the traced program's memory.

use std::{mem, ptr, slice};

use umtrace_host::{read_checking_once, read_memory};

const PAGE: u64 = umtrace_host::SMALLEST_PAGE as u64;
const LONGEST_NAME: usize = 1 << 16;

/// A type that can be copied out of the program.
///
/// # Safety
/// Every bit pattern is a valid value.
pub(crate) unsafe trait Plain: Copy {}

// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}
// SAFETY: an array has no bytes but those of its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

#[derive(Clone, Copy)]
pub(crate) struct Reader(Trust);

#[derive(Clone, Copy)]
enum Trust {
    Nothing,
    ProvenPages,
    Everything,
}

impl Reader {
    /// Takes any address, at the cost of a system call.
    pub const CHECKED: Self = Self(Trust::Nothing);

    /// # Safety
    /// Every address that this reader is given is null or readable.
    pub const unsafe fn direct() -> Self {
        Self(Trust::Everything)
    }

    /// For what the driver has not looked at yet, and may refuse unread.
    ///
    /// # Safety
    /// As for [`read_checking_once`], at every address that this reader is given.
    pub const unsafe fn checked_once() -> Self {
        Self(Trust::ProvenPages)
    }

    #[inline(always)]
    pub fn read<T: Plain>(self, address: u64) -> Option<T> {
        let mut value = mem::MaybeUninit::<T>::zeroed();
        // SAFETY: the slice covers exactly `value`, whose bytes are all initialised.
        self.copy(address, unsafe { slice::from_raw_parts_mut(value.as_mut_ptr().cast(), size_of::<T>()) })?;
        // SAFETY: `T` is `Plain`.
        Some(unsafe { value.assume_init() })
    }

    #[inline(always)]
    pub fn element<T: Plain>(self, array: u64, index: u64) -> Option<T> {
        if array == 0 {
            return None;
        }
        self.read(array.wrapping_add(index.wrapping_mul(size_of::<T>() as u64)))
    }

    /// Copies the `bytes` at `address` to the start of `words`, zero-extended or cut short. Returns the words left.
    #[inline(always)]
    pub fn read_words(self, address: u64, bytes: usize, words: &mut [u64]) -> Option<&mut [u64]> {
        if let 4 | 8 = bytes {
            let (word, rest) = words.split_first_mut()?;
            // Without a branch, since the two sizes come in any order.
            let [low, last] =
                [self.read::<u32>(address)?, self.read(address.wrapping_add(bytes as u64 - 4))?].map(u64::from);
            *word = low | ((last << 32) * (bytes as u64 / 8));
            return Some(rest);
        }
        let (own, rest) = words.split_at_mut(bytes.div_ceil(8).min(words.len()));
        if let Some(last) = own.last_mut() {
            *last = 0;
            let length = bytes.min(size_of_val(own));
            // SAFETY: the slice lies within `own`, and any bytes make a valid `u64`.
            self.copy(address, unsafe { slice::from_raw_parts_mut(own.as_mut_ptr().cast(), length) })?;
        }
        Some(rest)
    }

    #[inline(always)]
    fn copy(self, address: u64, buffer: &mut [u8]) -> Option<()> {
        match self.0 {
            _ if address == 0 => return None,
            Trust::Everything => {}
            Trust::Nothing => return copy_checked(address, buffer),
            // SAFETY: the contract of `checked_once`.
            Trust::ProvenPages => return unsafe { read_checking_once(address as usize, buffer) }.then_some(()),
        }
        // SAFETY: readable by the contract of `direct`; the buffer is ours, so they do not overlap.
        unsafe { ptr::copy_nonoverlapping(address as *const u8, buffer.as_mut_ptr(), buffer.len()) };
        Some(())
    }
}

/// The C string at `address`, which may be any address.
pub(crate) fn read_text(mut address: u64) -> Option<String> {
    let mut text = Vec::new();
    while text.len() < LONGEST_NAME {
        let start = text.len();
        let length = (PAGE - address % PAGE).min(256);
        text.resize(start + length as usize, 0);
        copy_checked(address, &mut text[start..])?;
        if let Some(end) = text[start..].iter().position(|&byte| byte == 0) {
            text.truncate(start + end);
            break;
        }
        address += length;
    }
    Some(String::from_utf8_lossy(&text).into_owned())
}

#[cold]
fn copy_checked(address: u64, buffer: &mut [u8]) -> Option<()> {
    read_memory(address as usize, buffer).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_across_pages() {
        let text = format!("{}\0", "k".repeat(9000));
        assert_eq!(read_text(text.as_ptr() as u64).as_deref(), Some(&text[..9000]));
        assert_eq!(read_text(0), None);
    }
}
