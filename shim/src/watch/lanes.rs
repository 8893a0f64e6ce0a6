//! Has each stream record how far it has come, without making the host wait.
//!
//! Launches take turns, which are odd numbers made from their calls' numbers. Before a launch the stream writes its turn
//! to a marker on the board; after it, one more. A fault stops the writes, so an odd marker names the launch that was running.
//!
//! The second write is owed until the program's next call. If that is a launch on the same stream, its first write
//! says as much, which halves the cost. If that launch may overlap its predecessor, nothing is written between them
//! and they share a turn. So does a brief copy or memset that cannot fault.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use umtrace_decode::abi::STREAM_PER_THREAD;
use umtrace_engine::watch::AtFault;
use umtrace_engine::{Call, status};

use super::context::Context;
use super::driver::{self, Outcome, get};
use crate::lock;

static LANES: Mutex<Lanes> = Mutex::new(Lanes { open: BTreeMap::new(), closed: VecDeque::new() });
/// The lanes that owe a write. It is held while they pay, so that no stream is destroyed or begins a capture meanwhile.
static DEBTORS: Mutex<Vec<Arc<Lane>>> = Mutex::new(Vec::new());
/// The only debtor, or null. While launches follow each other on one stream, this spares them both locks above.
static SOLE_DEBTOR: AtomicPtr<Lane> = AtomicPtr::new(ptr::null_mut());
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

struct Lanes {
    open: BTreeMap<Key, Arc<Lane>>,
    /// Of destroyed streams, whose work may still be running.
    closed: VecDeque<Arc<Lane>>,
}

/// Tells a stream from all others: a default stream's handle alone does not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub stream: u64,
    context: u64,
    thread: libc::pthread_t,
}

pub struct Lane {
    pub key: Key,
    pub context: Arc<Context>,
    marker: usize,
    marker_on_device: u64,
    /// For the list of debtors.
    itself: Weak<Self>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    turn: u32,
    /// The driver has accepted a launch in this turn.
    is_used: bool,
    owes: bool,
}

/// Held during a launch, so that two threads' launches enter the stream in the order of their turns.
pub struct Turn<'a> {
    pub lane: &'a Lane,
    progress: MutexGuard<'a, Progress>,
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() }
}

impl Key {
    pub fn of(stream: u64) -> Outcome<Self> {
        Ok(Self::in_context(stream, if stream <= STREAM_PER_THREAD { get(driver::current_context)? } else { 0 }))
    }

    /// For a call whose context has been looked up.
    #[inline(always)]
    pub fn during(call: &Call, stream: u64) -> Self {
        Self::in_context(stream, call.context.map_or(0, |context| context.handle))
    }

    #[inline(always)]
    fn in_context(stream: u64, context: u64) -> Self {
        let context = if stream <= STREAM_PER_THREAD { context } else { 0 };
        if stream == STREAM_PER_THREAD {
            std::hint::cold_path();
            return Self { stream, context, thread: this_thread() };
        }
        Self { stream, context, thread: 0 }
    }
}

impl Lane {
    /// `None` for a stream that is being captured. `last` is the thread's guess, and keeps the answer.
    #[inline(always)]
    pub fn of(key: Key, last: &mut Option<Arc<Self>>) -> Outcome<Option<&Arc<Self>>> {
        // A lane is closed only once it has paid.
        if !last.as_ref().is_some_and(|last| last.is_sole_debtor_for(key)) || driver::is_capturing(key.stream) {
            std::hint::cold_path();
            *last = Self::find(key)?;
        }
        Ok(last.as_ref())
    }

    #[cold]
    fn find(key: Key) -> Outcome<Option<Arc<Self>>> {
        let known = lock(&LANES).open.get(&key).cloned();
        if known.is_none() {
            driver::require_sound(key.stream)?;
        }
        (!driver::is_capturing(key.stream)).then(|| known.map_or_else(|| Self::open(key), Ok)).transpose()
    }

    #[inline(always)]
    pub fn is_sole_debtor_for(&self, key: Key) -> bool {
        self.is_sole_debtor() && self.key == key
    }

    fn is_sole_debtor(&self) -> bool {
        ptr::eq(SOLE_DEBTOR.load(Ordering::Acquire), self)
    }

    #[cold]
    fn open(key: Key) -> Outcome<Arc<Self>> {
        let context = Context::of_stream(key.stream)?;
        let markers_on_device = context.on_device(&context.board().markers)?;
        let mut lanes = lock(&LANES);
        let is_spare = |lane: &Arc<Self>| Arc::ptr_eq(&lane.context, &context) && lane.has_ended();
        let spare = lanes.closed.iter().position(is_spare).and_then(|index| lanes.closed.remove(index));
        let marker = spare.map(|spare| spare.marker).or_else(|| context.new_marker()).ok_or(status::OUT_OF_MEMORY)?;
        let marker_on_device = markers_on_device + (marker * size_of::<AtomicU32>()) as u64;
        let progress = Mutex::default();
        let lane =
            Arc::new_cyclic(|itself| Self { key, context, marker, marker_on_device, itself: itself.clone(), progress });
        Ok(Arc::clone(lanes.open.entry(key).or_insert(lane)))
    }

