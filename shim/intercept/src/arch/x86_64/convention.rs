//! Where the calling convention puts each argument.

use crate::Kind;

pub const REGISTER_WORDS: usize = 6;

/// The most stack words and floating-point arguments that can be passed on. The table does not parse with more.
pub const MAX_STACK_WORDS: usize = 35;
pub const MAX_FLOATS: usize = 2;

/// Places the arguments of one function, from left to right.
#[derive(Default)]
pub struct ArgumentPlacer {
    registers: u8,
    floats: u8,
    stack: u8,
}

impl ArgumentPlacer {
    /// The first word and the number of words of the next argument. A struct must hold only integers and pointers.
    pub fn place(&mut self, kind: Kind, bytes: usize) -> Option<(u8, u8)> {
        let words = u8::try_from(bytes.div_ceil(8)).ok()?;
        let take = |used: &mut u8, limit: usize| {
            (usize::from(*used + words) <= limit).then(|| std::mem::replace(used, *used + words))
        };
        let word = if kind == Kind::Float {
            take(&mut self.floats, MAX_FLOATS)?
        } else if words <= 2
            && let Some(register) = take(&mut self.registers, REGISTER_WORDS)
        {
            register
        } else {
            REGISTER_WORDS as u8 + take(&mut self.stack, MAX_STACK_WORDS)?
        };
        Some((word, words))
    }

    pub fn stack_words(&self) -> u8 {
        self.stack
    }
}
