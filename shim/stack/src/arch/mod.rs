//! Everything that depends on the CPU.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::{Unwinder, status_is_read};

#[cfg(not(target_arch = "x86_64"))]
compile_error!("umtrace supports only x86-64");
