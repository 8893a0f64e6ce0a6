//! A copy of the driver or of a runtime, and what came of redirecting it.

use std::ops::Range;
use std::path::PathBuf;

use crate::Layer;

/// One loaded copy of the driver or a runtime. Each runtime has its own last error.
#[derive(Debug, PartialEq, Eq)]
pub struct Library {
    /// Counts from 0 in order of discovery. An object that is unloaded and loaded again gets a new one.
    pub id: u32,
    pub layer: Layer,
    /// A runtime's major version; 0 for the driver, and for a runtime whose version cannot be told.
    pub major: u32,
    /// Linked into a program or another library, whose own code `code` then covers too.
    pub is_static: bool,
    /// The executable part of the object that holds it.
    pub code: Range<usize>,
}

/// A library that a scan found.
#[derive(Debug)]
pub struct Sighting {
    pub path: PathBuf,
    pub library: &'static Library,
    /// How many entry points now lead to a handler.
    pub hooked: usize,
    /// Entry points that could not be redirected safely, and so go unwatched.
    pub refused: Vec<&'static str>,
    /// Why the library as a whole goes unwatched.
    pub failure: Option<String>,
}
