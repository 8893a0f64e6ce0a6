//! Operations in, findings out. Knows no CUDA library.
#![forbid(unsafe_code)]

mod finding;
pub mod op;
mod rule;

pub use finding::{Finding, Place, Severity, Update};
pub use rule::Rule;
