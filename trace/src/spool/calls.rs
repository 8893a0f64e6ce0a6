//! Merges the call records of all chunks by `seq`, holding in memory only the chunks that overlap.
//!
//! While the process runs, a call is given out once no earlier one can still turn up: it follows the last
//! without a gap, or it has been there for [`SETTLING_TIME`]. A call in flight holds back all later ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use super::file::{Root, SpoolFile};
use super::layout::{BODY_WORDS, PIN_WORDS, Progress, Shape, call, root};
use crate::Problem;

/// Far longer than a thread takes from drawing a `seq` to writing it down.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// A place in one chunk. Offsets are in words of its body.
#[derive(Default)]
struct Cursor {
    chunk: u64,
    generation: u64,
    progress: Progress,
    offset: usize,
    /// The `seq` at `offset`, if known.
    seq: Option<u64>,
    /// What was published at the last mark, and at the one before.
    marked: usize,
    settled: usize,
    loaded: Vec<u64>,
    loaded_from: usize,
}

impl Cursor {
    fn at_end(&self) -> bool {
        self.offset >= self.progress.words.into()
    }

    fn has_record(&self) -> bool {
        !self.at_end() || self.progress.in_flight
    }

    /// The length of the record at `offset`; `None` if the chunk was overwritten meanwhile.
    fn load(&mut self, file: &SpoolFile) -> Result<Option<usize>, Problem> {
        if self.loaded.is_empty() {
            let end = usize::from(self.progress.words) + if self.progress.in_flight { call::MAX_WORDS } else { 0 };
            (self.loaded, self.loaded_from) = (file.body(self.chunk, self.offset, end)?, self.offset);
            if file.header(self.chunk)?.generation != self.generation {
                return Ok(None);
            }
        }
        let words = self.loaded.get(self.offset - self.loaded_from..).unwrap_or_default();
        record_length(words).map(Some).ok_or(Problem::DamagedSpool)
    }
}

fn record_length(words: &[u64]) -> Option<usize> {
    Some(Shape::from_word(*words.first()?).words()).filter(|&length| length <= words.len())
}

/// Where the copy of a live allocation's call lies.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pin {
    seq: u64,
    chunk: u64,
    offset: usize,
}

#[derive(Default)]
pub struct Calls {
    cursors: Vec<Cursor>,
    /// The next `seq` of each cursor that has one, with the cursor's index.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    /// Newest first.
    pins: Vec<Pin>,
    record: Vec<u64>,
    last_mark: Option<Instant>,
    is_last_look: bool,
    next_seq: u64,
    /// Calls below this `seq`, and this many of the oldest, are outside the window of `keep_last`.
    floor: u64,
    surplus: u64,
    /// The calls of the chunks that have been forgotten.
    retired: u64,
    given_out: u64,
}

impl Calls {
    pub fn add_chunk(&mut self, chunk: u64) {
        self.cursors.push(Cursor { chunk, ..Cursor::default() });
    }

