//! The machine code of a redirection.
//!
//! The first five bytes of an entry point become a jump to a slot nearby:
//!
//! ```text
//! slot:      cmp busy, most_busy; ja original
//!            mov r11, hook; jmp enter_hook    (or enter_shortcut)
//! original:  the instructions that the jump displaced; jmp to the rest of the function
//! ```

use std::sync::atomic::{AtomicU64, Ordering};

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, FlowControl, IcedError, Instruction,
    InstructionBlock, MemoryOperand, Register,
};

use super::entry::{enter_hook, enter_shortcut};
use super::thread::busy_offset;
use crate::Hook;

/// How far a slot may be from its entry point.
pub const JUMP_REACH: usize = i32::MAX as usize;
/// Two cache lines, of which nearly every slot uses only the first.
pub const SLOT_SIZE: usize = 128;

const ORIGINAL_OFFSET: usize = 40;
const JUMP_SIZE: usize = 5;
const JUMP_OPCODE: u8 = 0xe9;

/// The instructions at the start of a function that a jump would overwrite.
pub struct Prologue {
    entry: usize,
    instructions: Vec<Instruction>,
    length: usize,
    first_bytes: [u8; JUMP_SIZE],
}

impl Prologue {
    /// `None` if the function at `entry`, whose code is `body`, would not survive being redirected.
    pub fn of(entry: usize, body: &[u8]) -> Option<Self> {
        let start = entry as u64;
        let decode = || Decoder::with_ip(64, body, start, DecoderOptions::NONE).into_iter();
        let instructions: Vec<_> = decode().take_while(|next| next.ip() < start + JUMP_SIZE as u64).collect();
        let length = instructions.iter().map(Instruction::len).sum();

        // A moved call would leave a return address that no unwinder knows.
        let is_movable = |instruction: &Instruction| {
            !instruction.is_invalid()
                && !matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
        };
        // A loop back to the very first byte would pass for a new call.
        let overwritten = start..start + length as u64;
        let enters_prologue = |instruction: Instruction| overwritten.contains(&instruction.near_branch_target());
        let is_safe = instructions.iter().all(is_movable) && !decode().any(enters_prologue);
        is_safe.then_some(Self { entry, instructions, length, first_bytes: *body.first_chunk()? })
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The address, within the slot at `slot`, that behaves as the untouched function.
    pub fn original_in(slot: usize) -> usize {
        slot + ORIGINAL_OFFSET
    }

    /// Fills `slot`, which must stay where it is, and returns the jump that leads there.
    ///
    /// `None` if the slot is out of reach of the function or of the data that its first instructions use.
    pub fn write_slot(&self, slot: &mut [u8], hook: &'static Hook, most_busy: usize) -> Option<Jump> {
        let address = slot.as_ptr().addr();
        let (dispatch, original) = slot.split_at_mut(ORIGINAL_OFFSET);
        encode(&dispatch_code(hook, most_busy).ok()?, dispatch)?;
        let resume = Instruction::with_branch(Code::Jmp_rel32_64, (self.entry + self.length) as u64).ok()?;
        encode(&[self.instructions.as_slice(), &[resume]].concat(), original)?;

        let distance = i32::try_from(address.wrapping_sub(self.entry + JUMP_SIZE).cast_signed()).ok()?;
        let mut bytes = [JUMP_OPCODE; JUMP_SIZE];
        bytes[1..].copy_from_slice(&distance.to_le_bytes());
        Some(Jump { entry: self.entry, bytes, replaces: self.first_bytes })
    }
}

fn dispatch_code(hook: &'static Hook, most_busy: usize) -> Result<Vec<Instruction>, IcedError> {
    let busy = MemoryOperand::new(Register::None, Register::None, 1, busy_offset() as i64, 8, false, Register::FS);
    let shortcut = hook.on_failure.and_then(|_| enter_shortcut(hook.counter));
    let enter = shortcut.unwrap_or((enter_hook as *const ()).expose_provenance());
    Ok(vec![
        Instruction::with2(Code::Cmp_rm64_imm8, busy, most_busy as i32)?,
        Instruction::with_branch(Code::Ja_rel32_64, hook.original as u64)?,
        // Neither register carries an argument or has to be preserved.
        Instruction::with2(Code::Mov_r64_imm64, Register::R11, std::ptr::from_ref(hook).expose_provenance() as u64)?,
        Instruction::with2(Code::Mov_r64_imm64, Register::R10, enter as u64)?,
        Instruction::with1(Code::Jmp_rm64, Register::R10)?,
    ])
}

/// Encodes `instructions` to run at `place`, adjusting the relative addresses in them.
fn encode(instructions: &[Instruction], place: &mut [u8]) -> Option<()> {
    let block = InstructionBlock::new(instructions, place.as_ptr().addr() as u64);
    let code = BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer;
    place.get_mut(..code.len())?.copy_from_slice(&code);
    Some(())
}

/// The bytes that send an entry point to its slot.
#[derive(Clone, Copy)]
pub struct Jump {
    pub entry: usize,
    bytes: [u8; JUMP_SIZE],
    replaces: [u8; JUMP_SIZE],
}

impl Jump {
    pub fn end(&self) -> usize {
        self.entry + JUMP_SIZE
    }

    /// Overwrites the entry point; in one store if it is aligned, as CUDA's are, in case another thread calls it.
    ///
    /// # Safety
    /// The entry point must be writable, and its slot executable.
    pub unsafe fn install(&self) {
        let entry = std::ptr::with_exposed_provenance_mut::<u8>(self.entry);
        // SAFETY: the caller vouches for the five bytes, and an aligned word does not leave their page.
        unsafe {
            if entry.cast::<u64>().is_aligned() {
                let word = AtomicU64::from_ptr(entry.cast());
                let mut bytes = word.load(Ordering::Relaxed).to_le_bytes();
                bytes[..JUMP_SIZE].copy_from_slice(&self.bytes);
                word.store(u64::from_le_bytes(bytes), Ordering::Release);
            } else {
                entry.cast::<[u8; JUMP_SIZE]>().write(self.bytes);
            }
        }
    }

    /// Whether `code`, read at the entry point, is again what the jump replaced. A debugger may own the first byte.
    pub fn is_undone_in(&self, code: &[u8]) -> bool {
        code.get(1..JUMP_SIZE) == Some(&self.replaces[1..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn displaced(body: &[u8]) -> Option<usize> {
        Prologue::of(0x1000, body).map(|prologue| prologue.length())
    }

    #[test]
    fn whole_instructions_are_displaced() {
        // push rbp; mov rbp, rsp; sub rsp, 16; leave; ret
        assert_eq!(displaced(&[0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x10, 0xc9, 0xc3]), Some(8));
    }

    #[test]
    fn a_function_shorter_than_a_jump_is_refused() {
        // xor eax, eax; ret
        assert_eq!(displaced(&[0x31, 0xc0, 0xc3]), None);
        assert_eq!(displaced(&[]), None);
    }

    #[test]
    fn a_call_in_the_prologue_is_refused() {
        // push rax; call +0x100; pop rcx; ret
        assert_eq!(displaced(&[0x50, 0xe8, 0x00, 0x01, 0x00, 0x00, 0x59, 0xc3]), None);
    }

    #[test]
    fn a_branch_into_the_prologue_is_refused() {
        // xor eax, eax; again: inc eax; cmp eax, edi; jne again; ret
        assert_eq!(displaced(&[0x31, 0xc0, 0xff, 0xc0, 0x39, 0xf8, 0x75, 0xfa, 0xc3]), None);
    }
}
