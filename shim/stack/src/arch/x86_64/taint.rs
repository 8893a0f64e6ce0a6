//! Where copies of a status are, and what one instruction does to them.

use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};

use super::code::{Code, OBJECT_REACH};

const STATUS_SIZE: i64 = 4;
const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const OTHER_SCRATCH: [Register; 3] = [Register::RAX, Register::R10, Register::R11];

/// The status is used, or went where it cannot be followed.
pub(super) struct MayBeRead;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Taint {
    /// See [`bits`].
    registers: u32,
    /// Sorted offsets from rbp. Only unoptimised code stores a value that it never loads, and such code has a frame
    /// pointer, so any other store counts as a read.
    slots: Vec<i64>,
    has_frame_pointer: bool,
    /// Sorted offsets of the locals whose address was taken since the last call.
    exposed: Vec<i64>,
}

/// Two bits a general register: its low byte, which `setcc` writes alone, and the rest.
fn bits(register: Register) -> u32 {
    let parts = match register {
        _ if is_high_byte(register) => 0b10,
        _ if register.is_gpr8() => 0b01,
        _ if register.is_gpr() => 0b11,
        _ => return 0,
    };
    parts << (2 * register.full_register().number())
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

fn holds_whole_status(register: Register) -> bool {
    register.is_gpr32() || register.is_gpr64()
}

fn reads(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::None)
}

fn deny(is_read: bool) -> Result<(), MayBeRead> {
    if is_read { Err(MayBeRead) } else { Ok(()) }
}

fn insert_sorted(offsets: &mut Vec<i64>, offset: i64) {
    if let Err(position) = offsets.binary_search(&offset) {
        offsets.insert(position, offset);
    }
}

impl Taint {
    /// The state just after a call has returned the status.
    pub fn returned(has_frame_pointer: bool) -> Self {
        Self { registers: bits(Register::RAX), slots: Vec::new(), has_frame_pointer, exposed: Vec::new() }
    }

    pub fn is_gone(&self) -> bool {
        self.registers == 0 && self.slots.is_empty()
    }

    fn is_in(&self, register: Register) -> bool {
        self.registers & bits(register) != 0
    }

    /// Whether a slot may be reached through an address that was just taken.
    fn is_exposed(&self) -> bool {
        self.exposed.iter().any(|start| self.slots.iter().any(|slot| (0..OBJECT_REACH).contains(&(slot - start))))
    }

    /// The offset from rbp, if the memory operand is one fixed local.
    fn local(&self, instruction: &Instruction) -> Option<i64> {
        let offset = instruction.memory_displacement64() as i64;
        let is_fixed = instruction.memory_base() == Register::RBP && instruction.memory_index() == Register::None;
        (self.has_frame_pointer && is_fixed && offset < 0).then_some(offset)
    }

    /// Applies all that `instruction` does besides changing the flow of control.
    pub fn apply(
        &mut self,
        instruction: &Instruction,
        info: &InstructionInfo,
        code: &mut Code,
    ) -> Result<(), MayBeRead> {
        if instruction.mnemonic() == Mnemonic::Nop || self.follow_copy(instruction, code)? {
            return Ok(());
        }
        deny(info.used_registers().iter().any(|used| reads(used.access()) && self.is_in(used.register())))?;
        if let Some(local) = self.local(instruction).filter(|_| instruction.mnemonic() == Mnemonic::Lea) {
            insert_sorted(&mut self.exposed, local);
        } else if !self.slots.is_empty() {
            self.apply_to_slots(instruction, info)?;
        }
        for used in
            info.used_registers().iter().filter(|used| matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite))
        {
            let register = used.register();
            if holds_whole_status(register) || (register.is_gpr8() && !is_high_byte(register)) {
                self.registers &= !bits(register);
            }
            if register.full_register() == Register::RBP {
                // The epilogue: the locals are gone.
                self.slots.clear();
                self.has_frame_pointer = false;
            }
        }
        Ok(())
    }

    /// Returns whether `instruction` only copied the status between registers and locals.
    fn follow_copy(&mut self, instruction: &Instruction, code: &mut Code) -> Result<bool, MayBeRead> {
        if instruction.mnemonic() != Mnemonic::Mov {
            return Ok(false);
        }
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let from_register = holds_whole_status(source) && self.is_in(source);
        let local = self.local(instruction);
        if holds_whole_status(target) {
            let loads_status = instruction.op1_kind() == OpKind::Memory
                && target.is_gpr32()
                && local.is_some_and(|slot| self.slots.contains(&slot));
            if from_register || loads_status {
                self.registers |= bits(target);
                return Ok(true);
            }
        } else if let Some(slot) = local.filter(|_| from_register) {
            deny(code.may_point_to_local(instruction.ip() as usize, slot))?;
            insert_sorted(&mut self.slots, slot);
            return Ok(true);
        }
        Ok(false)
    }

    fn apply_to_slots(&mut self, instruction: &Instruction, info: &InstructionInfo) -> Result<(), MayBeRead> {
        if instruction.op0_register() == Register::RSP {
            return Ok(());
        }
        // String instructions have no operand to go by.
        deny(self.is_exposed() && instruction.is_string_instruction())?;
        for operand in 0..instruction.op_count() {
            let access = info.op_access(operand);
            if instruction.op_kind(operand) != OpKind::Memory {
                deny(instruction.op_register(operand) == Register::RBP && reads(access))?;
                continue;
            }
            let start = instruction.memory_displacement64() as i64;
            let end = start.saturating_add(instruction.memory_size().size() as i64);
            let is_indexed = instruction.memory_index() != Register::None;
            match instruction.memory_base() {
                Register::RBP if is_indexed => deny(reads(access) && self.slots.iter().any(|&slot| slot >= start))?,
                Register::RBP if access == OpAccess::Write => {
                    self.slots.retain(|&slot| slot < start || slot + STATUS_SIZE > end);
                }
                Register::RBP => deny(self.slots.iter().any(|&slot| slot < end && start < slot + STATUS_SIZE))?,
                Register::RIP | Register::None => {}
                // The distance between rsp and rbp is unknown.
                Register::RSP => deny(reads(access))?,
                _ => deny(self.is_exposed() && reads(access))?,
            }
        }
        Ok(())
    }

    /// Steps over a call or a tail call.
    pub fn call(&mut self, call: &Instruction, code: &mut Code) -> Result<(), MayBeRead> {
        deny(ARGUMENTS.iter().any(|&register| self.is_in(register)))?;
        if self.is_exposed() {
            // In `status = next(&neighbour)` the slot is a variable of its own, about to be assigned.
            let next = code.instruction_at(call.next_ip() as usize).ok_or(MayBeRead)?;
            let stores_result = next.mnemonic() == Mnemonic::Mov && next.op1_register() == Register::EAX;
            deny(!stores_result || self.slots.iter().any(|&slot| Some(slot) != self.local(&next)))?;
        }
        self.exposed.clear();
        for register in OTHER_SCRATCH {
            if self.is_in(register) && !code.callee_preserves(call, register) {
                self.registers &= !bits(register);
            }
        }
        Ok(())
    }

    /// Whether the caller gets the status in rax. Half of a returned pair, in rdx, is not followed.
    pub fn reaches_caller(&self) -> Result<bool, MayBeRead> {
        deny(self.is_in(Register::RDX))?;
        Ok(self.is_in(Register::RAX))
    }
}
