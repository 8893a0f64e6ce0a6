//! The latest launches, with their arguments, kept in case one of them faults.

use std::slice;
use std::sync::Arc;

use prefetch_index::prefetch_index;

use super::graphs::Graph;
use super::order::{Moment, Order};
use crate::Call;
use crate::op::{Kernel, MAX_ARGUMENT_WORDS};

/// A launch blocks once about a thousand are queued, and fails after a fault, so the guilty one is recent.
const LAUNCHES_KEPT: usize = 2048;
const WORDS_KEPT: usize = 1 << 15;
const CACHE_LINE_WORDS: usize = 8;

pub enum Work {
    /// With the grid and the block.
    Kernel(&'static Kernel, [[u32; 3]; 2]),
    /// `None` for a graph that was built or edited by hand.
    Graph(Option<Arc<Graph>>),
}

/// Two cache lines, with `work` in the first and `words` in the second.
#[repr(C, align(64))]
pub struct Launched {
    pub work: Work,
    /// With the context that it runs in.
    pub call: Call,
    pub moment: Moment,
    /// Where its arguments begin and end, counted over all laps of the ring.
    words: std::ops::Range<usize>,
}

pub struct Launches {
    ring: Vec<Launched>,
    launched: usize,
    words: Vec<u64>,
    written: usize,
    /// By kernel id.
    first_launch: Vec<Option<Moment>>,
}

impl Default for Launches {
    fn default() -> Self {
        let (ring, first_launch) = (Vec::with_capacity(LAUNCHES_KEPT), Vec::with_capacity(1024));
        Self { ring, launched: 0, words: vec![0; WORDS_KEPT], written: 0, first_launch }
    }
}

impl Launches {
    #[inline(always)]
    pub fn add(&mut self, work: Work, call: Call, moment: Moment, arguments: &[u64]) {
        if let Work::Kernel(kernel, _) = work {
            let id = kernel.id as usize;
            if self.first_launch.get(id).is_none_or(Option::is_none) {
                std::hint::cold_path();
                self.first_launch.resize(self.first_launch.len().max(id + 1), None);
                self.first_launch[id] = Some(moment);
            }
        }
        let arguments = &arguments[..arguments.len().min(MAX_ARGUMENT_WORDS)];
        if self.written % WORDS_KEPT + arguments.len() > WORDS_KEPT {
            std::hint::cold_path();
            self.written = self.written.next_multiple_of(WORDS_KEPT);
        }
        self.words[self.written % WORDS_KEPT..][..arguments.len()].copy_from_slice(arguments);
        let launched = Launched { work, call, moment, words: self.written..self.written + arguments.len() };
        self.written += arguments.len();
        match self.ring.get_mut(self.launched % LAUNCHES_KEPT) {
            Some(oldest) => *oldest = launched,
            None => {
                std::hint::cold_path();
                self.ring.push(launched);
            }
        }
        self.launched += 1;
        self.fetch_ahead();
    }

    /// A lap takes long enough for the rings to leave the cache.
    #[inline(always)]
    fn fetch_ahead(&self) {
        if let Some(next) = self.ring.get(self.launched % LAUNCHES_KEPT) {
            prefetch_index(slice::from_ref(&next.work), 0);
            prefetch_index(slice::from_ref(&next.words), 0);
        }
        let words = (0..=MAX_ARGUMENT_WORDS).step_by(CACHE_LINE_WORDS);
        words.for_each(|ahead| prefetch_index(&self.words, self.written % WORDS_KEPT + ahead));
    }

    /// Those not known to be complete, oldest first.
    pub fn pending<'a>(&'a self, order: &'a Order) -> impl DoubleEndedIterator<Item = &'a Launched> {
        let (newer, older) = self.ring.split_at(self.launched % LAUNCHES_KEPT);
        older.iter().chain(newer).filter(|launched| !order.is_complete(launched.moment))
    }

    /// Empty once later launches have overwritten them.
    pub fn arguments(&self, launched: &Launched) -> &[u64] {
        if self.written - launched.words.start > WORDS_KEPT {
            return &[];
        }
        &self.words[launched.words.start % WORDS_KEPT..][..launched.words.len()]
    }

    pub fn has_ever_completed(&self, kernel: &Kernel, order: &Order) -> bool {
        self.first_launch[kernel.id as usize].is_some_and(|first| order.is_complete(first))
    }
}
