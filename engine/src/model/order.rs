//! Which queued work is certain to come before which.
//!
//! Every piece of work gets the next tick of one counter. Each stream keeps a sparse vector clock:
//! for other streams, the last tick that it has waited for. What the host has seen complete is kept
//! once for all threads, because their own locks and joins are invisible here; so a race between
//! host threads can be missed, but none is invented. Completed ticks drop out of the clocks, which
//! keeps them short, and a stream's number can be reused once all its work is complete.

pub type StreamId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub stream: StreamId,
    pub tick: u64,
}

/// Sorted by stream.
type Clock = Vec<Moment>;

/// A point in a stream, with all that comes before it: what an event holds.
#[derive(Clone, Debug, Default)]
pub struct Mark {
    at: Option<Moment>,
    clock: Clock,
    unseen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Legacy,
    /// Waits for, and is waited for by, its context's legacy stream.
    Blocking {
        legacy: StreamId,
    },
    NonBlocking,
}

struct Timeline {
    role: Role,
    /// `None` for captured work, which no sync completes.
    device: Option<u32>,
    last: u64,
    done: u64,
    clock: Clock,
    /// It may wait for things that the model cannot see.
    unseen: bool,
    retired: bool,
    in_busy: bool,
    /// Blocking: the legacy stream's last tick that this one has waited for.
    legacy_seen: u64,
    /// Blocking: it is in its legacy stream's `unjoined`.
    listed: bool,
    /// Legacy: the blocking streams with work that it has not waited for.
    unjoined: Vec<StreamId>,
}

#[derive(Default)]
pub struct Order {
    timelines: Vec<Timeline>,
    vacant: Vec<StreamId>,
    /// Streams that have had work since their device was last waited for.
    busy: Vec<StreamId>,
    tick: u64,
    /// Work up to this tick may have been waited for in a way that the model cannot see.
    horizon: u64,
    scratch: Clock,
}

impl Order {
    pub fn open(&mut self, role: Role, device: Option<u32>) -> StreamId {
        let timeline = Timeline {
            role,
            device,
            last: self.tick,
            done: self.tick,
            clock: Vec::with_capacity(4),
            unseen: false,
            retired: false,
            in_busy: false,
            legacy_seen: 0,
            listed: false,
            unjoined: Vec::with_capacity(if role == Role::Legacy { 16 } else { 0 }),
        };
        self.busy.reserve(self.timelines.len() + 1 - self.busy.len());
        if let Some(id) = self.vacant.pop() {
            *self.timeline(id) = timeline;
            return id;
        }
        self.timelines.push(timeline);
        self.timelines.len() as StreamId - 1
    }

    /// The stream takes no more work, though what it has may still be running.
    pub fn retire(&mut self, id: StreamId) {
        self.timeline(id).retired = true;
        self.recycle(id);
    }

    /// Drops a timeline whose work never runs.
    pub fn discard(&mut self, id: StreamId) {
        let timeline = self.timeline(id);
        timeline.done = timeline.last;
        self.retire(id);
    }

    #[inline(always)]
    pub fn enqueue(&mut self, id: StreamId) -> Moment {
        let timeline = &self.timelines[id as usize];
        let is_joined = match timeline.role {
            Role::Legacy => timeline.unjoined.is_empty(),
            Role::Blocking { legacy } => {
                timeline.listed && timeline.legacy_seen == self.timelines[legacy as usize].last
            }
            Role::NonBlocking => true,
        };
        if !(is_joined && timeline.in_busy) {
            std::hint::cold_path();
            self.prepare(id);
        }
        self.tick += 1;
        self.timeline(id).last = self.tick;
        Moment { stream: id, tick: self.tick }
    }

    /// Makes the stream wait for those that it follows implicitly, and lists it wherever it must be waited for.
    #[inline(never)]
    fn prepare(&mut self, id: StreamId) {
        match self.timeline(id).role {
            Role::Legacy => {
                while let Some(blocking) = self.timeline(id).unjoined.pop() {
                    self.timeline(blocking).listed = false;
                    self.join(id, blocking);
                }
            }
            Role::Blocking { legacy } => {
                let last = self.timeline(legacy).last;
                if std::mem::replace(&mut self.timeline(id).legacy_seen, last) != last {
                    self.join(id, legacy);
                }
                if !std::mem::replace(&mut self.timeline(id).listed, true) {
                    self.timeline(legacy).unjoined.push(id);
                }
            }
            Role::NonBlocking => {}
        }
        if !std::mem::replace(&mut self.timeline(id).in_busy, true) {
            self.busy.push(id);
        }
    }

