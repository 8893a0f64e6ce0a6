//! The trace: its records, how a spool becomes one, how it is read, and how its findings are shown.
#![forbid(unsafe_code)]

mod conversion;
mod error;
pub mod policy;
mod reader;
pub mod render;
pub mod report;
mod resolver;
pub mod room;
pub mod schema;
pub mod settings;
pub mod spool;

pub use conversion::{Conversion, Frames};
pub use error::{Error, Problem};
pub use reader::{CallSummary, MAX_LINE_BYTES, Reader, Skimmed};
pub use resolver::Resolver;
