//! The names of a process's files: `PROGRAM-PID-[RUN-]UNIQUE[-rankN]`.

use std::path::{Path, PathBuf};

use crate::schema::Header;

pub const SPOOL_EXTENSION: &str = "spool";
pub const TRACE_EXTENSION: &str = "jsonl";

/// Keeps the whole name within what file systems allow.
const MAX_PART: usize = 64;

pub fn file_name(header: &Header, unique: u32) -> String {
    let program = header.command.first().and_then(|path| path.rsplit('/').next()).filter(|name| !name.is_empty());
    let program = plain(program.unwrap_or("process"));
    let run = header.run.as_deref().map(|run| plain(run) + "-").unwrap_or_default();
    let rank = header.rank.map(|rank| format!("-rank{rank}")).unwrap_or_default();
    format!("{program}-{}-{run}{unique:08x}{rank}.{SPOOL_EXTENSION}", header.pid)
}

/// Whether the spool or trace at `path` is of a process whose header names `run`.
pub fn belongs_to_run(path: &Path, run: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(&format!("-{}-", plain(run))))
}

pub fn trace_path(spool: &Path) -> PathBuf {
    spool.with_extension(TRACE_EXTENSION)
}

/// Without dots, which could hide the file, and without anything a shell or terminal would act on.
fn plain(text: &str) -> String {
    text.chars().take(MAX_PART).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
