//! The decoders, by subject. Each file opens with the rows that say which functions it decodes.
//!
//! A row matches every version and default-stream flavour of its functions. The runtime shares the driver's decoder
//! wherever their parameters agree.

mod allocation;
mod array;
mod backing;
mod batch;
mod code;
mod context;
mod copy;
mod geometry;
mod graph;
mod launch;
mod managed;
mod memset;
mod runtime_copy;
mod stream;

use umtrace_intercept::{Function, Layer};

pub use self::launch::{LAUNCH_KERNEL, LAUNCH_KERNEL_EX, launch_config};
use crate::decoder::{Condition, Decode, Decoder, When};

pub(crate) const ROWS: &[&[Row]] = &[
    allocation::ROWS,
    array::ROWS,
    backing::ROWS,
    batch::ROWS,
    code::ROWS,
    context::ROWS,
    copy::ROWS,
    graph::ROWS,
    launch::ROWS,
    managed::ROWS,
    memset::ROWS,
    runtime_copy::ROWS,
    stream::ROWS,
];

static OTHER_STREAM_CALL: Row = early(&[], stream::use_stream).incidental();

pub(crate) struct Row {
    pub names: &'static [&'static str],
    first_version: u8,
    decoder: Decoder,
}

pub(crate) fn find(function: &Function) -> Option<&'static Decoder> {
    match ROWS.iter().copied().flatten().find(|row| row.names.contains(&function.name)) {
        Some(row) => (function.version >= row.first_version).then_some(&row.decoder),
        None => {
            let takes_stream = function.stream_word.is_some();
            (function.layer == Layer::Driver && takes_stream).then_some(&OTHER_STREAM_CALL.decoder)
        }
    }
}

const fn row(names: &'static [&'static str], when: When, early: bool, run: Decode) -> Row {
    Row { names, first_version: 1, decoder: Decoder { when, early, incidental: false, run, only_if: None } }
}

/// Driver functions that are decoded before and after the call.
const fn early(names: &'static [&'static str], run: Decode) -> Row {
    row(names, When::Always, true, run)
}

/// Driver functions that are decoded after the call.
const fn late(names: &'static [&'static str], run: Decode) -> Row {
    row(names, When::Always, false, run)
}

/// Runtime functions. Whether one acted alone is known only after the call.
const fn alone(names: &'static [&'static str], run: Decode) -> Row {
    row(names, When::Alone, false, run)
}

const fn outermost(names: &'static [&'static str], run: Decode) -> Row {
    row(names, When::Outermost, false, run)
}

impl Row {
    /// Leaves out version 1, which has 32-bit addresses and sizes.
    const fn since_v2(mut self) -> Self {
        self.first_version = 2;
        self
    }

    const fn only_if(mut self, condition: Condition) -> Self {
        self.decoder.only_if = Some(condition);
        self
    }

    const fn incidental(mut self) -> Self {
        self.decoder.incidental = true;
        self
    }
}
