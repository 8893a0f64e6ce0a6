//! Reads a trace line by line, in constant memory.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;

use crate::batches::{Batch, Batches};
use crate::late_symbols::LateSymbols;
use crate::schema::{FORMAT_VERSION, Header, Record};
use crate::spool::{Decoder, SPOOL_EXTENSION, SpoolFile, trace_path};
use crate::{CallLine, Error, Frames, Problem, SymbolFiles};

pub const MAX_LINE_BYTES: usize = 16 << 20;

const BUFFER_BYTES: usize = 32 << 10;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// What [`Reader::skim`] yields.
#[derive(Debug)]
pub enum Skimmed<'a> {
    Call(&'a CallLine<'a>),
    /// Never a call.
    Other(Record),
}

/// Yields the records that follow the header.
pub struct Reader {
    path: PathBuf,
    lines: Batches,
    header: Header,
    /// The last call that was not in umtrace's own spelling, in that spelling.
    respelled: Batch,
    line_number: u64,
    parser: Parser,
    failed: bool,
}

impl Reader {
    /// Opens a trace, gzipped or not. A `.spool`, of a running process too, reads as the trace that it would
    /// make now, with unresolved frames; nothing is written.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.extension().is_some_and(|extension| extension == SPOOL_EXTENSION) {
            return Self::open_spool(path, Frames::Unresolved);
        }
        Self::new(path, File::open(path).map_err(|error| Problem::Io(error).at(path))?)
    }

    /// Reads a spool without writing anything, or its trace if it has been converted meanwhile.
    pub fn open_spool(path: &Path, frames: Frames) -> Result<Self, Error> {
        let text = |file| Decoder::new(file, frames)?.into_text();
        match SpoolFile::open(path).and_then(|file| file.map(text).transpose()).map_err(|problem| problem.at(path))? {
            Some(text) => Self::new(path, text),
            None if path.exists() => Err(Problem::EmptySpool.at(path)),
            None => Self::open(&trace_path(path)),
        }
    }

    /// `path` is only for messages.
    pub fn new(path: &Path, input: impl Read + Send + 'static) -> Result<Self, Error> {
        let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
        let zipped = input.fill_buf().map_err(|error| Problem::Io(error).at(path))?.starts_with(GZIP_MAGIC);
        let lines = Batches::new(if zipped { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) });
        let (header, respelled, line_number, parser, failed) = Default::default();
        let mut reader = Self { path: path.to_owned(), lines, header, respelled, line_number, parser, failed };
        reader.header = reader.read_header().map_err(|problem| problem.at(path))?;
        Ok(reader)
    }

    /// From here on, frames and findings that lack a line get one from `files`, by build id.
    pub fn resolve_with(&mut self, files: SymbolFiles) {
        self.parser.symbols = Some(LateSymbols::new(files));
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Once the records have run out: whether they did so before the `end` record.
    pub fn is_cut_short(&self) -> bool {
        !self.parser.saw_end
    }

    /// As `next`, several times faster on calls.
    #[inline]
    pub fn skim(&mut self) -> Option<Result<Skimmed<'_>, Error>> {
        if let Err(error) = self.advance(true)? {
            return Some(Err(error));
        }
        if let Some(call) = &self.lines.line().call {
            return Some(Ok(Skimmed::Call(call)));
        }
        let parsed = self.parser.parse(self.lines.line().bytes, self.line_number)?.and_then(|record| match record {
            Record::Call(_) => {
                let respelled = serde_json::to_vec(&record).unwrap_or_default();
                let unreadable = || Problem::BadLine { line: self.line_number, reason: "unreadable call".into() };
                self.respelled.hold(respelled).map(Skimmed::Call).ok_or_else(unreadable)
            }
            other => Ok(Skimmed::Other(other)),
        });
        self.failed = parsed.is_err();
        Some(parsed.map_err(|problem| problem.at(&self.path)))
    }

    /// As `next`, but calls in umtrace's own spelling are passed over unread.
    pub fn next_but_calls(&mut self) -> Option<Result<Record, Error>> {
        loop {
            match self.advance(false)? {
                Err(error) => return Some(Err(error)),
                Ok(()) if self.lines.line().bytes.starts_with(br#"{"type":"call","#) => {}
                Ok(()) => return self.record(),
            }
        }
    }

    fn record(&mut self) -> Option<Result<Record, Error>> {
        let parsed = self.parser.parse(self.lines.line().bytes, self.line_number)?;
        self.failed = parsed.is_err();
        Some(parsed.map_err(|problem| problem.at(&self.path)))
    }

    fn read_header(&mut self) -> Result<Header, Problem> {
        /// What every version's first line has.
        #[derive(Deserialize)]
        struct Opening {
            r#type: String,
            version: u64,
        }

        let line = match self.read_line(true) {
            Ok(false) | Err(Problem::LongLine { .. }) => return Err(Problem::NotATrace),
            result => result.map(|_| self.lines.line().bytes)?,
        };
        match serde_json::from_slice(line) {
            Ok(Opening { r#type, version }) if r#type == "header" && version > FORMAT_VERSION.into() => {
                Err(Problem::NewerVersion(version))
            }
            Ok(Opening { r#type, .. }) if r#type == "header" => {
                serde_json::from_slice(line).map_err(|error| bad_line(self.line_number, &error))
            }
            _ => Err(Problem::NotATrace),
        }
    }

    /// Reads the next line that is not blank; false if there is none.
    #[inline]
    fn read_line(&mut self, wants_calls: bool) -> Result<bool, Problem> {
        while self.lines.advance(wants_calls)? {
            self.line_number += 1;
            let line = self.lines.line().bytes;
            if line.len() > MAX_LINE_BYTES {
                return Err(Problem::LongLine { line: self.line_number });
            }
            if !line.trim_ascii_start().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves to the next line. Nothing follows an error.
    #[inline]
    fn advance(&mut self, wants_calls: bool) -> Option<Result<(), Error>> {
        if self.failed {
            return None;
        }
        let read = self.read_line(wants_calls).map_err(|problem| problem.at(&self.path));
        self.failed = read.is_err();
        read.map(|found| found.then_some(())).transpose()
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(false)?.map_or_else(|error| Some(Err(error)), |()| self.record())
    }
}

#[derive(Default)]
struct Parser {
    saw_end: bool,
    symbols: Option<LateSymbols>,
}

impl Parser {
    /// `None` if the trace was cut inside this line.
    fn parse(&mut self, line: &[u8], number: u64) -> Option<Result<Record, Problem>> {
        match serde_json::from_slice(line) {
            Ok(mut record) => {
                self.saw_end |= matches!(record, Record::End(_));
                self.symbols.iter_mut().for_each(|symbols| symbols.improve(&mut record));
                Some(Ok(record))
            }
            Err(error) => line.ends_with(b"\n").then(|| Err(bad_line(number, &error))),
        }
    }
}

fn bad_line(line: u64, error: &serde_json::Error) -> Problem {
    Problem::BadLine { line, reason: error.to_string().replace(" at line 1 column ", " at column ") }
}
