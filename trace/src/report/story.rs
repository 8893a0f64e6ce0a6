//! How one process ended, and what each of its threads did last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::allocations::Allocations;
use crate::schema::{End, Ending, Header, Location};
use crate::{CallLine, CallText, Catalog};

const LAST_CALLS: usize = 5;
/// Once there are twice as many, the threads that have been silent longest are forgotten.
const THREADS_KEPT: usize = 1024;

#[derive(Clone, Debug, Serialize)]
pub struct Story {
    pub pid: u32,
    pub rank: Option<u32>,
    pub host: String,
    pub command: Vec<String>,
    pub fate: Fate,
    /// Those in a call first, then the most recent. Empty after a successful exit.
    pub threads: Vec<Thread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Exit(i32),
    Signal(i32),
    Running,
    /// It is gone without having called `exit`, and nobody waited for it.
    Vanished,
    CutShort,
}

#[derive(Clone, Debug, Serialize)]
pub struct Thread {
    pub id: u32,
    /// Oldest first; at least one.
    pub last_calls: Vec<LastCall>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LastCall {
    pub seq: u64,
    pub api: String,
    pub in_flight: bool,
    /// The function with its arguments.
    pub request: String,
    /// The line that `umtrace calls` prints, without the location.
    pub text: String,
    pub location: Location,
}

impl Story {
    pub fn in_flight(&self) -> impl Iterator<Item = (&Thread, &LastCall)> {
        self.threads.iter().filter_map(|thread| Some((thread, thread.last_calls.last().filter(|call| call.in_flight)?)))
    }
}

/// A process whose records are being added.
#[derive(Debug)]
pub struct Process {
    pub header: Header,
    pub catalog: Catalog,
    fate: Fate,
    allocations: Allocations,
    threads: BTreeMap<u32, Recent>,
}

#[derive(Debug, Default)]
struct Recent {
    /// Whether the last call is in flight, and its `seq`: the greatest matter most.
    interest: (bool, u64),
    lines: VecDeque<String>,
}

impl Process {
    pub fn new(header: Header) -> Self {
        let (catalog, allocations, threads) = Default::default();
        Self { header, catalog, fate: Fate::CutShort, allocations, threads }
    }

    pub fn add_call(&mut self, call: &CallLine) {
        self.allocations.apply(call, |_, _| {});
        let recent = self.threads.entry(call.thread).or_default();
        let oldest = (recent.lines.len() == LAST_CALLS).then(|| recent.lines.pop_front());
        let mut line = oldest.flatten().unwrap_or_default();
        call.text.clone_into(&mut line);
        recent.lines.push_back(line);
        recent.interest = (call.status.is_none(), call.seq);
        if self.threads.len() > 2 * THREADS_KEPT {
            let forgotten: Vec<_> = self.by_interest().skip(THREADS_KEPT).map(|(id, _)| id).collect();
            forgotten.iter().for_each(|id| _ = self.threads.remove(id));
        }
    }

    pub fn end(&mut self, end: &End) {
        self.fate = Fate::of(Some(end));
    }

    pub fn story(&self) -> Story {
        let Header { pid, rank, host, command, .. } = self.header.clone();
        let thread = |(id, recent): (u32, &Recent)| {
            let calls = recent.lines.iter().filter_map(|line| CallLine::scan(line));
            Thread { id, last_calls: calls.map(|call| self.last_call(&call)).collect() }
        };
        let threads = self.by_interest().filter(|_| self.fate != Fate::Exit(0)).map(thread).collect();
        Story { pid, rank, host, command, fate: self.fate, threads }
    }

    fn by_interest(&self) -> impl Iterator<Item = (u32, &Recent)> {
        let mut threads: Vec<_> = self.threads.iter().map(|(&id, recent)| (id, recent)).collect();
        threads.sort_by_key(|(_, recent)| Reverse(recent.interest));
        threads.into_iter()
    }

    fn last_call(&self, call: &CallLine) -> LastCall {
        let (mut request, mut text) = Default::default();
        let Self { catalog, allocations, .. } = self;
        CallText::new(&mut request, call, catalog, allocations).request();
        CallText::new(&mut text, call, catalog, allocations).columns().request().outcome();
        let location = catalog.locate(call.stack, &call.api);
        LastCall { seq: call.seq, api: call.api.to_string(), in_flight: call.status.is_none(), request, text, location }
    }
}

impl Fate {
    /// `end` is the trace's last record, if it has one.
    pub fn of(end: Option<&End>) -> Self {
        match end {
            None => Self::CutShort,
            Some(End { ending: Some(Ending::Exit(status)), .. }) => Self::Exit(*status),
            Some(End { ending: Some(Ending::Signal(signal)), .. }) => Self::Signal(*signal),
            Some(End { running: true, .. }) => Self::Running,
            Some(_) => Self::Vanished,
        }
    }
}