    /// Notes how far each chunk is published.
    pub fn look(&mut self, file: &SpoolFile) -> Result<(), Problem> {
        let done = self.cursors.extract_if(.., |cursor| cursor.progress.sealed && !cursor.has_record());
        self.retired += done.map(|cursor| u64::from(cursor.progress.calls)).sum::<u64>();
        let mark = self.last_mark.is_none_or(|last| last.elapsed() >= SETTLING_TIME);
        self.queue.clear();
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            if !cursor.progress.sealed {
                let header = file.header(cursor.chunk)?;
                (cursor.progress, cursor.generation, cursor.loaded) = (header.progress, header.generation, Vec::new());
            }
            if mark {
                (cursor.settled, cursor.marked) = (cursor.marked, cursor.progress.words.into());
            }
            if cursor.seq.is_none() && cursor.has_record() {
                let at = cursor.offset + call::SEQ;
                cursor.seq = file.body(cursor.chunk, at, at + 1)?.first().copied();
            }
            self.queue.extend(cursor.seq.map(|seq| Reverse((seq, index))));
        }
        if mark {
            self.last_mark = Some(Instant::now());
        }
        Ok(())
    }

    /// After the last look: nothing is held back any more.
    pub fn release(&mut self, file: &SpoolFile, root: &Root, pin_chunks: &[u64]) -> Result<(), Problem> {
        self.is_last_look = true;
        self.floor = root[root::FLOOR];
        self.surplus = self.in_chunks().saturating_sub(root[root::KEEP_LAST]);
        for &chunk in pin_chunks {
            let body = file.body(chunk, 0, BODY_WORDS)?;
            let used = body.chunks_exact(PIN_WORDS).enumerate().filter(|(_, slot)| slot[call::SHAPE] != 0);
            self.pins.extend(used.map(|(index, slot)| Pin { seq: slot[call::SEQ], chunk, offset: index * PIN_WORDS }));
        }
        self.pins.sort_unstable_by(|left, right| right.cmp(left));
        Ok(())
    }

    /// How many of the calls that were ever in a chunk have not been given out.
    pub fn left_out(&self, root: &Root) -> u64 {
        self.in_chunks().saturating_add(root[root::OVERWRITTEN]).saturating_sub(self.given_out)
    }

    fn in_chunks(&self) -> u64 {
        let calls = |cursor: &Cursor| u64::from(cursor.progress.calls) + u64::from(cursor.progress.in_flight);
        self.retired + self.cursors.iter().map(calls).sum::<u64>()
    }

    /// The next record, whose length agrees with its shape.
    pub fn next(&mut self, file: &SpoolFile) -> Result<Option<&[u64]>, Problem> {
        loop {
            let head = self.queue.peek().map(|&Reverse(head)| head);
            let wanted = if let Some(pin) = self.pins.pop_if(|pin| head.is_none_or(|(seq, _)| pin.seq < seq)) {
                self.read_pin(file, &pin)?
            } else if let Some((seq, index)) = head.filter(|&(seq, index)| self.is_due(seq, &self.cursors[index])) {
                self.queue.pop();
                self.read_record(file, index)? && self.is_in_window(seq)
            } else {
                return Ok(None);
            };
            if wanted {
                self.given_out += 1;
                self.next_seq = self.next_seq.max(self.record[call::SEQ].saturating_add(1));
                return Ok(Some(&self.record));
            }
        }
    }

    fn is_due(&self, seq: u64, cursor: &Cursor) -> bool {
        self.is_last_look || !cursor.at_end() && (seq <= self.next_seq || cursor.offset < cursor.settled)
    }

    fn is_in_window(&mut self, seq: u64) -> bool {
        let is_recent = self.surplus == 0 && seq >= self.floor;
        self.surplus = self.surplus.saturating_sub(1);
        let is_pinned = self.pins.pop_if(|pin| pin.seq == seq).is_some();
        is_recent || is_pinned || !Shape::from_word(self.record[call::SHAPE]).returned
    }

    /// False if a running process has emptied or reused the slot.
    fn read_pin(&mut self, file: &SpoolFile, pin: &Pin) -> Result<bool, Problem> {
        self.record = file.body(pin.chunk, pin.offset, pin.offset + PIN_WORDS)?;
        let Some(length) = record_length(&self.record) else { return Ok(false) };
        self.record.truncate(length);
        Ok(self.record[call::SHAPE] != 0 && self.record[call::SEQ] == pin.seq)
    }

    /// Moves a cursor past its record. False if a running process has overwritten the chunk.
    fn read_record(&mut self, file: &SpoolFile, index: usize) -> Result<bool, Problem> {
        let cursor = &mut self.cursors[index];
        let Some(length) = cursor.load(file)? else {
            cursor.loaded = Vec::new();
            return Ok(false);
        };
        let (record, rest) = cursor.loaded[cursor.offset - cursor.loaded_from..].split_at(length);
        record.clone_into(&mut self.record);
        let was_in_flight = cursor.at_end();
        cursor.offset += length;
        cursor.seq = rest.get(call::SEQ).copied().filter(|_| !was_in_flight && cursor.has_record());
        match cursor.seq {
            Some(seq) => self.queue.push(Reverse((seq, index))),
            None => cursor.loaded = Vec::new(),
        }
        Ok(true)
    }
}