    fn reached(&self) -> u32 {
        self.context.board().markers[self.marker].load(Ordering::Relaxed)
    }

    fn has_ended(&self) -> bool {
        self.progress.try_lock().is_ok_and(|progress| self.reached() == progress.turn.wrapping_add(1))
    }

    /// Asking first whether the stream is idle would cost the host more than the write.
    #[inline(always)]
    fn write(&self, value: u32) -> Outcome {
        driver::write_value(self.key.stream, self.marker_on_device, value, 0)
    }

    /// Comes just before a launch, which is the call with this number.
    #[inline(always)]
    pub fn take_turn(&self, call: u64, may_overlap: bool) -> Outcome<Turn<'_>> {
        if !self.is_sole_debtor() {
            std::hint::cold_path();
            pay_debts(Some(self));
        }
        let mut progress = lock(&self.progress);
        if !(may_overlap && progress.owes) {
            let turn = (call as u32) << 1 | 1;
            self.write(turn)?;
            (progress.turn, progress.is_used) = (turn, false);
        }
        Ok(Turn { lane: self, progress })
    }

    /// Returns whether the lane is done with: only its own thread can name a per-thread stream.
    fn pay(&self) -> bool {
        if self.key.stream == STREAM_PER_THREAD && self.key.thread != this_thread() {
            return false;
        }
        // A thread that holds the lock is launching, and then owes in its turn.
        if let Ok(mut progress) = self.progress.try_lock()
            && std::mem::take(&mut progress.owes)
            && let Ok(_entered) = self.context.enter()
            && !driver::is_capturing(self.key.stream)
        {
            let _ = self.write(progress.turn.wrapping_add(1));
        }
        true
    }
}

impl Turn<'_> {
    /// Returns its number.
    #[inline(always)]
    pub fn finish(self, was_accepted: bool) -> u32 {
        let Self { lane, mut progress } = self;
        progress.is_used |= was_accepted;
        progress.owes = true;
        let turn = progress.turn;
        drop(progress);
        if !lane.is_sole_debtor() {
            std::hint::cold_path();
            add_debtor(lane);
        }
        turn
    }
}

#[cold]
fn add_debtor(lane: &Lane) {
    let mut debtors = lock_debtors();
    if !debtors.iter().any(|debtor| ptr::eq(&**debtor, lane)) {
        debtors.extend(lane.itself.upgrade());
    }
    if debtors.len() == 1 {
        SOLE_DEBTOR.store(ptr::from_ref(lane).cast_mut(), Ordering::Release);
    }
}

fn lock_debtors() -> MutexGuard<'static, Vec<Arc<Lane>>> {
    let debtors = lock(&DEBTORS);
    SOLE_DEBTOR.store(ptr::null_mut(), Ordering::Release);
    debtors
}

#[cold]
pub fn give_up(status: i32) {
    HAS_GIVEN_UP.store(true, Ordering::Relaxed);
    if status::fault(status).is_none() && status != status::UNLOADING {
        super::notice(&format!("--pinpoint could not follow some launches (the driver's status was {status})"));
    }
}

/// Comes before any call that may add to a stream, wait for one, or end one.
pub fn pay_debts(except: Option<&Lane>) {
    lock_debtors().retain(|lane| except.is_some_and(|except| ptr::eq(&**lane, except)) || !lane.pay());
}

pub fn close(stream: u64) {
    let mut lanes = lock(&LANES);
    let lane = lanes.open.remove(&Key { stream, context: 0, thread: 0 });
    lanes.closed.extend(lane);
}

pub fn forget_context(handle: u64) {
    let survives = |lane: &Arc<Lane>| lane.context.handle != handle;
    lock_debtors().retain(survives);
    let mut lanes = lock(&LANES);
    lanes.open.retain(|_, lane| survives(lane));
    lanes.closed.retain(survives);
}

/// The turns that have begun and not ended.
pub fn at_fault() -> AtFault {
    let lanes = lock(&LANES);
    let all: Vec<_> = lanes.open.values().chain(&lanes.closed).cloned().collect();
    drop(lanes);
    let (mut running, mut is_exhaustive) = (Vec::new(), !all.is_empty() && !HAS_GIVEN_UP.load(Ordering::Relaxed));
    for lane in all {
        // A launch on a healthy device may be waiting for room in its queue, with the lock held.
        let Some(progress) = (0..1000).find_map(|_| lane.progress.try_lock().inspect_err(|_| pause()).ok()) else {
            is_exhaustive = false;
            continue;
        };
        let reached = lane.reached();
        if reached % 2 == 1 && (progress.is_used || reached != progress.turn) {
            running.push(reached);
        }
    }
    AtFault { running, is_exhaustive, fenced: None }
}

fn pause() {
    std::thread::sleep(std::time::Duration::from_micros(100));
}
