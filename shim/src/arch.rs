//! What depends on the processor.

/// The address of the instruction that a signal interrupted.
pub fn interrupted_at(context: &libc::ucontext_t) -> usize {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
}
