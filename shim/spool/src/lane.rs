//! One thread's way into the spool: plain stores, except to take a new chunk.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use prefetch_index::prefetch_index;
use umtrace_trace::spool::Effect;
use umtrace_trace::spool::layout::{Progress, Shape, call, chunk, counters, pack};

use crate::arch;
use crate::mapping::Chunk;
use crate::spool::Saved;
use crate::store::{Sealed, Words, body};

/// The cache lines, counted from a record's start, that its end and the next record take. A store to a line that has
/// not been fetched holds up the next reading of the clock.
const LINES_AHEAD: [usize; 5] = [2, 3, 4, 5, 6];
const LINE_WORDS: usize = 8;

/// Where a lane stands. It passes to another thread when its own has ended.
#[derive(Clone, Copy, Default)]
pub struct Position {
    /// `None` before the first call, and when there is no room.
    chunk: Option<Chunk>,
    /// Of the chunk's final records.
    words: u16,
    calls: u16,
    last_seq: u64,
    /// Empty when nothing is saved.
    counters: Words,
}

impl Position {
    pub fn new(counters: Words) -> Self {
        Self { counters, ..Self::default() }
    }

    #[inline(always)]
    fn progress(&self) -> Progress {
        Progress { words: self.words, calls: self.calls, in_flight: false, sealed: false }
    }
}

/// Room for the longest record.
type Record = &'static [AtomicU64; call::MAX_WORDS];

/// The record of a call that has not returned.
struct InFlight {
    record: Record,
    /// A [`Shape`], whose counts grow by addition.
    shape: u64,
    words: usize,
    /// Where its effects must end.
    effects_end: usize,
    changes_allocations: bool,
}

impl InFlight {
    /// Returns how many of the words there was room for.
    #[inline(always)]
    fn append(&mut self, words: impl IntoIterator<Item = u64>, room: usize) -> u8 {
        let mut count = 0;
        for (word, cell) in words.into_iter().zip(&self.record[self.words..][..room]) {
            cell.store(word, Relaxed);
            count += 1;
        }
        self.words += count;
        count as u8
    }

    #[inline(always)]
    fn publish(&mut self, added: Shape) {
        self.shape += added.to_word();
        self.record[call::SHAPE].store(self.shape, Release);
    }
}

pub struct Lane {
    /// Keeps the position's memory mapped.
    saved: Option<Arc<Saved>>,
    at: Position,
    in_flight: Option<InFlight>,
}

impl Lane {
    pub(crate) fn new(saved: Option<Arc<Saved>>, at: Position) -> Self {
        Self { saved, at, in_flight: None }
    }

    /// Records that a call is about to be made. `seq` rises from call to call, and should leave no gaps in
    /// the process. An earlier call that was never finished (a `longjmp`, say) stays without a status.
    #[inline(always)]
    pub fn begin(&mut self, api: u16, seq: u64, thread: u32, stack: u32, arguments: impl IntoIterator<Item = u64>) {
        let Some(record) = self.room().filter(|_| self.in_flight.is_none()).or_else(|| self.make_room()) else {
            return self.add_one(counters::LACKING);
        };
        LINES_AHEAD.into_iter().for_each(|line| prefetch_index(record, line * LINE_WORDS));
        self.at.last_seq = seq;
        record[call::SEQ].store(seq, Relaxed);
        record[call::THREAD_AND_STACK].store(pack(thread, stack), Relaxed);
        record[call::START_TICKS].store(arch::ticks(), Relaxed);
        let mut call =
            InFlight { record, shape: 0, words: call::FIXED_WORDS, effects_end: 0, changes_allocations: false };
        let arguments = call.append(arguments, call::MAX_ARGUMENT_WORDS);
        call.publish(Shape { api, arguments, ..Shape::default() });
        self.in_flight = Some(InFlight { effects_end: call.words + call::MAX_EFFECT_WORDS, ..call });
        self.publish(Progress { in_flight: true, ..self.at.progress() });
    }

