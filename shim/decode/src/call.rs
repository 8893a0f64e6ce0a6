//! One call while it is being decoded.

use std::array;

use umtrace_engine::op::{Action, Op, Shape, Side, Stream, Transfer};
use umtrace_intercept::{Frame, Function, Kind, Layer};

use crate::abi::{self, Location};
use crate::decoder::Phase;
use crate::driver::Driver;
use crate::memory::{Plain, Reader};
use crate::session::{Session, ThreadState};

/// Arguments are addressed by their position in the C declaration.
pub(crate) struct Call<'a> {
    pub function: &'a Function,
    frame: &'a Frame,
    pub phase: Phase,
    pub session: &'a Session,
    pub thread: &'a mut ThreadState,
    pub reader: Reader,
    emit: &'a mut dyn FnMut(&Op),
}

impl<'a> Call<'a> {
    /// # Safety
    /// `frame` holds the arguments of a call of `function` that is in `phase`.
    #[inline(always)]
    pub unsafe fn new(
        function: &'a Function,
        frame: &'a Frame,
        phase: Phase,
        session: &'a Session,
        thread: &'a mut ThreadState,
        emit: &'a mut dyn FnMut(&Op),
    ) -> Self {
        let reader = match (function.layer, phase) {
            // SAFETY: decoders read only what the driver has read in this call.
            (Layer::Driver, Phase::Succeeded) => unsafe { Reader::direct() },
            // SAFETY: the program is handing these addresses to the driver, to read.
            (Layer::Driver, Phase::Before) => unsafe { Reader::checked_once() },
            _ => Reader::CHECKED,
        };
        Self { function, frame, phase, session, thread, reader, emit }
    }

    #[inline(always)]
    pub fn argument(&self, position: usize) -> u64 {
        self.frame.argument(&self.function.params[position])
    }

    /// Quicker than [`Self::argument`] where no earlier parameter is a struct or a float. It leaves the upper half of a
    /// 32-bit argument undefined.
    #[inline(always)]
    pub fn word(&self, position: usize) -> u64 {
        self.frame.word(position)
    }

    /// The first `N` arguments.
    #[inline(always)]
    pub fn arguments<const N: usize>(&self) -> [u64; N] {
        array::from_fn(|position| self.argument(position))
    }

    /// The words of a struct that is passed by value.
    pub fn by_value<const N: usize>(&self, position: usize) -> [u64; N] {
        let first = usize::from(self.function.params[position].word);
        array::from_fn(|index| self.frame.word(first + index))
    }

    /// A `CUmemLocation`, or the device number that older signatures have in its place. `None` is the host.
    pub fn location(&self, position: usize) -> Option<i32> {
        let word = self.argument(position);
        match self.function.params[position].kind {
            Kind::Struct => Location { kind: word as u32, id: (word >> 32) as i32 }.device(),
            _ => Some(word as i32).filter(|&device| device != abi::DEVICE_CPU),
        }
    }

    /// What the pointer at `position` points at.
    #[inline]
    pub fn input<T: Plain>(&self, position: usize) -> Option<T> {
        self.reader.read(self.argument(position))
    }

    /// The word that the call wrote through the pointer at `position`; 0 unless it succeeded.
    pub fn output(&self, position: usize) -> Option<u64> {
        if self.succeeded() { self.input(position) } else { Some(0) }
    }

    #[inline]
    pub fn succeeded(&self) -> bool {
        self.phase == Phase::Succeeded
    }

    /// For decoders that have nothing to say about a call that did not succeed.
    pub fn require_success(&self) -> Option<()> {
        self.succeeded().then_some(())
    }

    /// Asks `learn` before the call, and gives the same answer after it.
    pub fn learn_before(&mut self, learn: impl FnOnce(&Driver) -> Option<u64>) -> Option<u64> {
        if self.phase != Phase::Before {
            return self.thread.carried.take();
        }
        self.thread.carried = self.driver().and_then(learn);
        self.thread.carried
    }

    #[inline]
    pub fn driver(&self) -> Option<&'static Driver> {
        self.session.driver()
    }

    pub fn device_of(&mut self, context: u64) -> Option<u32> {
        self.session.device_of(context, self.thread)
    }

    #[inline(always)]
    pub fn stream_of(&self, handle: u64) -> Stream {
        match handle {
            0 if self.function.per_thread_stream => Stream::PerThread,
            0 | abi::STREAM_LEGACY => Stream::Legacy,
            abi::STREAM_PER_THREAD => Stream::PerThread,
            _ => Stream::Handle(handle),
        }
    }

    /// The last stream parameter, or the default stream if there is none.
    #[inline(always)]
    pub fn stream(&self) -> Stream {
        self.stream_of(self.stream_argument().unwrap_or(0))
    }

    #[inline(always)]
    fn stream_argument(&self) -> Option<u64> {
        self.function.stream_word.map(|word| self.word(word.into()))
    }

    /// Always `Some`, so that a decoder can end with it.
    #[inline(always)]
    pub fn emit(&mut self, op: Op) -> Option<()> {
        (self.emit)(&op);
        Some(())
    }

    /// Emits a transfer. The synchronous forms are those that take no stream.
    #[inline(always)]
    pub fn transfer(&mut self, action: Action, target: Side, shape: Shape) -> Option<()> {
        let handle = self.stream_argument();
        let stream = self.stream_of(handle.unwrap_or(0));
        self.emit(Op::Transfer(Transfer { action, target, shape, stream, synchronous: handle.is_none() }))
    }

    #[inline(always)]
    pub fn copy(&mut self, target: Side, source: Side, shape: Shape) -> Option<()> {
        self.transfer(Action::Copy { source }, target, shape)
    }
}
