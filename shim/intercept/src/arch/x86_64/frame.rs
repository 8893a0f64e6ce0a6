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

/// Where a word of an argument lies, counted from the start of a [`Frame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u8);

impl Place {
    /// The places of a parameter's words.
    pub fn all_of(param: &Param) -> impl Iterator<Item = Self> {
        let first = usize::from(param.word);
        (first..first + usize::from(param.words.max(1))).map(|index| match param.kind {
            Kind::Float => Self::of_float(index),
            _ => Self::of_word(index),
        })
    }

    #[inline(always)]
    fn of_word(index: usize) -> Self {
        assert!(index < REGISTER_WORDS + MAX_STACK_WORDS);
        let skipped = if index < REGISTER_WORDS { 0 } else { size_of::<Frame>() / 8 - REGISTER_WORDS };
        Self((index + skipped) as u8)
    }

    fn of_float(index: usize) -> Self {
        assert!(index < MAX_FLOATS);
        Self((REGISTER_WORDS + index) as u8)
    }
}

/// Passed by value once the registers are full, it lies where stack arguments go.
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
        self.at(Place::of_word(index))
    }

    /// The whole word, with any garbage above a narrower argument.
    #[inline(always)]
    pub fn at(&self, place: Place) -> u64 {
        // SAFETY: a frame exists only directly below the stack of its caller, which has not returned.
        unsafe {
            ptr::with_exposed_provenance::<u64>(ptr::from_ref(self).expose_provenance()).add(place.0.into()).read()
        }
    }

    /// The value of `param`, without the garbage that a 32-bit argument may have in its upper half.
    ///
    /// An `I32` is sign-extended, a `Float` gives the bits of an `f32`, and a `Dim3` or `Struct` its first word.
    #[inline(always)]
    pub fn argument(&self, param: &Param) -> u64 {
        if param.kind == Kind::Float {
            std::hint::cold_path();
            return u64::from(self.at(Place::of_float(param.word.into())) as u32);
        }
        let word = self.word(param.word.into());
        match param.kind {
            Kind::I32 => i64::from(word as i32) as u64,
            Kind::U32 => u64::from(word as u32),
            _ => word,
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
    pub fn caller_bp(&self) -> &usize {
        &self.caller_bp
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
        // SAFETY: the caller's promise. A function ignores the registers that it does not use, and a caller pads its stack words to an even number.
        unsafe {
            match stack_words {
                0 => transmute::<usize, InRegisters>(target)(a, b, c, d, e, f, x, y),
                1..=2 => self.forward_with(target, self.stack::<2>()),
                3..=4 => self.forward_with(target, self.stack::<4>()),
                5..=6 => self.forward_with(target, self.stack::<6>()),
                _ => self.forward_many(target, stack_words),
            }
        }
    }

    /// Out of line, so that handlers do not carry the stack space of the few huge argument lists.
    #[inline(never)]
    unsafe fn forward_many(&self, target: usize, stack_words: u8) -> u64 {
        let word = |slot| if slot < usize::from(stack_words) { self.word(REGISTER_WORDS + slot) } else { 0 };
        // SAFETY: as in `forward`.
        unsafe { self.forward_with(target, StackWords::<MAX_STACK_WORDS>(std::array::from_fn(word))) }
    }

    #[inline(always)]
    unsafe fn forward_with<const N: usize>(&self, target: usize, stack: StackWords<N>) -> u64 {
        let ([a, b, c, d, e, f], [x, y]) = (self.registers, self.floats);
        // SAFETY: as in `forward`; the caller pops stack arguments, so surplus ones do no harm.
        unsafe { transmute::<usize, WithStack<N>>(target)(a, b, c, d, e, f, x, y, stack) }
    }

    /// Read in one piece, which spares a second copy.
    ///
    /// # Safety
    /// The caller passed `N` words on the stack, padding included.
    #[inline(always)]
    unsafe fn stack<const N: usize>(&self) -> StackWords<N> {
        let above = ptr::from_ref(self).expose_provenance() + size_of::<Self>();
        // SAFETY: they lie directly above the frame.
        unsafe { ptr::with_exposed_provenance::<StackWords<N>>(above).read() }
    }
}
