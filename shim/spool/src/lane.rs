//! One thread's way into the spool: plain stores, except to take a new chunk.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use umtrace_trace::spool::Effect;
use umtrace_trace::spool::layout::{BODY_WORDS, Progress, Shape, call, chunk, counters, pack};

use crate::arch;
use crate::mapping::Chunk;
use crate::spool::Saved;
use crate::store::{Sealed, Words, body, fill};

/// The cache lines, counted from a record's start, that its end and the next record take.
const LINES_AHEAD: [usize; 4] = [2, 3, 4, 5];
const LINE_WORDS: usize = 8;

/// Where a lane stands. It passes to another thread when its own has ended.
#[derive(Clone, Copy, Default)]
pub struct Position {
    /// `None` before the first call, and when there is no room.
    chunk: Option<Chunk>,
    progress: Progress,
    last_seq: u64,
    /// Empty when nothing is saved.
    counters: Words,
}

impl Position {
    pub fn new(counters: Words) -> Self {
        Self { counters, ..Self::default() }
    }
}

pub struct Lane {
    /// Keeps the position's memory mapped.
    saved: Option<Arc<Saved>>,
    at: Position,
    /// Of the call in flight.
    shape: Shape,
    changes_allocations: bool,
}

impl Lane {
    pub(crate) fn new(saved: Option<Arc<Saved>>, at: Position) -> Self {
        Self { saved, at, shape: Shape::default(), changes_allocations: false }
    }

    /// Records that a call is about to be made. `seq` rises from call to call, and should leave no gaps in
    /// the process. An earlier call that was never finished (a `longjmp`, say) stays without a status.
    #[inline]
    pub fn begin(&mut self, api: u16, seq: u64, thread: u32, stack: u32, arguments: &[u64]) {
        if self.at.progress.in_flight {
            self.close();
        }
        if self.at.chunk.is_none() || usize::from(self.at.progress.words) + call::MAX_WORDS > BODY_WORDS {
            self.change_chunk();
        }
        let Some(record) = self.record() else { return self.add_one(counters::LACKING) };
        LINES_AHEAD.into_iter().for_each(|line| arch::prefetch(record.as_ptr().wrapping_add(line * LINE_WORDS)));
        let arguments = &arguments[..arguments.len().min(call::MAX_ARGUMENT_WORDS)];
        self.shape = Shape { api, arguments: arguments.len() as u8, ..Shape::default() };
        self.changes_allocations = false;
        self.at.last_seq = seq;
        record[call::SHAPE].store(self.shape.to_word(), Relaxed);
        record[call::SEQ].store(seq, Relaxed);
        record[call::THREAD_AND_STACK].store(pack(thread, stack), Relaxed);
        record[call::START_TICKS].store(arch::ticks(), Relaxed);
        fill(&record[call::FIXED_WORDS..], arguments);
        self.at.progress.in_flight = true;
        self.publish();
    }

    /// Adds to the call in flight, before or after the real call. An effect that no longer fits is left out.
    #[inline]
    pub fn effect(&mut self, effect: Effect) {
        let Some(record) = self.record().filter(|_| self.at.progress.in_flight) else { return };
        self.changes_allocations |=
            matches!(effect, Effect::Allocated { .. } | Effect::Freed { .. } | Effect::Reset { .. });
        effect.encode(|head, tail| {
            let effects = usize::from(self.shape.effects) + head.len() + tail.len();
            if effects <= call::MAX_EFFECT_WORDS {
                let free = &record[self.shape.words()..];
                fill(free, head);
                fill(&free[head.len()..], tail);
                self.shape.effects = effects as u8;
                record[call::SHAPE].store(self.shape.to_word(), Release);
            }
        });
    }

    /// Completes the call in flight. `outputs` has a word for each output parameter, or is empty.
    #[inline]
    pub fn finish(&mut self, status: i32, device: Option<u32>, outputs: &[u64]) {
        let Some(record) = self.record().filter(|_| self.at.progress.in_flight) else { return };
        let outputs = &outputs[..outputs.len().min(call::MAX_OUTPUT_WORDS)];
        record[call::END_TICKS].store(arch::ticks(), Relaxed);
        record[call::STATUS_AND_DEVICE].store(pack(status as u32, device.unwrap_or(call::NO_DEVICE)), Relaxed);
        fill(&record[self.shape.words()..], outputs);
        self.shape = Shape { outputs: outputs.len() as u8, returned: true, ..self.shape };
        record[call::SHAPE].store(self.shape.to_word(), Release);
        self.close();
        if self.changes_allocations
            && status == 0
            && let Some(saved) = &self.saved
        {
            saved.follow_allocations(&record[..self.shape.words()]);
        }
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

    /// The words from the first that is not final.
    #[inline]
    fn record(&self) -> Option<Words> {
        Some(&body(self.at.chunk?)[self.at.progress.words.into()..])
    }

    #[inline]
    fn close(&mut self) {
        self.at.progress.words += self.shape.words() as u16;
        self.at.progress.calls += 1;
        self.at.progress.in_flight = false;
        self.publish();
    }

    #[inline]
    fn publish(&self) {
        if let Some(chunk) = self.at.chunk {
            chunk[chunk::PROGRESS].store(self.at.progress.to_word(), Release);
        }
    }

    #[cold]
    fn change_chunk(&mut self) {
        let Some(saved) = &self.saved else { return };
        self.at.progress.sealed = true;
        self.publish();
        let Position { chunk, progress, last_seq, .. } = self.at;
        self.at.chunk = saved.exchange(chunk.map(|chunk| Sealed { chunk, calls: progress.calls.into(), last_seq }));
        self.at.progress = Progress::default();
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.at.progress.in_flight {
            self.close();
        }
        if let Some(saved) = &self.saved {
            saved.park(self.at);
        }
    }
}
