//! What watching keeps for each context: above all a board in host memory, which can still be read after a fault.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use memmap2::{MmapMut, MmapRaw};
use once_cell::sync::OnceCell;
use umtrace_decode::abi::{CAPTURE_RELAXED, REGISTER_MAPPED};

use super::driver::{self, Outcome, get};
use super::inspector::{Inspector, Log};
use crate::lock;

/// A context has at most this many watched streams at a time.
const MARKERS: usize = 30_000;

static CONTEXTS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

/// The device writes it, and the host reads it.
#[repr(C)]
pub struct Board {
    pub log: Log,
    pub markers: [AtomicU32; MARKERS],
}

pub struct Context {
    pub handle: u64,
    pub device: u32,
    board: MmapRaw,
    /// Where the device sees the board, or why it cannot.
    board_on_device: Outcome<u64>,
    markers_taken: AtomicUsize,
    pub inspector: OnceCell<Outcome<Inspector>>,
    /// Kernels and graphs so far, counted under `--guard`.
    pub launches: AtomicU64,
}

/// While it lives, a context is current.
pub struct Entered {
    pushed: bool,
}

/// While it lives, the calling thread's calls cannot break a capture that another has begun.
pub struct Relaxed {
    mode: u32,
}

impl Context {
    pub fn current() -> Outcome<Arc<Self>> {
        Self::of(get(driver::current_context)?)
    }

    pub fn of_stream(stream: u64) -> Outcome<Arc<Self>> {
        Self::of(get(|context| driver::stream_context(stream, context))?)
    }

    fn of(handle: u64) -> Outcome<Arc<Self>> {
        let mut contexts = lock(&CONTEXTS);
        if let Some(known) = contexts.iter().find(|known| known.handle == handle) {
            return Ok(Arc::clone(known));
        }
        Ok(Arc::clone(contexts.push_mut(Arc::new(Self::open(handle)?))))
    }

    pub fn all() -> Vec<Arc<Self>> {
        lock(&CONTEXTS).clone()
    }

    /// The context has been destroyed, and the board's registration with it.
    pub fn forget(handle: u64) {
        lock(&CONTEXTS).retain(|context| context.handle != handle);
    }

    #[cold]
    fn open(handle: u64) -> Outcome<Self> {
        let (_entered, _relaxed) = (Entered::new(handle)?, Relaxed::new());
        let device = get(driver::current_device)?;
        let board = MmapMut::map_anon(size_of::<Board>()).map_err(|_| umtrace_engine::status::OUT_OF_MEMORY)?;
        let address = board.as_ptr().expose_provenance() as u64;
        let board_on_device = driver::register_host(address, board.len() as u64, REGISTER_MAPPED)
            .and_then(|()| get(|on_device| driver::device_pointer(on_device, address, 0)));
        super::prepare_for_fork();
        Ok(Self {
            handle,
            device,
            board: board.into(),
            board_on_device,
            markers_taken: AtomicUsize::new(0),
            inspector: OnceCell::new(),
            launches: AtomicU64::new(0),
        })
    }

    pub fn enter(&self) -> Outcome<Entered> {
        Entered::new(self.handle)
    }

    pub fn board(&self) -> &Board {
        // SAFETY: the mapping has a board's size and a page's alignment, and a board is all atomic integers.
        unsafe { &*self.board.as_ptr().cast() }
    }

    /// The device's address for a part of the board.
    pub fn on_device<T>(&self, part: &T) -> Outcome<u64> {
        Ok(self.board_on_device? + (std::ptr::from_ref(part).addr() - self.board.as_ptr().addr()) as u64)
    }

    /// The index of a marker that no stream has had.
    pub fn new_marker(&self) -> Option<usize> {
        Some(self.markers_taken.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < MARKERS)
    }
}

impl Entered {
    fn new(handle: u64) -> Outcome<Self> {
        let pushed = get(driver::current_context)? != handle;
        if pushed {
            driver::push_context(handle)?;
        }
        Ok(Self { pushed })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            let _ = get(driver::pop_context);
        }
    }
}

impl Relaxed {
    pub fn new() -> Self {
        let mut mode = CAPTURE_RELAXED;
        let _ = driver::exchange_capture_mode(&mut mode);
        Self { mode }
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        let _ = driver::exchange_capture_mode(&mut self.mode);
    }
}