    #[inline(always)]
    pub fn record(&mut self, id: StreamId, mark: &mut Mark) {
        mark.at = Some(self.enqueue(id));
        let clock = &self.timeline(id).clock;
        if !(clock.is_empty() && mark.clock.is_empty()) {
            mark.clock.clone_from(clock);
        }
        mark.unseen = self.timeline(id).unseen;
    }

    pub fn wait(&mut self, id: StreamId, mark: &Mark) {
        self.enqueue(id);
        if let Some(at) = mark.at {
            self.merge(id, at, &mark.clock, mark.unseen);
        }
    }

    pub fn complete_mark(&mut self, mark: &Mark) {
        if mark.unseen {
            self.doubt_the_past();
        }
        mark.at.iter().chain(&mark.clock).for_each(|&moment| self.complete(moment));
    }

    pub fn complete_stream(&mut self, id: StreamId) {
        let now = self.enqueue(id);
        self.complete_through(now);
    }

    /// Completes the stream's work so far, with all that it waited for.
    pub fn complete_through(&mut self, last: Moment) {
        if self.timeline(last.stream).unseen {
            self.doubt_the_past();
        }
        while let Some(moment) = self.timeline(last.stream).clock.pop() {
            self.complete(moment);
        }
        self.complete(last);
    }

    /// A sync waits for one context only, but green contexts make it unsure which streams that covers.
    pub fn complete_device(&mut self, device: u32) {
        let mut index = 0;
        while let Some(&id) = self.busy.get(index) {
            let timeline = self.timeline(id);
            if timeline.device == Some(device) {
                let last = Moment { stream: id, tick: timeline.last };
                self.complete_through(last);
                self.timeline(id).in_busy = false;
                self.busy.swap_remove(index);
                self.recycle(id);
            } else {
                index += 1;
            }
        }
    }

    /// From now on the stream may be waiting for anything, and anything may have waited for it.
    pub fn lose_sight_of(&mut self, id: StreamId) {
        self.timeline(id).unseen = true;
        self.doubt_the_past();
    }

    pub fn doubt_the_past(&mut self) {
        self.horizon = self.tick;
    }

    #[inline]
    pub fn is_unseen(&self, id: StreamId) -> bool {
        self.timelines[id as usize].unseen
    }

    #[inline]
    pub fn is_complete(&self, moment: Moment) -> bool {
        moment.tick <= self.timelines[moment.stream as usize].done
    }

    /// Nothing queued from now on can race with it.
    #[inline]
    pub fn is_settled(&self, moment: Moment) -> bool {
        moment.tick <= self.horizon || self.is_complete(moment)
    }

    /// Whether the work last queued on `id` comes after `earlier`, which is not settled.
    #[inline]
    pub fn follows(&self, id: StreamId, earlier: Moment) -> bool {
        let clock = &self.timelines[id as usize].clock;
        earlier.stream == id
            || clock
                .binary_search_by_key(&earlier.stream, |moment| moment.stream)
                .is_ok_and(|index| clock[index].tick >= earlier.tick)
    }

    #[inline]
    fn timeline(&mut self, id: StreamId) -> &mut Timeline {
        &mut self.timelines[id as usize]
    }

    fn complete(&mut self, moment: Moment) {
        let timeline = self.timeline(moment.stream);
        timeline.done = timeline.done.max(moment.tick);
    }

    fn recycle(&mut self, id: StreamId) {
        let timeline = self.timeline(id);
        if !timeline.retired || timeline.done < timeline.last {
            return;
        }
        timeline.retired = false;
        let (role, listed, in_busy) = (timeline.role, timeline.listed, std::mem::take(&mut timeline.in_busy));
        if let (Role::Blocking { legacy }, true) = (role, listed) {
            self.timeline(legacy).unjoined.retain(|&other| other != id);
        }
        if in_busy {
            self.busy.retain(|&other| other != id);
        }
        self.vacant.push(id);
    }

