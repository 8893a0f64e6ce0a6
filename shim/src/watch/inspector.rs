//! Writes the patterns beside allocations, and has a small kernel examine them in stream order.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use umtrace_decode::abi::STREAM_NON_BLOCKING;
use umtrace_engine::Origin;
use umtrace_engine::watch::{Damage, Occasion};

use super::block::{Block, ZONE_BYTES};
use super::context::{Context, Relaxed};
use super::driver::{self, Outcome, get};
use crate::lock;

const KERNEL: &str = concat!(include_str!("inspect.ptx"), "\0");
/// As a float or an index it does little harm to a kernel that reads it, and arithmetic on it changes it.
const PATTERN: u8 = 0xa5;
/// The kernel is built for these two.
const ZONES: usize = 32;
const LOG_ENTRIES: usize = 256;
/// More than the device can queue.
const TICKETS_KEPT: usize = 1 << 14;

#[repr(C)]
struct Request {
    log: u64,
    ticket: u64,
    pattern: u64,
    /// The start and length of each.
    zones: [[u64; 2]; ZONES],
}
const _: () = assert!(size_of::<Request>() == 536);

/// A ring. An entry's `number` is written last, and counts from 1.
#[repr(C)]
pub struct Log {
    written: AtomicU64,
    entries: [Entry; LOG_ENTRIES],
}

#[repr(C)]
struct Entry {
    number: AtomicU64,
    ticket: AtomicU64,
    first: AtomicU64,
    last: AtomicU64,
}

/// What one run of the kernel was for.
struct Ticket {
    after: Origin,
    occasion: Occasion,
    /// Each block's own bytes, and where it was allocated.
    blocks: Vec<(Range<u64>, Origin)>,
}

#[derive(Default)]
struct Tickets {
    issued: u64,
    recent: VecDeque<Ticket>,
    entries_read: u64,
}

pub struct Inspector {
    function: u64,
    /// Ours alone, so that waiting for it waits for none of the program's work.
    pub stream: u64,
    log_on_device: u64,
    tickets: Mutex<Tickets>,
}

impl Context {
    /// Loading may wait for the device, so it is done at the first allocation.
    pub fn load_inspector(&self) -> Outcome<&Inspector> {
        let load = || {
            let (_entered, _relaxed) = (self.enter()?, Relaxed::new());
            let module = get(|module| driver::load_module(module, KERNEL.as_ptr().cast()))?;
            Ok(Inspector {
                function: get(|function| driver::find_function(function, module, c"umtrace_inspect".as_ptr()))?,
                stream: get(|stream| driver::create_stream(stream, STREAM_NON_BLOCKING))?,
                log_on_device: self.on_device(&self.board().log)?,
                tickets: Mutex::default(),
            })
        };
        self.inspector.get_or_init(load).as_ref().map_err(|&status| status)
    }

    /// Queues an examination of blocks of this context, which is current.
    pub fn inspect<'a>(&self, blocks: impl Iterator<Item = &'a Block>, stream: u64, after: Origin, occasion: Occasion) {
        let Some(Ok(inspector)) = self.inspector.get() else { return };
        let (mut blocks, launches) = (blocks.peekable(), self.launches.load(Ordering::Relaxed));
        while blocks.peek().is_some() {
            let mut request =
                Request { log: inspector.log_on_device, ticket: 0, pattern: PATTERN.into(), zones: [[0; 2]; ZONES] };
            let (mut ticket, mut count) = (Ticket { after, occasion, blocks: Vec::new() }, 0);
            for block in blocks.by_ref().take(ZONES / 2) {
                block.inspected_at.store(launches, Ordering::Relaxed);
                for zone in block.zones() {
                    request.zones[count] = [zone.start, zone.end - zone.start];
                    count += 1;
                }
                if block.zones().next().is_some() {
                    ticket.blocks.push((block.bytes.clone(), block.origin));
                }
            }
            if count > 0 {
                request.ticket = lock(&inspector.tickets).issue(ticket);
                let argument = std::ptr::from_ref(&request).cast::<c_void>();
                // It fails only where the program's own work has, and that is reported.
                let _ = driver::launch(
                    inspector.function,
                    count as u32,
                    1,
                    1,
                    ZONE_BYTES as u32,
                    1,
                    1,
                    0,
                    stream,
                    &argument,
                    0,
                );
            }
        }
    }

    /// What the kernel has found since the last time.
    pub fn take_damage(&self) -> Vec<Damage> {
        let Some(Ok(inspector)) = self.inspector.get() else { return Vec::new() };
        let (mut tickets, mut found) = (lock(&inspector.tickets), Vec::new());
        loop {
            let entry = &self.board().log.entries[tickets.entries_read as usize % LOG_ENTRIES];
            if entry.number.load(Ordering::Acquire) <= tickets.entries_read {
                return found;
            }
            tickets.entries_read += 1;
            let [ticket, first, last] =
                [&entry.ticket, &entry.first, &entry.last].map(|word| word.load(Ordering::Relaxed));
            found.extend(tickets.explain(ticket, first..last + 1));
        }
    }
}

pub fn write_pattern(block: &Block, stream: u64) -> Outcome {
    block.zones().try_for_each(|zone| driver::fill(zone.start, PATTERN, zone.end - zone.start, stream))
}

impl Tickets {
    fn issue(&mut self, ticket: Ticket) -> u64 {
        if self.recent.len() == TICKETS_KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(ticket);
        self.issued += 1;
        self.issued
    }

    fn explain(&self, number: u64, damaged: Range<u64>) -> Option<Damage> {
        let ticket = self.recent.iter().nth_back(self.issued.checked_sub(number)? as usize)?;
        let gap =
            |bytes: &Range<u64>| damaged.start.saturating_sub(bytes.end).max(bytes.start.saturating_sub(damaged.end));
        let (bytes, allocated) = ticket.blocks.iter().min_by_key(|(bytes, _)| gap(bytes))?;
        let offset = |address: u64| address.wrapping_sub(bytes.start).cast_signed();
        Some(Damage {
            found_after: ticket.after,
            occasion: ticket.occasion,
            allocated: *allocated,
            size: bytes.end - bytes.start,
            offsets: offset(damaged.start)..offset(damaged.end),
        })
    }
}
