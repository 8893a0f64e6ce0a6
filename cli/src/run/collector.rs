//! Turns the spools of one run into traces and reads them while the program runs, so that little is left to do
//! once it has ended.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{io, mem};

use umtrace_trace::render::counted;
use umtrace_trace::report::Report;
use umtrace_trace::schema::{Ending, Notice, NoticeKind};
use umtrace_trace::spool::{belongs_to_run, trace_path};
use umtrace_trace::{Conversion, Error, Frames, Reader};

use crate::traces;

/// Each takes three descriptors. Further processes wait their turn.
const MAX_FOLLOWED: usize = 64;

pub struct Collector<'a> {
    folder: &'a Path,
    run: &'a str,
    /// Picks out the traces that the report covers.
    selector: String,
    program_pid: u32,
    /// By the path of the spool.
    followed: BTreeMap<PathBuf, Follower>,
    /// The traces that are in `report`.
    finished: HashSet<PathBuf>,
    /// The spools that could not be followed. They are read whole at the end.
    deferred: HashSet<PathBuf>,
    report: Report,
}

impl<'a> Collector<'a> {
    /// Without `children`, the report covers the program's own process alone.
    pub fn new(folder: &'a Path, run: &'a str, program_pid: u32, children: bool) -> Self {
        // In the name of a trace, the process id comes just before the run.
        let selector = if children { run.to_owned() } else { format!("{program_pid}-{run}") };
        let (followed, finished, deferred, report) = Default::default();
        Self { folder, run, selector, program_pid, followed, finished, deferred, report }
    }

    pub fn poll(&mut self) {
        self.follow_new_spools();
        for (spool, mut follower) in mem::take(&mut self.followed) {
            if follower.advance().is_err() {
                self.deferred.insert(spool);
            } else if follower.conversion.is_alive() || follower.is_of(self.program_pid) {
                // The program's own trace waits for its exit status.
                self.followed.insert(spool, follower);
            } else {
                self.close(spool, follower, None);
            }
        }
    }

    /// `ending` is the program's. `begun` is the number of traces that its processes say they have made.
    pub fn finish(mut self, ending: Option<Ending>, begun: u64) -> Report {
        self.poll();
        for (spool, follower) in mem::take(&mut self.followed) {
            let ending = ending.filter(|_| follower.is_of(self.program_pid));
            self.close(spool, follower, ending);
        }
        let remaining = self.unread_files().unwrap_or_else(|error| {
            self.note(NoticeKind::CheckingOff, format!("cannot read {}: {error}", self.folder.display()));
            Vec::new()
        });
        for path in remaining {
            if let Err(error) = traces::Opener::default().read(&path, &mut self.report) {
                self.note(NoticeKind::CheckingOff, error.to_string());
            } else if self.deferred.contains(&path) && path.exists() {
                let message = format!("{} could not be turned into a trace; `umtrace report` reads it", path.display());
                self.note(NoticeKind::NotSaved, message);
            }
        }
        let missing = begun.saturating_sub(self.files_of_run().map_or(0, |files| files.len() as u64));
        if missing > 0 {
            let traces = counted(missing, "trace", "traces");
            self.note(
                NoticeKind::CheckingOff,
                format!("{traces} of this run went missing from {}", self.folder.display()),
            );
        }
        self.report
    }

    fn files_of_run(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = match traces::in_folder(self.folder) {
            // The first process that uses CUDA makes the folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            files => files?,
        };
        files.retain(|path| belongs_to_run(path, self.run));
        Ok(files)
    }

    fn unread_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = self.files_of_run()?;
        files.retain(|path| belongs_to_run(path, &self.selector) && !self.finished.contains(&trace_path(path)));
        Ok(files)
    }

    fn follow_new_spools(&mut self) {
        for path in self.unread_files().unwrap_or_default() {
            let is_new =
                traces::is_spool(&path) && !self.followed.contains_key(&path) && !self.deferred.contains(&path);
            if is_new && self.followed.len() < MAX_FOLLOWED {
                match Conversion::open(&path, Frames::Resolved) {
                    Ok(Some(conversion)) => _ = self.followed.insert(path, Follower::new(conversion)),
                    Ok(None) => {}
                    Err(_) => _ = self.deferred.insert(path),
                }
            }
        }
    }

    fn close(&mut self, spool: PathBuf, follower: Follower, ending: Option<Ending>) {
        match follower.finish(ending) {
            Ok(report) => {
                self.report.merge(report);
                self.finished.insert(trace_path(&spool));
            }
            Err(_) => _ = self.deferred.insert(spool),
        }
    }

    fn note(&mut self, kind: NoticeKind, message: String) {
        self.report.add_notice(&Notice { kind, message });
    }
}

/// One process.
struct Follower {
    conversion: Conversion,
    tail: Tail,
}

impl Follower {
    fn new(conversion: Conversion) -> Self {
        Self { conversion, tail: Tail::default() }
    }

    /// A process in a container may have our child's id too, but not our id as its parent's.
    fn is_of(&self, child: u32) -> bool {
        let header = self.tail.reader.as_ref().map(Reader::header);
        header.is_some_and(|header| (header.pid, header.parent) == (child, std::process::id()))
    }

    /// Each batch is read back while it is in the cache, and is too short for the reader to start a thread.
    fn advance(&mut self) -> Result<(), Error> {
        self.conversion.advance(|trace| self.tail.catch_up(trace))
    }

    fn finish(mut self, ending: Option<Ending>) -> Result<Report, Error> {
        self.tail.catch_up(&self.conversion.finish(ending)?)?;
        Ok(self.tail.report)
    }
}

/// Reads a trace that grows by whole lines.
#[derive(Default)]
struct Tail {
    reader: Option<Reader>,
    report: Report,
}

impl Tail {
    fn catch_up(&mut self, trace: &Path) -> Result<(), Error> {
        match &mut self.reader {
            Some(reader) => self.report.read_on(reader),
            None => self.report.read(self.reader.insert(Reader::open(trace)?)),
        }
    }
}
