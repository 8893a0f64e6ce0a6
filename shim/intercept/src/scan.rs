//! Keeps track of the loader's objects, and redirects CUDA in each new one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::identify::{self, Identity, RUNTIME_MARKER};
use crate::image::{self, Definition, Image};
use crate::loaded::{Object, for_each_object};
use crate::redirect::{Redirection, Target, redirect};
use crate::{Function, Layer, Library, Route, Sighting, table};

type Choose = fn(&'static Function) -> Option<Route>;

struct Scanner {
    /// The objects that have been examined, by fingerprint.
    seen: BTreeMap<u64, Option<Redirection>>,
    libraries: u32,
}

static SCANNER: Mutex<Scanner> = Mutex::new(Scanner { seen: BTreeMap::new(), libraries: 0 });

/// The loader's count of loads and unloads when the last scan ended.
static EPOCH: AtomicU64 = AtomicU64::new(0);

thread_local! {
    // `ManuallyDrop`, because registering a thread-local destructor takes the loader's lock.
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<MutexGuard<'static, Scanner>>>> = const { Cell::new(None) };
}

/// Finds the driver and the runtimes among the objects loaded since the last scan, and redirects each entry point
/// for which `choose` gives a route. It is cheap when nothing has been loaded or unloaded.
///
/// `choose` runs with the loader's list locked: it must call neither the loader nor CUDA.
pub fn scan(choose: fn(&'static Function) -> Option<Route>) -> Vec<Sighting> {
    let mut scanner = lock();
    let mut sightings = Vec::new();
    let mut present = Vec::new();
    let mut epoch = loader_epoch();
    for_each_object(|object| {
        if object.loader_changes() == loader_epoch() {
            return ControlFlow::Break(());
        }
        epoch = object.loader_changes();
        let fingerprint = object.fingerprint();
        present.push(fingerprint);
        let seen = scanner.seen.get(&fingerprint);
        if !seen.is_some_and(|redirection| redirection.as_ref().is_none_or(|it| it.is_in(object))) {
            let (sighting, redirection) = scanner.examine(object, choose).unzip();
            sightings.extend(sighting);
            scanner.seen.insert(fingerprint, redirection.flatten());
        }
        ControlFlow::Continue(())
    });
    if epoch != loader_epoch() {
        present.sort_unstable();
        scanner.seen.retain(|fingerprint, _| present.binary_search(fingerprint).is_ok());
        EPOCH.store(epoch, Ordering::Release);
    }
    sightings
}

/// Changes whenever a scan finds that objects have come or gone.
#[inline]
pub fn loader_epoch() -> u64 {
    EPOCH.load(Ordering::Acquire)
}

/// Waits for any scan to end and holds off new ones, so that a child never inherits half of one.
pub fn before_fork() {
    HELD_FOR_FORK.set(Some(ManuallyDrop::new(lock())));
}

/// Undoes [`before_fork`], in the parent and in the child.
pub fn after_fork() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

fn lock() -> MutexGuard<'static, Scanner> {
    SCANNER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Scanner {
    /// `None` for an object without CUDA in it.
    fn examine(&mut self, object: &Object, choose: Choose) -> Option<(Sighting, Option<Redirection>)> {
        let shared = object.soname().and_then(identify::by_soname);
        if shared.is_none() && !identify::may_hold_static_runtime(object) {
            return None;
        }
        let file = image::map(object);
        let image = match file.as_ref().map_err(String::clone).and_then(|file| Image::parse(file, object)) {
            Ok(image) => image,
            Err(reason) => return Some((self.sighting(object, shared?, Some(reason)), None)),
        };
        let (identity, definitions) = match shared {
            Some(identity) => (identity, image.cuda_definitions()),
            None => identify::static_runtime(object, &image)?,
        };

        let mut sighting = self.sighting(object, identity, obstacle(identity, &definitions));
        if sighting.failure.is_some() {
            return Some((sighting, None));
        }
        let redirection = redirect(object, targets(identity, definitions, choose), &mut sighting);
        Some((sighting, redirection))
    }

    fn sighting(&mut self, object: &Object, identity: Identity, failure: Option<String>) -> Sighting {
        let Identity { layer, major, is_static } = identity;
        let library = Box::leak(Box::new(Library { id: self.libraries, layer, major, is_static, code: object.code() }));
        self.libraries += 1;
        Sighting { path: object.path(), library, hooked: 0, refused: Vec::new(), failure }
    }
}

/// Why a library has to be left alone.
fn obstacle(identity: Identity, definitions: &[Definition]) -> Option<String> {
    match identity {
        _ if definitions.is_empty() => Some("its symbols are stripped".to_owned()),
        Identity { layer: Layer::Driver, .. } => None,
        Identity { major: 0, .. } => Some("its CUDA version cannot be told".to_owned()),
        Identity { major, .. } => (!table::has_runtime(major)).then(|| format!("CUDA {major} is not supported")),
    }
}

fn targets<'a>(identity: Identity, mut definitions: Vec<Definition<'a>>, choose: Choose) -> Vec<Target<'a>> {
    // CUDA's headers can give a program static wrappers with the names of entry points. Of several functions with
    // one name, the runtime's own is the one that lies with the rest of the runtime.
    let marker = definitions.iter().find(|definition| definition.symbol == RUNTIME_MARKER.as_bytes());
    let runtime = marker.map_or(0, |marker| marker.address);
    definitions.sort_unstable_by_key(|definition| (definition.symbol, definition.address.abs_diff(runtime)));
    definitions.dedup_by_key(|definition| definition.symbol);

    let target = |definition: Definition<'a>| {
        let function = table::lookup(definition.symbol, identity.layer, identity.major)?;
        Some(Target { function, definition, route: choose(function)? })
    };
    definitions.into_iter().filter_map(target).collect()
}
