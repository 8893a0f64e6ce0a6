//! The arguments of a call in progress.

use std::mem::{size_of, transmute};
use std::ptr;

use super::convention::{MAX_FLOATS, MAX_STACK_WORDS, REGISTER_WORDS};
use crate::{Kind, Param};

/// The saved argument registers. It lies on the stack, directly below the caller's stack arguments.
#[repr(C)]
pub struct Frame {
    registers: [u64; REGISTER_WORDS],
    floats: [f64; MAX_FLOATS],
    caller_bp: usize,
    return_address: usize,
}

/// Enough for every launch and copy, which then need not pay for the few huge argument lists.
const FEW_STACK_WORDS: usize = 6;

/// Too large for registers, so passing it by value lays it out where stack arguments go.
#[repr(C)]
struct StackWords<const N: usize>([u64; N]);

type InRegisters = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, f64, f64) -> u64;
type WithStack<const N: usize> =
    unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, f64, f64, StackWords<N>) -> u64;

impl Frame {
    /// Words 0 to 5 are the argument registers; the caller's stack words follow.
    ///
    /// # Panics
    /// If `index` is beyond the words of every function in the table.
    #[inline(always)]
    pub fn word(&self, index: usize) -> u64 {
        let Some(slot) = index.checked_sub(REGISTER_WORDS) else { return self.registers[index] };
        assert!(slot < MAX_STACK_WORDS);
        // SAFETY: a frame exists only directly below the stack of its caller, which has not returned.
        unsafe { ptr::with_exposed_provenance::<u64>(self.caller_sp()).add(slot).read() }
    }

    /// The value of `param`, without the garbage that a 32-bit argument may have in its upper half.
    ///
    /// An `I32` is sign-extended, a `Float` gives the bits of an `f32`, and a `Dim3` or `Struct` its first word.
    #[inline(always)]
    pub fn argument(&self, param: &Param) -> u64 {
        let index = usize::from(param.word);
        match param.kind {
            Kind::Float => u64::from(self.floats[index].to_bits() as u32),
            Kind::I32 => i64::from(self.word(index) as i32) as u64,
            Kind::U32 => u64::from(self.word(index) as u32),
            _ => self.word(index),
        }
    }

    #[inline(always)]
    pub fn return_address(&self) -> usize {
        self.return_address
    }

    /// The stack pointer as it will be after the call returns.
    #[inline(always)]
    pub fn caller_sp(&self) -> usize {
        ptr::from_ref(self).addr() + size_of::<Self>()
    }

    #[inline(always)]
    pub fn caller_bp(&self) -> usize {
        self.caller_bp
    }

    /// Shows `inspect` a frame that holds `words` and has no caller, for testing code that reads arguments.
    ///
    /// # Panics
    /// If there are more words than any function takes.
    pub fn with_words<R>(words: &[u64], inspect: impl FnOnce(&Frame) -> R) -> R {
        #[repr(C)]
        struct Call(Frame, StackWords<MAX_STACK_WORDS>);

        let frame =
            Frame { registers: [0; REGISTER_WORDS], floats: [0.0; MAX_FLOATS], caller_bp: 0, return_address: 0 };
        let mut call = Call(frame, StackWords([0; MAX_STACK_WORDS]));
        let (registers, stack) = words.split_at(words.len().min(REGISTER_WORDS));
        call.0.registers[..registers.len()].copy_from_slice(registers);
        call.1.0[..stack.len()].copy_from_slice(stack);
        ptr::from_ref(&call).expose_provenance();
        inspect(&call.0)
    }

    /// Calls `target` with these arguments.
    ///
    /// # Safety
    /// `target` must be a function that accepts them and takes no more than `stack_words` from the stack.
    #[inline(always)]
    pub(crate) unsafe fn forward(&self, target: usize, stack_words: u8) -> u64 {
        let ([a, b, c, d, e, f], [x, y]) = (self.registers, self.floats);
        // SAFETY: a function ignores the argument registers that it does not use; the caller vouches for the rest.
        unsafe {
            match usize::from(stack_words) {
                0 => transmute::<usize, InRegisters>(target)(a, b, c, d, e, f, x, y),
                words @ ..=FEW_STACK_WORDS => self.forward_with_stack::<FEW_STACK_WORDS>(target, words),
                words => self.forward_with_stack::<MAX_STACK_WORDS>(target, words),
            }
        }
    }

    /// Out of line, so that handlers of short functions do not carry its stack space.
    #[inline(never)]
    unsafe fn forward_with_stack<const N: usize>(&self, target: usize, stack_words: usize) -> u64 {
        let ([a, b, c, d, e, f], [x, y]) = (self.registers, self.floats);
        let stack =
            StackWords(std::array::from_fn(
                |slot| {
                    if slot < stack_words { self.word(REGISTER_WORDS + slot) } else { 0 }
                },
            ));
        // SAFETY: as in `forward`; the caller pops stack arguments, so surplus ones do no harm.
        unsafe { transmute::<usize, WithStack<N>>(target)(a, b, c, d, e, f, x, y, stack) }
    }
}
