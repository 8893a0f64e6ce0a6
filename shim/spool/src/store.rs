//! Hands out the chunks of a spool and fills the shared ones. It all runs under the spool's lock.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use rustix::io::{self, Errno};
use umtrace_trace::spool::layout::{BODY_WORDS, Progress, TALLY_WORDS, WORD_BYTES, call, chunk, counters, kind, root};

use crate::mapping::{self, Chunk, Chunks, Mapping};

/// Chunks that calls may not take, so that findings are still saved once the file cannot grow.
const RESERVED_CHUNKS: usize = 8;
/// The file grows early, so that `umtrace run` can pay for its new pages in the program's place.
const CHUNKS_AHEAD: usize = 32;
const PREFAULT_CHUNKS: usize = 8;
const MAX_CALLS_IN_CHUNK: u64 = (BODY_WORDS / call::FIXED_WORDS) as u64;

pub type Words = &'static [AtomicU64];

#[inline]
pub fn body(chunk: Chunk) -> Words {
    &chunk[chunk::HEADER_WORDS..]
}

#[inline]
pub fn fill(target: &[AtomicU64], words: &[u64]) {
    target.iter().zip(words).for_each(|(cell, &word)| cell.store(word, Relaxed));
}

/// A chunk of calls that its lane has left.
pub struct Sealed {
    pub chunk: Chunk,
    pub calls: u64,
    pub last_seq: u64,
}

pub struct Store {
    root: Chunk,
    /// Runs of unused chunks, in the file's order.
    fresh: VecDeque<Chunks>,
    /// How many of the next fresh chunks have their pages.
    prefaulted: usize,
    journal: Option<Chunk>,
    tallies: Vec<Chunk>,
    unused_counters: Words,
    lanes: u64,
    keep_last: Option<u64>,
    /// Oldest first. Empty without `keep_last`.
    sealed: VecDeque<Sealed>,
    sealed_calls: u64,
}

impl Store {
    pub fn new(first_segment: Chunks, keep_last: Option<u64>) -> Self {
        let root = &first_segment[0];
        root[root::CHUNKS].store(1, Relaxed);
        root[root::KEEP_LAST].store(keep_last.unwrap_or(u64::MAX), Relaxed);
        Self {
            root,
            fresh: [&first_segment[1..]].into(),
            prefaulted: 0,
            journal: None,
            tallies: Vec::new(),
            unused_counters: &[],
            lanes: 0,
            keep_last,
            sealed: VecDeque::new(),
            sealed_calls: 0,
        }
    }

    /// Appends all of `line` or none of it.
    pub fn append(&mut self, mapping: &Mapping, line: &[[u8; WORD_BYTES]]) -> io::Result<()> {
        let used = |chunk: Chunk| usize::from(Progress::from_word(chunk[chunk::PROGRESS].load(Relaxed)).words);
        let left = self.journal.map_or(0, |chunk| BODY_WORDS - used(chunk));
        self.provide(mapping, line.len().saturating_sub(left).div_ceil(BODY_WORDS), true)?;
        let mut rest = line;
        while !rest.is_empty() {
            let chunk = match self.journal.filter(|chunk| used(chunk) < BODY_WORDS) {
                Some(chunk) => chunk,
                None => self.take(mapping, kind::JOURNAL)?,
            };
            self.journal = Some(chunk);
            let start = used(chunk);
            let part;
            (part, rest) = rest.split_at(rest.len().min(BODY_WORDS - start));
            for (cell, &bytes) in body(chunk)[start..].iter().zip(part) {
                cell.store(u64::from_le_bytes(bytes), Relaxed);
            }
            let progress = Progress { words: (start + part.len()) as u16, ..Progress::default() };
            chunk[chunk::PROGRESS].store(progress.to_word(), Release);
        }
        Ok(())
    }

