//! Everything that depends on the CPU and its calling convention.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("umtrace intercepts calls on x86-64 Linux only");
