//! Streams and events by handle, live and destroyed.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::order::{Mark, Order, Role, StreamId};
use crate::op::{Context, Stream};
use crate::{Call, Origin, Sieve};

const DESTROYED_KEPT: usize = 1 << 14;

/// Two plain words, which hash and compare faster than an enum.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    /// The stream's, or for a default stream its context's.
    handle: u64,
    /// The thread of a per-thread stream, or one of the two constants.
    owner: u64,
}

impl Key {
    const LEGACY: u64 = 1 << 32;
    const CREATED: u64 = 2 << 32;

    #[inline(always)]
    fn new(stream: Stream, call: &Call) -> Self {
        let context = || call.context.map_or(0, |context| context.handle);
        match stream {
            Stream::Legacy => Self { handle: context(), owner: Self::LEGACY },
            Stream::PerThread => Self { handle: context(), owner: call.origin.thread.into() },
            Stream::Handle(handle) => Self { handle, owner: Self::CREATED },
        }
    }
}

/// A stream's part in a capture. Captured work is ordered on a timeline of its own, as it does not run.
#[derive(Clone, Copy, Debug)]
pub struct Capturing {
    pub capture: u64,
    pub timeline: StreamId,
}

#[derive(Clone, Copy, Debug)]
pub struct StreamState {
    pub id: StreamId,
    /// `None` for a stream that was made out of sight.
    pub context: Option<Context>,
    pub created: Option<Origin>,
    pub capturing: Option<Capturing>,
}

impl StreamState {
    /// Where its next work goes.
    #[inline]
    pub fn timeline(&self) -> StreamId {
        self.capturing.map_or(self.id, |capturing| capturing.timeline)
    }
}

pub struct Event {
    pub context: Option<Context>,
    pub created: Origin,
    pub interprocess: bool,
    pub mark: Mark,
    /// The capture that last recorded it.
    pub capture: Option<u64>,
}

pub struct Destroyed {
    pub created: Option<Origin>,
    pub by: Origin,
}

#[derive(Default)]
pub struct Streams {
    streams: IndexMap<Key, StreamState, FxBuildHasher>,
    /// The index of the stream that was last found. It is checked on use.
    guess: Cell<usize>,
    pub events: FxHashMap<u64, Event>,
    destroyed: FxHashMap<u64, Destroyed>,
    destroyed_order: VecDeque<(u64, u64)>,
    pub sieve: Arc<Sieve>,
}

impl Streams {
    #[inline(always)]
    pub fn get(&self, stream: Stream, call: &Call) -> Option<&StreamState> {
        let key = Key::new(stream, call);
        match self.streams.get_index(self.guess.get()) {
            Some((guessed, state)) if *guessed == key => Some(state),
            _ => self.search(key),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&self, key: Key) -> Option<&StreamState> {
        let (index, _, state) = self.streams.get_full(&key)?;
        self.guess.set(index);
        Some(state)
    }

    /// The stream, which is added if it is a default one or was made out of sight.
    #[inline(always)]
    pub fn resolve(&mut self, order: &mut Order, stream: Stream, call: &Call) -> StreamState {
        if let Some(state) = self.get(stream, call) {
            return *state;
        }
        std::hint::cold_path();
        self.adopt(order, stream, call)
    }

    #[cold]
    fn adopt(&mut self, order: &mut Order, stream: Stream, call: &Call) -> StreamState {
        let role = match stream {
            Stream::Legacy => Role::Legacy,
            Stream::PerThread => self.blocking(order, call),
            Stream::Handle(_) => Role::NonBlocking,
        };
        let state = self.open(order, stream, call, role);
        if let Stream::Handle(_) = stream {
            state.context = None;
            order.lose_sight_of(state.id);
        }
        *state
    }

    pub fn create_stream(&mut self, order: &mut Order, call: &Call, handle: u64, non_blocking: bool) {
        let role = if non_blocking { Role::NonBlocking } else { self.blocking(order, call) };
        self.open(order, Stream::Handle(handle), call, role).created = Some(call.origin);
    }

    fn blocking(&mut self, order: &mut Order, call: &Call) -> Role {
        Role::Blocking { legacy: self.resolve(order, Stream::Legacy, call).id }
    }

    fn open(&mut self, order: &mut Order, stream: Stream, call: &Call, role: Role) -> &mut StreamState {
        if let Stream::Handle(handle) = stream {
            self.destroyed.remove(&handle);
        }
        let id = order.open(role, call.device());
        let state = StreamState { id, context: call.context, created: None, capturing: None };
        self.streams.entry(Key::new(stream, call)).insert_entry(state).into_mut()
    }

    pub fn create_event(&mut self, call: &Call, handle: u64, interprocess: bool) {
        self.destroyed.remove(&handle);
        let event =
            Event { context: call.context, created: call.origin, interprocess, mark: Mark::default(), capture: None };
        self.events.insert(handle, event);
    }

    pub fn destroy_stream(&mut self, order: &mut Order, handle: u64, by: Origin) {
        if let Some(state) = self.streams.swap_remove(&Key { handle, owner: Key::CREATED }) {
            order.retire(state.id);
            self.remember(handle, Destroyed { created: state.created, by });
        }
    }

    pub fn destroy_event(&mut self, handle: u64, by: Origin) {
        if let Some(event) = self.events.remove(&handle) {
            self.remember(handle, Destroyed { created: Some(event.created), by });
        }
    }

    /// The context's default streams stay, as a primary context comes back under the same handle.
    pub fn destroy_context(&mut self, order: &mut Order, context: u64, by: Origin) {
        let owned = |owner: Option<Context>| owner.is_some_and(|owner| owner.handle == context);
        let streams: Vec<_> =
            self.streams.iter().filter(|(_, state)| owned(state.context)).map(|(key, _)| *key).collect();
        for key in streams.into_iter().filter(|key| key.owner == Key::CREATED) {
            self.destroy_stream(order, key.handle, by);
        }
        let events: Vec<_> =
            self.events.iter().filter(|(_, event)| owned(event.context)).map(|(key, _)| *key).collect();
        events.into_iter().for_each(|handle| self.destroy_event(handle, by));
    }

    pub fn end_thread(&mut self, order: &mut Order, ended: u32) {
        let own = |key: &Key, _: &mut StreamState| key.owner == ended.into();
        self.streams.extract_if(.., own).for_each(|(_, state)| order.retire(state.id));
    }

    #[inline]
    pub fn destroyed(&self, handle: u64) -> Option<&Destroyed> {
        self.destroyed.get(&handle)
    }

    fn remember(&mut self, handle: u64, destroyed: Destroyed) {
        self.sieve.add_destroyed(handle);
        self.destroyed_order.push_back((handle, destroyed.by.call));
        self.destroyed.insert(handle, destroyed);
        if self.destroyed_order.len() > DESTROYED_KEPT
            && let Some((handle, call)) = self.destroyed_order.pop_front()
            && self.destroyed(handle).is_some_and(|oldest| oldest.by.call == call)
        {
            self.destroyed.remove(&handle);
        }
    }

    pub fn set_capturing(&mut self, stream: Stream, call: &Call, capturing: Capturing) {
        if let Some(state) = self.streams.get_mut(&Key::new(stream, call)) {
            state.capturing = Some(capturing);
        }
    }

    pub fn leave_capture(&mut self, capture: u64) {
        for state in self.streams.values_mut() {
            state.capturing.take_if(|capturing| capturing.capture == capture);
        }
    }
}
