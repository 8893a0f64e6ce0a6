//! Who holds the memory of one device, now and at its peak, found in a single pass.
//!
//! Copying every stack's holding at each new peak would be quadratic. Instead the peaks are counted, and a stack
//! saves its holding the first time that it changes after one.

use std::cmp::Reverse;
use std::collections::HashMap;

use umtrace_trace::allocations::{Allocation, Change, Usage};
use umtrace_trace::render::describe;
use umtrace_trace::{CallLine, Catalog};

#[derive(Default)]
pub struct Holders {
    pub total: Usage,
    peaks: u64,
    stacks: HashMap<u32, Holder>,
}

#[derive(Default)]
struct Holder {
    api: String,
    now: Usage,
    /// What it held at peak number `saved_peak`.
    saved: Usage,
    saved_peak: u64,
}

/// What the stacks that end at one line hold together.
#[derive(Default)]
pub struct Holding {
    pub place: String,
    pub bytes: u64,
    pub count: u64,
    /// How many allocations were ever made there.
    pub made: u64,
    /// The `seq` of the last call that took one of the stacks to a new high.
    pub grew_until: u64,
}

impl Holders {
    pub fn record(&mut self, change: Change, block: &Allocation, call: &CallLine) {
        let new = || Holder { api: call.api.to_string(), ..Holder::default() };
        let holder = self.stacks.entry(block.stack).or_insert_with(new);
        if holder.saved_peak != self.peaks {
            (holder.saved, holder.saved_peak) = (holder.now, self.peaks);
        }
        holder.now.record(change, block.bytes, call);
        self.peaks += u64::from(self.total.record(change, block.bytes, call));
    }

    /// The largest first.
    pub fn now(&self, catalog: &Catalog) -> Vec<Holding> {
        self.by_place(catalog, |holder| holder.now)
    }

    pub fn at_peak(&self, catalog: &Catalog) -> Vec<Holding> {
        self.by_place(catalog, |holder| if holder.saved_peak == self.peaks { holder.saved } else { holder.now })
    }

    /// The function and the line that allocate from `stack`.
    pub fn place(&self, stack: u32, catalog: &Catalog) -> String {
        let api = self.stacks.get(&stack).map_or("", |holder| &holder.api);
        format!("{api} at {}", describe(&catalog.locate(stack, api)))
    }

    fn by_place(&self, catalog: &Catalog, usage_of: impl Fn(&Holder) -> Usage) -> Vec<Holding> {
        let mut places = HashMap::<String, Holding>::new();
        for (&stack, holder) in &self.stacks {
            let (usage, holding) = (usage_of(holder), places.entry(self.place(stack, catalog)).or_default());
            holding.bytes = holding.bytes.saturating_add(usage.live_bytes);
            holding.count += usage.live_count;
            holding.made += usage.count;
            if usage.live_count > 0 {
                holding.grew_until = holding.grew_until.max(usage.peak_call);
            }
        }
        let mut holdings: Vec<_> = places.into_iter().map(|(place, holding)| Holding { place, ..holding }).collect();
        holdings.retain(|holding| holding.count > 0);
        holdings.sort_by_cached_key(|holding| (Reverse(holding.bytes), holding.place.clone()));
        holdings
    }
}