    /// Adds to the call in flight, before or after the real call. An effect that no longer fits is left out.
    #[inline(always)]
    pub fn effect(&mut self, effect: Effect) {
        let Some(call) = &mut self.in_flight else { return };
        call.changes_allocations |=
            matches!(effect, Effect::Allocated { .. } | Effect::Freed { .. } | Effect::Reset { .. });
        effect.encode(
            #[inline(always)]
            |head, tail| {
                if call.words + head.len() + tail.len() <= call.effects_end {
                    let effects =
                        call.append(head.iter().copied(), head.len()) + call.append(tail.iter().copied(), tail.len());
                    call.publish(Shape { effects, ..Shape::default() });
                }
            },
        );
    }

    /// Comes just before [`Self::finish`], with a word for each output parameter.
    #[inline(always)]
    pub fn outputs(&mut self, outputs: impl IntoIterator<Item = u64>) {
        let Some(call) = &mut self.in_flight else { return };
        let outputs = call.append(outputs, call::MAX_OUTPUT_WORDS);
        call.shape += Shape { outputs, ..Shape::default() }.to_word();
    }

    /// Completes the call in flight.
    #[inline(always)]
    pub fn finish(&mut self, status: i32, device: Option<u32>) {
        let Some(mut call) = self.in_flight.take() else { return };
        call.record[call::END_TICKS].store(arch::ticks(), Relaxed);
        call.record[call::STATUS_AND_DEVICE].store(pack(status as u32, device.unwrap_or(call::NO_DEVICE)), Relaxed);
        call.publish(Shape { returned: true, ..Shape::default() });
        self.close(&call);
        if call.changes_allocations {
            std::hint::cold_path();
            if let Some(saved) = self.saved.as_ref().filter(|_| status == 0) {
                saved.follow_allocations(&call.record[..call.words]);
            }
        }
    }

    /// What [`Self::count`] adds to, for as long as the lane lives. `None` when nothing is saved.
    pub fn counters(&self) -> Option<&[AtomicU64]> {
        self.at.counters.get(..counters::GETTERS)
    }

    /// Counts a successful getter. `slot` is below [`GETTERS`](crate::GETTERS).
    #[inline]
    pub fn count(&self, slot: usize) {
        debug_assert!(slot < counters::GETTERS);
        self.add_one(slot);
    }

    /// No other thread writes these, so there is no need for a locked instruction.
    #[inline]
    fn add_one(&self, index: usize) {
        if let Some(counter) = self.at.counters.get(index) {
            counter.store(counter.load(Relaxed) + 1, Relaxed);
        }
    }

    #[inline(always)]
    fn room(&self) -> Option<Record> {
        body(self.at.chunk?)[self.at.words.into()..].first_chunk()
    }

    #[cold]
    fn make_room(&mut self) -> Option<Record> {
        self.abandon_call();
        if self.room().is_none() {
            let saved = self.saved.as_ref()?;
            self.publish(Progress { sealed: true, ..self.at.progress() });
            let Position { chunk, calls, last_seq, .. } = self.at;
            self.at.chunk = saved.exchange(chunk.map(|chunk| Sealed { chunk, calls: calls.into(), last_seq }));
            (self.at.words, self.at.calls) = (0, 0);
        }
        self.room()
    }

    fn abandon_call(&mut self) {
        if let Some(call) = self.in_flight.take() {
            self.close(&call);
        }
    }

    #[inline(always)]
    fn close(&mut self, call: &InFlight) {
        self.at.words += call.words as u16;
        self.at.calls += 1;
        self.publish(self.at.progress());
    }

    #[inline(always)]
    fn publish(&self, progress: Progress) {
        if let Some(chunk) = self.at.chunk {
            chunk[chunk::PROGRESS].store(progress.to_word(), Release);
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.abandon_call();
        if let Some(saved) = &self.saved {
            saved.park(self.at);
        }
    }
}
