//! Finds the files of a trace and opens them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use umtrace_trace::report::Report;
use umtrace_trace::schema::{Notice, NoticeKind};
use umtrace_trace::settings::DEFAULT_ROOT;
use umtrace_trace::spool::{SPOOL_EXTENSION, TRACE_EXTENSION};
use umtrace_trace::{Conversion, Error, Frames, Problem, Reader, SymbolFiles};

use crate::progress;

/// The files that a TRACE argument stands for; at least one.
pub fn named_by(trace: Option<&Path>) -> Result<Vec<PathBuf>, String> {
    let path = trace.map_or_else(newest_folder, |path| Ok(path.to_owned()))?;
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    match in_folder(&path) {
        Ok(files) if files.is_empty() => Err(format!("{} holds no trace (*.{TRACE_EXTENSION})", path.display())),
        files => files.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

/// One file for each process. While a spool exists, the trace beside it is not complete.
pub fn in_folder(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let by_preference =
        [format!(".{SPOOL_EXTENSION}"), format!(".{TRACE_EXTENSION}"), format!(".{TRACE_EXTENSION}.gz")];
    let mut processes = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let known = by_preference.iter().enumerate().find_map(|(rank, end)| Some((name.strip_suffix(end)?, rank)));
        // Copying a folder on macOS adds a hidden `._` twin to each file.
        if let Some((stem, rank)) = known.filter(|_| !name.starts_with('.')) {
            let file = (rank, entry.path());
            let best = processes.entry(stem.to_owned()).or_insert_with(|| file.clone());
            *best = file.min(best.clone());
        }
    }
    Ok(processes.into_values().map(|(_, path)| path).collect())
}

pub fn is_spool(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == SPOOL_EXTENSION)
}

/// Opens the files of a trace in the way that the user asked for.
#[derive(Default)]
pub struct Opener {
    symbols: SymbolFiles,
    progress: bool,
}

impl Opener {
    pub fn new(symbol_folders: &[PathBuf], progress: bool) -> Result<Self, String> {
        let mut symbols = SymbolFiles::default();
        for folder in symbol_folders {
            symbols.add_folder(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
        }
        if symbols.is_empty() && !symbol_folders.is_empty() {
            return Err("--symbols: found no binary or debug file with a build id".into());
        }
        Ok(Self { symbols, progress })
    }

    /// First turns a spool into a trace, where that is possible.
    pub fn open(&self, path: &Path) -> Result<Reader, Error> {
        let convert = || {
            let _spinner = self.progress.then(|| progress::converting(path));
            Conversion::open_if_ended(path, Frames::Resolved).ok()??.finish(None).ok()
        };
        let converted = is_spool(path).then(convert).flatten();
        let path = converted.as_deref().unwrap_or(path);
        let mut reader = match File::open(path) {
            // It cannot be converted (a live process, a read-only folder, another converter), so it is read as it is.
            _ if is_spool(path) => Reader::open_spool(path, Frames::Resolved)?,
            Ok(file) if self.progress => Reader::new(path, progress::reading(path).wrap_read(file))?,
            Ok(file) => Reader::new(path, file)?,
            Err(error) => return Err(Error { path: path.to_owned(), problem: error.into() }),
        };
        if !self.symbols.is_empty() {
            reader.resolve_with(self.symbols.clone());
        }
        Ok(reader)
    }

    /// Adds one process to `report`.
    pub fn read(&self, path: &Path, report: &mut Report) -> Result<(), Error> {
        self.open_for(path, report)?.map_or(Ok(()), |mut reader| report.read(&mut reader))
    }

    /// As `open`, but an empty spool only leaves a notice in `report`.
    pub fn open_for(&self, path: &Path, report: &mut Report) -> Result<Option<Reader>, Error> {
        match self.open(path) {
            Ok(reader) => Ok(Some(reader)),
            Err(error @ Error { problem: Problem::EmptySpool, .. }) => {
                report.add_notice(&Notice { kind: NoticeKind::Other, message: error.to_string() });
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

fn newest_folder() -> Result<PathBuf, String> {
    let entries = fs::read_dir(DEFAULT_ROOT).into_iter().flatten().flatten().map(|entry| entry.path());
    let newest =
        entries.filter(|path| path.is_dir()).filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
    let none = || format!("no trace under {DEFAULT_ROOT}/; name one, or make one with `umtrace run`");
    newest.max().map(|(_, path)| path).ok_or_else(none)
}
