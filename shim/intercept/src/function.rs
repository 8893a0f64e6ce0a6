//! What the table knows about one entry point.

use std::ops::RangeInclusive;

/// The CUDA API that a function, library or status belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layer {
    Driver,
    Runtime,
}

/// How to read a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Also enums.
    I32,
    U32,
    I64,
    U64,
    Size,
    /// Any address, `CUdeviceptr` included.
    Pointer,
    /// An opaque object other than a stream: a context, an event, an array.
    Handle,
    Stream,
    Float,
    /// Two words: `x | y << 32`, then `z` in the low half.
    Dim3,
    /// Any other struct passed by value.
    Struct,
}

/// One parameter, and where the calling convention puts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Param {
    /// As the newest header spells it.
    pub name: &'static str,
    pub kind: Kind,
    /// The first of its words, as an index for `Frame::word`. For a `Float`, the number of its vector register.
    pub word: u8,
    pub words: u8,
    /// For a pointer to one value that the call writes, the kind of that value.
    pub output: Option<Kind>,
}

/// An exported symbol with one signature. A symbol whose signature changed between runtimes has several.
#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    /// Its position in `functions()`.
    pub index: u16,
    /// As exported: `cuMemcpyHtoD_v2_ptds`.
    pub symbol: &'static str,
    /// As programs write it: `cuMemcpyHtoD`.
    pub name: &'static str,
    /// The N of a `_vN` suffix, else 1.
    pub version: u8,
    pub layer: Layer,
    /// The toolkits whose headers give the symbol this signature.
    pub majors: RangeInclusive<u32>,
    /// Stream 0 means the calling thread's stream (`_ptds`, `_ptsz`).
    pub per_thread_stream: bool,
    /// Called by code that nvcc generates, not by the programmer. What it returns need not be a status.
    pub bookkeeping: bool,
    pub params: &'static [Param],
    /// How many words of arguments are passed on the stack.
    pub stack_words: u8,
    /// The word of the last parameter that is a stream.
    pub stream_word: Option<u8>,
}

impl Function {
    /// The parameter that the header calls `name`.
    pub fn param(&self, name: &str) -> Option<&'static Param> {
        self.params.iter().find(|param| param.name == name)
    }
}
