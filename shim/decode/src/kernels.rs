//! From a launch's handle to its kernel: a cache in each thread, then a shared table, then the driver.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrayvec::ArrayVec;
use prefetch_index::prefetch_index;
use umtrace_engine::op::{Kernel, MAX_ARGUMENT_WORDS};

use crate::driver::{Driver, Entry, Slot};
use crate::session::Session;
use crate::{registry, signature};

const CACHE_BITS: u32 = 10;
const UNNAMED: &str = "(unnamed kernel)";

static TABLE: Mutex<KernelTable> =
    Mutex::new(KernelTable { by_handle: BTreeMap::new(), by_identity: BTreeMap::new(), names: BTreeMap::new() });

/// In one piece, so that all that a launch needs can be fetched without waiting for any of it.
#[repr(C, align(64))]
pub(crate) struct Described {
    pub kernel: Kernel,
    /// As many as a launch keeps.
    pub slots: ArrayVec<Slot, MAX_ARGUMENT_WORDS>,
}

pub(crate) struct KernelTable {
    by_handle: BTreeMap<u64, &'static Described>,
    /// By mangled name and layout, so that loading a module again and again leaks nothing.
    by_identity: BTreeMap<(String, Vec<Slot>), &'static Described>,
    /// The names that handles were looked up by, for drivers that cannot name a handle.
    pub names: BTreeMap<u64, String>,
}

pub(crate) fn lock() -> MutexGuard<'static, KernelTable> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl KernelTable {
    pub fn forget_handles(&mut self) {
        self.by_handle.clear();
    }
}

/// A handle may sit in either of two neighbouring places, so two kernels in one loop do not evict each other.
#[derive(Default)]
pub(crate) struct KernelCache {
    /// Empty until the thread launches something.
    places: Vec<Option<(u64, &'static Described)>>,
}

impl KernelCache {
    pub const fn new() -> Self {
        Self { places: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.places.clear();
    }

    /// For use before the launch, whose time then hides the wait for memory.
    #[inline(always)]
    pub fn fetch_ahead(&self, handle: u64) {
        if let Some(Some((_, described))) = self.places.get(home(handle)) {
            prefetch_index(std::slice::from_ref(&described.kernel), 0);
            [0, 8].into_iter().for_each(|slot| prefetch_index(&described.slots, slot));
        }
    }

    /// The kernel of a launch that the driver accepted.
    #[inline(always)]
    pub fn launched(&mut self, session: &Session, handle: u64) -> &'static Described {
        let home = home(handle);
        for place in [home, home ^ 1] {
            if let Some(&Some((cached, described))) = self.places.get(place)
                && cached == handle
            {
                return described;
            }
        }
        std::hint::cold_path();
        self.fill(home, session, handle)
    }

    #[cold]
    fn fill(&mut self, home: usize, session: &Session, handle: u64) -> &'static Described {
        let described = look_up(session.driver(), handle);
        lock().by_handle.insert(handle, described);
        self.places.resize(1 << CACHE_BITS, None);
        if let Some(displaced) = self.places[home].replace((handle, described)) {
            self.places[home ^ 1] = Some(displaced);
        }
        described
    }
}

#[inline(always)]
fn home(handle: u64) -> usize {
    (handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CACHE_BITS)) as usize
}

/// Does not remember the handle: after a refused launch it may be no kernel, or the driver may not be answering.
pub(crate) fn look_up(driver: Option<&Driver>, handle: u64) -> &'static Described {
    if let Some(described) = lock().by_handle.get(&handle) {
        return described;
    }
    let from_driver = driver.and_then(|driver| {
        Entry::candidates(handle).find_map(|entry| Some((driver.entry_name(entry)?, entry))).map(|(name, named)| {
            // A driver may name either kind of handle, and still describe only its own kind.
            let slots = driver.entry_slots(named).filter(|slots| !slots.is_empty()).or_else(|| match named {
                Entry::Function(_) if driver.entry_name(Entry::Kernel(handle)).is_some() => {
                    driver.entry_slots(Entry::Kernel(handle))
                }
                _ => None,
            });
            (name, slots.unwrap_or_default())
        })
    });
    let (name, slots) = from_driver.unwrap_or_else(|| {
        let looked_up_as = lock().names.get(&handle).cloned();
        (looked_up_as.or_else(|| registry::kernel_name(handle)).unwrap_or_else(|| UNNAMED.to_owned()), Vec::new())
    });
    intern(name, slots)
}

/// The kernel behind the address or handle that a runtime was given. Only its name can be known.
pub(crate) fn registered(address: u64) -> &'static Described {
    intern(registry::kernel_name(address).unwrap_or_else(|| UNNAMED.to_owned()), Vec::new())
}

fn intern(mangled: String, slots: Vec<Slot>) -> &'static Described {
    let mut table = lock();
    let id = table.by_identity.len() as u32;
    table.by_identity.entry((mangled, slots)).or_insert_with_key(|(mangled, slots)| {
        let sizes: Vec<u32> = slots.iter().map(|slot| slot.bytes).collect();
        let parameters = signature::parameters(mangled, &sizes);
        let kernel = Kernel::new(id, umtrace_symbols::demangle(mangled), parameters);
        Box::leak(Box::new(Described { kernel, slots: slots.iter().copied().take(MAX_ARGUMENT_WORDS).collect() }))
    })
}
