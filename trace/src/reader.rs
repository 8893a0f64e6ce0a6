//! Reads a trace line by line, in constant memory.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;

use crate::schema::{Call, FORMAT_VERSION, Header, Record};
use crate::spool::{Decoder, SPOOL_EXTENSION, SpoolFile, trace_path};
use crate::{Error, Frames, Problem};

pub const MAX_LINE_BYTES: usize = 16 << 20;

const BUFFER_BYTES: usize = 128 << 10;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How umtrace and `jq -c` start a call. Any other spelling is read too, only slower.
const CALL_PREFIX: &[u8] = br#"{"type":"call","#;

/// The part of a call that is cheap to read.
#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct CallSummary<'a> {
    #[serde(borrow)]
    pub api: Cow<'a, str>,
    #[serde(borrow)]
    status: Option<Text<'a>>,
    pub thread: u32,
}

/// serde borrows a `Cow` only when it is a field of its own.
#[derive(Debug, PartialEq, Eq, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl CallSummary<'_> {
    /// `None` if the call never returned.
    pub fn status(&self) -> Option<&str> {
        self.status.as_ref().map(|text| &*text.0)
    }

    pub fn failed(&self) -> bool {
        self.status().is_some_and(Call::is_failure)
    }
}

#[derive(Debug)]
pub enum Skimmed<'a> {
    Call(CallSummary<'a>),
    Other(Record),
}

/// Yields the records that follow the header.
pub struct Reader {
    path: PathBuf,
    input: Box<dyn BufRead + Send>,
    header: Header,
    line: Vec<u8>,
    line_number: u64,
    saw_end: bool,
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
        let input: Box<dyn BufRead + Send> = if zipped {
            Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(input)))
        } else {
            Box::new(input)
        };
        let (header, line) = Default::default();
        let mut reader =
            Self { path: path.to_owned(), input, header, line, line_number: 0, saw_end: false, failed: false };
        reader.header = reader.read_header().map_err(|problem| problem.at(path))?;
        Ok(reader)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Once the records have run out: whether they did so before the `end` record.
    pub fn is_cut_short(&self) -> bool {
        !self.saw_end
    }

    /// As `next`, several times faster on calls.
    pub fn skim(&mut self) -> Option<Result<Skimmed<'_>, Error>> {
        self.parse_next(Skimmed::Call, |record| match record {
            Record::Call(call) => Skimmed::Call(CallSummary {
                api: call.api.into(),
                status: call.status.map(|status| Text(status.into())),
                thread: call.thread,
            }),
            other => Skimmed::Other(other),
        })
    }

    fn read_header(&mut self) -> Result<Header, Problem> {
        /// What every version's first line has.
        #[derive(Deserialize)]
        struct Opening {
            r#type: String,
            version: u64,
        }

        match self.read_line() {
            Err(Problem::LongLine { .. }) => return Err(Problem::NotATrace),
            result => result?,
        };
        match serde_json::from_slice(&self.line) {
            Ok(Opening { r#type, version }) if r#type == "header" && version > FORMAT_VERSION.into() => {
                Err(Problem::NewerVersion(version))
            }
            Ok(Opening { r#type, .. }) if r#type == "header" => {
                serde_json::from_slice(&self.line).map_err(|error| bad_line(self.line_number, &error))
            }
            _ => Err(Problem::NotATrace),
        }
    }

    /// Reads the next line that is not blank; false if there is none.
    fn read_line(&mut self) -> Result<bool, Problem> {
        loop {
            self.line.clear();
            self.line_number += 1;
            match (&mut self.input).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line) {
                // A gzip stream that was cut short.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(!self.line.is_empty()),
                Err(error) => return Err(error.into()),
                Ok(0) => return Ok(false),
                Ok(length) if length > MAX_LINE_BYTES => return Err(Problem::LongLine { line: self.line_number }),
                Ok(_) => {}
            }
            if self.line.starts_with(BYTE_ORDER_MARK) {
                self.line.drain(..BYTE_ORDER_MARK.len());
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    fn parse_next<'a, C: Deserialize<'a>, T>(
        &'a mut self,
        from_call: impl FnOnce(C) -> T,
        from_record: impl FnOnce(Record) -> T,
    ) -> Option<Result<T, Error>> {
        if self.failed {
            return None;
        }
        let problem = match self.read_line() {
            Ok(false) => return None,
            Err(problem) => problem,
            Ok(true) => {
                // serde buffers the whole of a tagged enum before it picks a variant, so calls go around that.
                let parsed = if self.line.starts_with(CALL_PREFIX) {
                    serde_json::from_slice(&self.line).map(from_call)
                } else {
                    let record = serde_json::from_slice(&self.line);
                    self.saw_end |= matches!(record, Ok(Record::End(_)));
                    record.map(from_record)
                };
                match parsed {
                    Ok(item) => return Some(Ok(item)),
                    // The cut fell inside the last line.
                    Err(_) if !self.line.ends_with(b"\n") => return None,
                    Err(error) => bad_line(self.line_number, &error),
                }
            }
        };
        self.failed = true;
        Some(Err(problem.at(&self.path)))
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.parse_next(Record::Call, |record| record)
    }
}

fn bad_line(line: u64, error: &serde_json::Error) -> Problem {
    Problem::BadLine { line, reason: error.to_string().replace(" at line 1 column ", " at column ") }
}
