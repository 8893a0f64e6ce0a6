//! x86-64 with the System V calling convention.

mod constant;
mod convention;
mod entry;
mod frame;
mod thread;
mod trampoline;
mod triggers;
mod weak;

pub(crate) use constant::stored_constant;
pub(crate) use convention::{ArgumentPlacer, REGISTER_WORDS};
pub use frame::{Frame, Place};
pub use thread::{busy, set_busy, set_counters, set_thread_data, thread_data};
pub(crate) use trampoline::{JUMP_REACH, Jump, Prologue, SLOT_SIZE};
pub use weak::leak_checker_ignore;
