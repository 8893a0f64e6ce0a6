//! Turns a spool into the trace beside it, while its process runs or afterwards.
//!
//! The spool is the truth for as long as it exists: the trace is written from the start by whoever holds
//! the trace's lock, and the spool is removed only once the trace is complete.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::room::Room;
use crate::schema::Ending;
use crate::spool::{Decoder, SpoolFile, trace_path};
use crate::{Error, Problem};

/// A trace up to this size may use the last of the disk.
const SMALL_TRACE_BYTES: u64 = 1 << 20;

/// Whether `frame` records get functions and lines. Findings always do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    Resolved,
    #[default]
    Unresolved,
}

/// After an error the partial trace is gone and the spool stays, so nothing is lost.
pub struct Conversion {
    spool: PathBuf,
    trace: PathBuf,
    decoder: Decoder,
    output: File,
    /// Kept between looks, since new pages cost more than filling them.
    batch: Vec<u8>,
    length: u64,
    /// How much of the spool has its pages.
    touched: u64,
    failed: bool,
}

impl Conversion {
    /// `None` if another converter has the spool or has finished it, or its process is still making it.
    pub fn open(spool: &Path, frames: Frames) -> Result<Option<Self>, Error> {
        let Some(file) = SpoolFile::open(spool).map_err(|problem| problem.at(spool))? else { return Ok(None) };
        let decoder = Decoder::new(file, frames).map_err(|problem| problem.at(spool))?;
        let trace = trace_path(spool);
        let output = claim(spool, &trace).map_err(|error| Problem::Io(error).at(&trace))?;
        Ok(output.map(|output| Self {
            spool: spool.to_owned(),
            trace,
            decoder,
            output,
            batch: Vec::new(),
            length: 0,
            touched: 0,
            failed: false,
        }))
    }

    /// As `open`, and `None` while the process lives: until then, its trace may be rewritten at any time.
    pub fn open_if_ended(spool: &Path, frames: Frames) -> Result<Option<Self>, Error> {
        match SpoolFile::open(spool).map_err(|problem| problem.at(spool))? {
            Some(file) if !file.is_held() => Self::open(spool, frames),
            _ => Ok(None),
        }
    }

    /// Whether the process is still there.
    pub fn is_alive(&self) -> bool {
        self.decoder.is_held()
    }

    /// Appends what is complete, a batch of lines at a time. After each, `grown` is given the trace's path.
    pub fn advance(&mut self, grown: impl FnMut(&Path) -> Result<(), Error>) -> Result<(), Error> {
        // A new page costs more than all else in recording a call; here the program need not wait for it.
        self.touched = self.decoder.file().touch_from(self.touched);
        self.append_after(Decoder::look, grown)
    }

    /// Writes the rest and returns the trace's path. `ending` is given by whoever waited for the process.
    /// The spool is removed unless the process is still running; then a later conversion redoes the trace.
    pub fn finish(mut self, ending: Option<Ending>) -> Result<PathBuf, Error> {
        let running = self.append_after(|decoder| decoder.last_look(ending), |_| Ok(()))?;
        match if running { Ok(()) } else { fs::remove_file(&self.spool) } {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Problem::Io(error).at(&self.spool)),
            _ => Ok(self.trace),
        }
    }

    fn append_after<T>(
        &mut self,
        look: impl FnOnce(&mut Decoder) -> Result<T, Problem>,
        grown: impl FnMut(&Path) -> Result<(), Error>,
    ) -> Result<T, Error> {
        if self.failed {
            return Err(Problem::Io(io::Error::other("not written; the spool is kept")).at(&self.trace));
        }
        let seen = look(&mut self.decoder).map_err(|problem| problem.at(&self.spool));
        seen.and_then(|seen| self.append_batches(grown).map(|()| seen)).inspect_err(|_| {
            self.failed = true;
            // It takes room that the program may need, and the spool holds all that it does.
            let _ = (self.output.set_len(0), fs::remove_file(&self.trace));
        })
    }

    fn append_batches(&mut self, mut grown: impl FnMut(&Path) -> Result<(), Error>) -> Result<(), Error> {
        loop {
            self.decoder.next_batch(&mut self.batch).map_err(|problem| problem.at(&self.spool))?;
            if self.batch.is_empty() {
                return Ok(());
            }
            self.append_batch().map_err(|error| Problem::Io(error).at(&self.trace))?;
            grown(&self.trace)?;
        }
    }

    fn append_batch(&mut self) -> io::Result<()> {
        let (room, bytes) = (Room::of(self.output.as_fd(), self.length), self.batch.len() as u64);
        self.length += bytes;
        if bytes > room.under_limit {
            return Err(Errno::FBIG.into());
        }
        if bytes > room.spare_on_disk && self.length > SMALL_TRACE_BYTES {
            return Err(Errno::NOSPC.into());
        }
        self.output.write_all(&self.batch)
    }
}

/// The emptied trace, locked.
fn claim(spool: &Path, trace: &Path) -> io::Result<Option<File>> {
    let (output, is_new) = match File::create_new(trace) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => (File::options().write(true).open(trace)?, false),
        result => (result?, true),
    };
    match output.try_lock() {
        Ok(()) => {}
        // On a file system without locks, the trace belongs to whoever made it.
        Err(TryLockError::Error(_)) if is_new => {}
        Err(_) => return Ok(None),
    }
    // The last holder of the lock may have completed the trace, or given up and removed it.
    if !spool.try_exists()? || rustix::fs::fstat(&output)?.st_nlink == 0 {
        return Ok(None);
    }
    output.set_len(0)?;
    Ok(Some(output))
}
