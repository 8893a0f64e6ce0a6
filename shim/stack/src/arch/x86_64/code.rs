//! Decodes the program's code in memory, and answers questions about whole functions.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use crate::memory::PagedReader;
use crate::modules::Modules;

const MAX_INSTRUCTION_LENGTH: usize = 15;
const MAX_FUNCTION_SIZE: usize = 1 << 20;
/// How many calls deep to look for a write to a register.
const MAX_CALL_DEPTH: usize = 3;

/// A local this close above an address may be a field or an element of the object there.
pub(super) const OBJECT_REACH: i64 = 1024;

pub(super) struct Code<'a> {
    modules: &'a Modules,
    memory: PagedReader,
}

impl<'a> Code<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        Self { modules, memory: PagedReader::default() }
    }

    pub fn instruction_at(&mut self, address: usize) -> Option<Instruction> {
        let mut buffer = [0; MAX_INSTRUCTION_LENGTH];
        let bytes = self.memory.read(address, &mut buffer);
        let instruction = Decoder::with_ip(64, bytes, address as u64, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }

    pub fn in_same_module(&self, first: usize, second: usize) -> bool {
        self.modules.object_at(first).is_some_and(|object| object.code.contains(&second))
    }

    pub fn function_at(&self, address: usize) -> Option<Range<usize>> {
        let tables = self.modules.object_at(address)?.unwind_tables.as_ref()?;
        // SAFETY: only code in the modules of a live stack is followed, and those are loaded.
        unsafe { tables.function_at(address) }
    }

    fn instructions_in(&mut self, range: Range<usize>) -> Option<Vec<Instruction>> {
        if range.len() > MAX_FUNCTION_SIZE {
            return None;
        }
        let mut buffer = vec![0; range.len()];
        let bytes = self.memory.read(range.start, &mut buffer);
        let decoder = Decoder::with_ip(64, bytes, range.start as u64, DecoderOptions::NONE);
        (bytes.len() == range.len()).then(|| decoder.into_iter().collect())
    }

    /// Whether the function around `address` may hold a pointer to its local at `rbp + slot`.
    pub fn may_point_to_local(&mut self, address: usize, slot: i64) -> bool {
        let Some(body) = self.function_at(address).and_then(|range| self.instructions_in(range)) else { return true };
        body.windows(2).any(|pair| {
            let (lea, next) = (&pair[0], &pair[1]);
            let pointer = lea.op0_register();
            if lea.mnemonic() != Mnemonic::Lea || lea.memory_base() != Register::RBP || pointer == Register::RSP {
                return false;
            }
            // The address of a neighbour that only goes to a call, as in `cudaMalloc(&p, n)`, is no pointer to it.
            let is_kept =
                matches!(pointer, Register::RBX | Register::R12 | Register::R13 | Register::R14 | Register::R15)
                    || (next.op0_kind() == OpKind::Memory && next.op1_register() == pointer);
            let distance = slot - lea.memory_displacement64() as i64;
            distance == 0 || (is_kept && (0..OBJECT_REACH).contains(&distance))
        })
    }

    /// Whether the target of `branch` leaves a scratch register alone. GCC keeps values in those across a call to a
    /// function that it knows (`-fipa-ra`).
    pub fn callee_preserves(&mut self, branch: &Instruction, register: Register) -> bool {
        self.preserves(branch, register, MAX_CALL_DEPTH)
    }

    fn preserves(&mut self, branch: &Instruction, register: Register, depth: usize) -> bool {
        let target = branch.near_branch_target() as usize;
        if !self.in_same_module(branch.ip() as usize, target) {
            return false;
        }
        let Some(function) = self.function_at(target) else { return false };
        let Some(body) = self.instructions_in(target..function.end) else { return false };
        let mut factory = InstructionInfoFactory::new();
        body.iter().all(|instruction| match instruction.flow_control() {
            FlowControl::IndirectCall | FlowControl::IndirectBranch => false,
            FlowControl::Call | FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                function.contains(&(instruction.near_branch_target() as usize))
                    || depth == 0
                    || self.preserves(instruction, register, depth - 1)
            }
            _ => !factory.info(instruction).used_registers().iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            }),
        })
    }
}
