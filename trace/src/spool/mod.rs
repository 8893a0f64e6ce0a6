//! The spool's format, and the reading of it. The `umtrace-spool` crate writes it.

mod calls;
mod decoder;
mod effect;
mod entry;
mod file;
mod journal;
pub mod layout;
mod line;
mod name;

pub(crate) use decoder::Decoder;
pub use effect::Effect;
pub use entry::{Api, Entry, FindingText, Param, ValueKind};
pub(crate) use file::SpoolFile;
pub use name::{SPOOL_EXTENSION, TRACE_EXTENSION, belongs_to_run, file_name, trace_path};
