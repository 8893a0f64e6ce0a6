//! Turns a hooked call's raw arguments into the engine's operations, and asks the driver questions.
//!
//! The caller keeps the driver calls made here out of the trace, and restores `errno`.

pub mod abi;
mod call;
mod calls;
mod decoder;
mod driver;
mod driver_log;
mod fork;
mod kernels;
mod memory;
mod registry;
mod session;
mod signature;
#[cfg(test)]
mod tests;

pub use calls::{LAUNCH_KERNEL, LAUNCH_KERNEL_EX, launch_config};
pub use decoder::{Decoder, Phase, When};
pub use driver::driver_symbols;
pub use fork::{after_fork, before_fork};
pub use registry::register;
pub use session::{Session, ThreadState};