    pub fn tally_cell(&mut self, mapping: &Mapping, id: u32) -> io::Result<Words> {
        let start = id as usize * TALLY_WORDS;
        while self.tallies.len() <= start / BODY_WORDS {
            let chunk = self.take(mapping, kind::TALLIES)?;
            self.tallies.push(chunk);
        }
        Ok(&body(self.tallies[start / BODY_WORDS])[start % BODY_WORDS..][..TALLY_WORDS])
    }

    /// The counters of a new lane.
    pub fn add_lane(&mut self, mapping: &Mapping) -> io::Result<Words> {
        if self.unused_counters.len() < counters::WORDS {
            self.unused_counters = body(self.take(mapping, kind::COUNTERS)?);
        }
        let block;
        (block, self.unused_counters) = self.unused_counters.split_at(counters::WORDS);
        self.lanes += 1;
        Ok(block)
    }

    /// An empty chunk for a lane that has filled `full`.
    pub fn exchange(&mut self, mapping: &Mapping, full: Option<Sealed>) -> io::Result<Chunk> {
        if let (Some(full), Some(_)) = (full, self.keep_last) {
            self.sealed_calls += full.calls;
            self.sealed.push_back(full);
        }
        // Each lane can have one later chunk whose calls are older than the end of the oldest chunk.
        let needed = self.keep_last.map_or(u64::MAX, |calls| calls.saturating_add(self.lanes * MAX_CALLS_IN_CHUNK));
        if self.sealed.front().is_some_and(|oldest| self.sealed_calls - oldest.calls >= needed)
            && let Some(chunk) = self.recycle()
        {
            return Ok(chunk);
        }
        self.take(mapping, kind::CALLS).or_else(|error| self.recycle().ok_or(error))
    }

    fn recycle(&mut self) -> Option<Chunk> {
        let Sealed { chunk, calls, last_seq } = self.sealed.pop_front()?;
        self.sealed_calls -= calls;
        self.root[root::FLOOR].fetch_max(last_seq.saturating_add(1), Relaxed);
        chunk[chunk::PROGRESS].store(Progress::default().to_word(), Release);
        chunk[chunk::GENERATION].fetch_add(1, Release);
        self.root[root::OVERWRITTEN].fetch_add(calls, Release);
        // A reader that sees any of the new calls must see the new generation.
        fence(Release);
        Some(chunk)
    }

    /// The next chunk of the file.
    pub fn take(&mut self, mapping: &Mapping, kind: u64) -> io::Result<Chunk> {
        let vital = !matches!(kind, kind::CALLS | kind::PINS);
        self.provide(mapping, if vital { 1 } else { 1 + RESERVED_CHUNKS }, vital)?;
        if kind == kind::CALLS && self.keep_last.is_none() {
            // A failure here shows when the chunks are needed.
            let _ = self.provide(mapping, CHUNKS_AHEAD, false);
        }
        let run = self.fresh.pop_front().ok_or(Errno::NOSPC)?;
        // A short program touches only a page or two of its first chunks.
        let index = self.root[root::CHUNKS].load(Relaxed);
        if kind == kind::CALLS && self.prefaulted == 0 && index >= PREFAULT_CHUNKS as u64 {
            self.prefaulted = run.len().min(PREFAULT_CHUNKS);
            mapping::prefault(&run[..self.prefaulted]);
        }
        self.prefaulted = self.prefaulted.saturating_sub(1);
        if run.len() > 1 {
            self.fresh.push_front(&run[1..]);
        }
        run[0][chunk::KIND].store(kind, Relaxed);
        self.root[root::CHUNKS].store(index + 1, Release);
        Ok(&run[0])
    }

    fn provide(&mut self, mapping: &Mapping, chunks: usize, vital: bool) -> io::Result<()> {
        while self.fresh.iter().map(|run| run.len()).sum::<usize>() < chunks {
            self.fresh.push_back(mapping.grow(vital)?);
        }
        Ok(())
    }
}
