//! Where things lie in a spool: an array of chunks of little-endian 64-bit words.
//!
//! Chunk 0 is the [`root`]. Every other chunk starts with a [`chunk`] header. The writer fills words first
//! and then publishes them with one store to the header's [`Progress`], so whatever a reader finds
//! published is whole, wherever the writer was killed.

/// Changes with the layout, which unlike the trace format is no promise.
pub const MAGIC: u64 = u64::from_le_bytes(*b"umspool1");
pub const WORD_BYTES: usize = 8;
pub const CHUNK_WORDS: usize = 4096;
pub const CHUNK_BYTES: usize = CHUNK_WORDS * WORD_BYTES;
pub const BODY_WORDS: usize = CHUNK_WORDS - chunk::HEADER_WORDS;

/// Indexes into chunk 0.
pub mod root {
    /// Written last of all at creation.
    pub const MAGIC: usize = 0;
    /// How many chunks have a header, this one included.
    pub const CHUNKS: usize = 1;
    /// 0, or [`HAS_EXITED`] with the exit status in the low half.
    pub const EXIT: usize = 2;
    pub const START_TICKS: usize = 3;
    /// The bits of an `f64`, refined as the process runs.
    pub const NANOSECONDS_PER_TICK: usize = 4;
    /// `u64::MAX` to keep every call.
    pub const KEEP_LAST: usize = 5;
    /// Calls whose `seq` is below this may have been overwritten.
    pub const FLOOR: usize = 6;
    /// How many were.
    pub const OVERWRITTEN: usize = 7;
    /// The `errno` that stopped the recording of calls, or 0.
    pub const STOPPED_BY: usize = 8;
    /// Not 0 once a journal entry or a tally has been lost.
    pub const JOURNAL_LOST: usize = 9;
    /// Never written: a reader sets it when the file has fewer chunks than `CHUNKS`.
    pub const CUT_SHORT: usize = 10;
    pub const WORDS: usize = 11;

    pub const HAS_EXITED: u64 = 1 << 32;
}

/// Indexes into any other chunk.
pub mod chunk {
    pub const KIND: usize = 0;
    pub const PROGRESS: usize = 1;
    /// Goes up before the chunk is overwritten.
    pub const GENERATION: usize = 2;
    pub const HEADER_WORDS: usize = 8;
}

/// What a chunk's body holds.
pub mod kind {
    /// One lane's [`call`](super::call) records, in order of `seq`.
    pub const CALLS: u64 = 1;
    /// Lines of JSON, padded to whole words, that run on from one such chunk to the next.
    pub const JOURNAL: u64 = 2;
    /// Blocks of [`counters`](super::counters), one for each lane.
    pub const COUNTERS: u64 = 3;
    /// A count and a suspected count for each finding, in order of id.
    pub const TALLIES: u64 = 4;
    /// Slots of [`PIN_WORDS`](super::PIN_WORDS): copies of the calls that made live allocations. An
    /// empty slot starts with 0.
    pub const PINS: u64 = 5;
}

pub mod counters {
    pub const GETTERS: usize = 64;
    /// Calls that found no room.
    pub const LACKING: usize = GETTERS;
    /// Whole cache lines, so that threads share none.
    pub const WORDS: usize = 72;
}

pub const TALLY_WORDS: usize = 2;
pub const PIN_WORDS: usize = 28;

/// Indexes into a call record. Its arguments, effects and outputs follow, in that order.
pub mod call {
    pub const SHAPE: usize = 0;
    pub const SEQ: usize = 1;
    pub const THREAD_AND_STACK: usize = 2;
    pub const START_TICKS: usize = 3;
    pub const END_TICKS: usize = 4;
    pub const STATUS_AND_DEVICE: usize = 5;
    pub const FIXED_WORDS: usize = 6;

    pub const NO_DEVICE: u32 = u32::MAX;
    pub const MAX_ARGUMENT_WORDS: usize = 64;
    pub const MAX_EFFECT_WORDS: usize = 128;
    pub const MAX_OUTPUT_WORDS: usize = 16;
    pub const MAX_WORDS: usize = FIXED_WORDS + MAX_ARGUMENT_WORDS + MAX_EFFECT_WORDS + MAX_OUTPUT_WORDS;
}

#[inline]
pub const fn pack(low: u32, high: u32) -> u64 {
    low as u64 | (high as u64) << 32
}

#[inline]
pub const fn unpack(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

/// How much of a chunk's body is published.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// These words will not change.
    pub words: u16,
    /// The call records in them.
    pub calls: u16,
    /// They are followed by the record of a call that has not returned.
    pub in_flight: bool,
    /// Nothing more will be added.
    pub sealed: bool,
}

impl Progress {
    #[inline]
    pub const fn to_word(self) -> u64 {
        self.words as u64 | (self.calls as u64) << 16 | (self.in_flight as u64) << 32 | (self.sealed as u64) << 40
    }

    pub const fn from_word(word: u64) -> Self {
        Self { words: word as u16, calls: (word >> 16) as u16, in_flight: word >> 32 & 1 != 0, sealed: word >> 40 != 0 }
    }
}

/// The first word of a call record: its function, and the lengths of its parts in words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub api: u16,
    pub arguments: u8,
    pub effects: u8,
    pub outputs: u8,
    pub returned: bool,
}

impl Shape {
    #[inline]
    pub const fn to_word(self) -> u64 {
        self.api as u64
            | (self.arguments as u64) << 16
            | (self.effects as u64) << 24
            | (self.outputs as u64) << 32
            | (self.returned as u64) << 40
    }

    pub const fn from_word(word: u64) -> Self {
        Self {
            api: word as u16,
            arguments: (word >> 16) as u8,
            effects: (word >> 24) as u8,
            outputs: (word >> 32) as u8,
            returned: word >> 40 != 0,
        }
    }

    /// The length of the whole record.
    #[inline]
    pub const fn words(self) -> usize {
        call::FIXED_WORDS + self.arguments as usize + self.effects as usize + self.outputs as usize
    }
}
