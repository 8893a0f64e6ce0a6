//! A format at work: it follows the trace while that is read, then writes. With it, what HTML and Perfetto share.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use umtrace_trace::CallLine;
use umtrace_trace::allocations::Allocations;
use umtrace_trace::report::Report;
use umtrace_trace::schema::{Header, MemoryKind, Record};

use super::Style;

pub trait View {
    /// Takes one process after another, each starting with its header.
    fn record(&mut self, record: &Record) -> io::Result<()>;
    fn call(&mut self, call: &CallLine) -> io::Result<()>;
    fn write(self: Box<Self>, report: &Report, style: Style, output: &mut dyn Write) -> io::Result<()>;
}

/// A format that needs only the finished report.
pub struct Text(pub fn(&Report, Style) -> String);

impl View for Text {
    fn record(&mut self, _: &Record) -> io::Result<()> {
        Ok(())
    }

    fn call(&mut self, _: &CallLine) -> io::Result<()> {
        Ok(())
    }

    fn write(self: Box<Self>, report: &Report, style: Style, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(self.0(report, style).as_bytes())
    }
}

/// The memory of one kind on one device, or on the host.
pub type Pool = (Option<u32>, MemoryKind);

pub fn pool_label((device, kind): Pool) -> String {
    let kind = format!("{kind:?}").to_lowercase();
    device.map_or_else(|| format!("{kind} memory"), |device| format!("GPU {device} · {kind}"))
}

pub fn process_label(header: &Header) -> String {
    header.rank.map_or_else(|| format!("pid {}", header.pid), |rank| format!("rank {rank} (pid {})", header.pid))
}

/// Applies `call`, and tells `on_level` the live bytes of each pool that it changed.
#[inline]
pub fn apply(call: &CallLine, allocations: &mut Allocations, mut on_level: impl FnMut(Pool, u64)) {
    let mut changed = Vec::new();
    allocations.apply(call, |_, block| changed.push((block.owner(), block.kind)));
    changed.dedup();
    changed.into_iter().for_each(|pool| on_level(pool, allocations.usage()[&pool].live_bytes));
}

/// A nameless temporary file. It keeps memory flat, and the output untouched until the whole trace has been read.
pub fn scratch_file() -> io::Result<BufWriter<File>> {
    Ok(BufWriter::with_capacity(1 << 18, tempfile::tempfile()?))
}

pub fn rewound(scratch: BufWriter<File>) -> io::Result<File> {
    let mut file = scratch.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// Seven bits to a byte, lowest first.
#[inline]
pub fn push_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value > 127 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    bytes.push(value as u8);
}