    fn join(&mut self, id: StreamId, other: StreamId) {
        let timeline = self.timeline(other);
        let (at, unseen) = (Moment { stream: other, tick: timeline.last }, timeline.unseen);
        let clock = std::mem::take(&mut timeline.clock);
        self.merge(id, at, &clock, unseen);
        self.timeline(other).clock = clock;
    }

    fn merge(&mut self, id: StreamId, at: Moment, clock: &[Moment], unseen: bool) {
        self.timeline(id).unseen |= unseen;
        if self.is_complete(at) {
            return;
        }
        let mut merged = std::mem::take(&mut self.scratch);
        merged.clear();
        let known = self.timelines[id as usize].clock.iter().chain(clock).chain([&at]);
        merged.extend(known.filter(|&&moment| moment.stream != id && !self.is_complete(moment)));
        merged.sort_unstable_by_key(|moment| (moment.stream, std::cmp::Reverse(moment.tick)));
        merged.dedup_by_key(|moment| moment.stream);
        self.scratch = std::mem::replace(&mut self.timeline(id).clock, merged);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    const LEGACY: usize = 0;
    const BLOCKING: [usize; 2] = [1, 2];

    /// Keeps every piece of work with the full set of its ancestors.
    #[derive(Default)]
    struct Graph {
        past: [BTreeSet<u64>; 5],
        events: [BTreeSet<u64>; 3],
        /// What destroyed blocking streams left for the legacy stream to wait for.
        orphans: BTreeSet<u64>,
        done: BTreeSet<u64>,
    }

    impl Graph {
        fn enqueue(&mut self, stream: usize) {
            let implied: Vec<u64> = match stream {
                LEGACY => BLOCKING.iter().flat_map(|&other| &self.past[other]).chain(&self.orphans).copied().collect(),
                _ if BLOCKING.contains(&stream) => self.past[LEGACY].iter().copied().collect(),
                _ => Vec::new(),
            };
            self.past[stream].extend(implied);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn agrees_with_reachability(steps in prop::collection::vec((0..20u8, 0..5usize, 0..3usize), 1..80)) {
            let (mut order, mut graph) = (Order::default(), Graph::default());
            let legacy = order.open(Role::Legacy, Some(0));
            let role = |stream| if BLOCKING.contains(&stream) { Role::Blocking { legacy } } else { Role::NonBlocking };
            let mut ids: Vec<_> = [legacy].into_iter().chain((1..5).map(|stream| order.open(role(stream), Some(0)))).collect();
            let (mut marks, mut work) = (<[Mark; 3]>::default(), Vec::<Moment>::new());
            for (action, stream, event) in steps {
                if action < 17 {
                    graph.enqueue(stream);
                }
                match action {
                    0..8 => {
                        let now = order.enqueue(ids[stream]);
                        for &earlier in &work {
                            let expected = graph.done.contains(&earlier.tick) || graph.past[stream].contains(&earlier.tick);
                            prop_assert_eq!(order.is_settled(earlier) || order.follows(ids[stream], earlier), expected);
                        }
                        graph.past[stream].insert(now.tick);
                        work.push(now);
                    }
                    8..12 => {
                        order.record(ids[stream], &mut marks[event]);
                        graph.events[event] = graph.past[stream].clone();
                    }
                    12..16 => {
                        order.wait(ids[stream], &marks[event]);
                        graph.past[stream].extend(&graph.events[event]);
                    }
                    16 => {
                        order.complete_stream(ids[stream]);
                        graph.done.extend(&graph.past[stream]);
                    }
                    17 => {
                        order.complete_mark(&marks[event]);
                        graph.done.extend(&graph.events[event]);
                    }
                    18 if stream != LEGACY => {
                        order.retire(ids[stream]);
                        ids[stream] = order.open(role(stream), Some(0));
                        let past = std::mem::take(&mut graph.past[stream]);
                        graph.orphans.extend(past.into_iter().filter(|_| BLOCKING.contains(&stream)));
                    }
                    19 if event == 0 => {
                        order.complete_device(0);
                        graph.done.extend(work.iter().map(|moment| moment.tick));
                    }
                    _ => {}
                }
            }
        }
    }
}
