//! The journal: everything in a spool that is not a call. An entry comes before the calls that use it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::schema::{Coverage, Finding, Header, Kernel, Layer, Notice, Source};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// The spool writes this one itself.
    Header(Header),
    Api(Api),
    StatusName {
        layer: Layer,
        code: i32,
        name: String,
    },
    /// Names the getter that is counted in `slot`. Slots with one name are added up.
    Counter {
        slot: usize,
        name: String,
    },
    /// `path` is in bytes because a path need not be UTF-8. See [`Entry::module`].
    Module {
        id: u32,
        path: Vec<u8>,
        build_id: Vec<u8>,
    },
    /// Return addresses as module id and offset, innermost first. An id without a `Module` means no module.
    Stack {
        id: u32,
        frames: Vec<(u32, u64)>,
    },
    PythonLine {
        id: u32,
        source: Source,
    },
    /// The stack `native` under another id, with `PythonLine`s, innermost first.
    PythonStack {
        id: u32,
        native: u32,
        lines: Vec<u32>,
    },
    Kernel(Kernel),
    Coverage(Coverage),
    Notice(Notice),
    FindingText(Box<FindingText>),
    /// A serialised `policy::Policy`.
    Policy(serde_json::Value),
}

impl Entry {
    pub fn module(id: u32, path: &Path, build_id: &[u8]) -> Self {
        Self::Module { id, path: path.as_os_str().as_bytes().to_vec(), build_id: build_id.to_vec() }
    }
}

/// Replaces any earlier text with this id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingText {
    pub id: u32,
    pub finding: umtrace_engine::Finding,
    /// Present if the process resolved it, in which case the binaries are not needed again.
    pub resolved: Option<Finding>,
    pub printed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Api {
    pub index: u16,
    pub name: String,
    pub layer: Layer,
    pub params: Vec<Param>,
}

/// A call's argument words are those of each parameter in turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub kind: ValueKind,
    pub words: u8,
    /// Each parameter that has one takes the next of the call's output words.
    pub output: Option<ValueKind>,
}

/// How to show a value. The 32-bit kinds ignore the high half of their word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueKind {
    I32,
    U32,
    I64,
    U64,
    /// An address or a handle.
    Hex,
    F32,
    /// Two words: `x | y << 32`, then `z`.
    Dim3,
    /// A struct, shown word by word.
    Words,
    /// An `I32` that is shown by name, if it is an index into these.
    Named(Vec<String>),
}
