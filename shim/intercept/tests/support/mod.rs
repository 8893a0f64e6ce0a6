//! Loads libraries into the test process, and notes the calls that reach the handler.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libloading::Library;
use umtrace_intercept::{Frame, Function, Hook, IDLE, IN_RUNTIME, Kind, Layer, Route, Sighting, functions, scan};

/// Enough integer arguments for any function.
#[repr(C)]
struct Zeros([u64; 40]);

#[derive(Debug)]
pub struct Call {
    pub hook: &'static Hook,
    pub arguments: Vec<u64>,
    pub return_address: usize,
}

thread_local! {
    static CALLS: RefCell<Vec<Call>> = const { RefCell::new(Vec::new()) };
}

/// A scan reports each library once, to whoever scans first, so tests take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The calls that this thread has made since it last asked.
pub fn take_calls() -> Vec<Call> {
    CALLS.take()
}

unsafe extern "C-unwind" fn note(hook: &'static Hook, frame: &Frame) -> u64 {
    let arguments = hook.function.params.iter().map(|param| frame.argument(param)).collect();
    CALLS.with_borrow_mut(|calls| calls.push(Call { hook, arguments, return_address: frame.return_address() }));
    // SAFETY: the frame is this call's own.
    unsafe { hook.call(frame) }
}

/// Routes every function to the noting handler; only `cudaFree` also inside a runtime call.
pub fn note_all(function: &'static Function) -> Option<Route> {
    let most_busy = if function.name == "cudaFree" { IN_RUNTIME } else { IDLE };
    Some(Route { handler: note, most_busy, data: function.index.into(), shortcut: None })
}

pub fn open(path: &Path) -> Library {
    // SAFETY: the tests load only CUDA and libraries that they built.
    unsafe { Library::new(path) }.unwrap()
}

/// Scans, and returns what was found in the file `path`.
pub fn redirect(path: &Path) -> Sighting {
    scan(note_all).into_iter().find(|sighting| sighting.path == path).expect("the library is found")
}

pub fn address(library: &Library, symbol: &str) -> Option<usize> {
    // SAFETY: the address is not used as anything here.
    unsafe { library.get::<*const ()>(symbol) }.ok().map(|pointer| pointer.expose_provenance())
}

/// Calls `symbol` with the given first arguments and zeros for the rest, and returns its status.
///
/// # Safety
/// The function must survive those arguments.
pub unsafe fn call(library: &Library, symbol: &str, arguments: &[u64]) -> u32 {
    type Any = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, Zeros) -> u32;
    let word = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let stack = Zeros(std::array::from_fn(|slot| word(6 + slot)));
    // SAFETY: surplus arguments are ignored, and the caller vouches for the others.
    unsafe { library.get::<Any>(symbol).unwrap()(word(0), word(1), word(2), word(3), word(4), word(5), stack) }
}

/// The functions of the table that `library` exports.
pub fn exports(library: &Library, layer: Layer, major: u32) -> Vec<&'static Function> {
    let applies = |function: &&Function| layer == Layer::Driver || function.majors.contains(&major);
    let table = functions().iter().filter(|function| function.layer == layer).filter(applies);
    table.filter(|function| address(library, function.symbol).is_some()).collect()
}

/// Redirects all of `library`, and checks that each export then reaches the handler and answers as it did before.
///
/// # Safety
/// The exports must survive arguments that are zero or point to zeros, as CUDA's do while it has no device.
pub unsafe fn assert_all_redirected(library: &Library, path: &Path, layer: Layer, major: u32) {
    let exports = exports(library, layer, major);
    // The checkpoint functions act on another process, and a log callback would be called.
    let is_harmless = |name: &str| !name.starts_with("cuCheckpoint") && !name.ends_with("LogsRegisterCallback");
    let api = || exports.iter().filter(|function| !function.bookkeeping && is_harmless(function.name));
    let answer = |function: &Function| {
        let (mut zeros, mut words) = ([0_u64; 512], [0; 46]);
        for pointer in function.params.iter().filter(|param| param.kind == Kind::Pointer) {
            words[usize::from(pointer.word)] = zeros.as_mut_ptr() as u64;
        }
        // SAFETY: the caller vouches for the arguments.
        unsafe { call(library, function.symbol, &words) }
    };
    // The first round initialises the library, after which some answers change.
    api().for_each(|function| _ = answer(function));
    let untouched: Vec<_> = api().map(|function| answer(function)).collect();

    let sighting = redirect(path);
    assert_eq!((sighting.library.layer, sighting.library.major, sighting.library.is_static), (layer, major, false));
    assert_eq!((sighting.failure, sighting.refused), (None, vec![]));
    assert_eq!(sighting.hooked, exports.len());
    assert!(exports.len() > 350, "{} exports", exports.len());
    for (function, untouched) in api().zip(untouched) {
        take_calls();
        assert_eq!(answer(function), untouched, "{}", function.symbol);
        let hook = take_calls()[0].hook;
        assert_eq!((hook.function, hook.library, hook.data), (*function, sighting.library, function.index.into()));
    }
}

/// The root of a real CUDA toolkit.
pub fn toolkit(major: u32) -> PathBuf {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/toolchain");
    let output = Command::new(script).arg(major.to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

/// Builds a shared library in `folder` from a C++ file in `tests/support`.
pub fn build(folder: &Path, source: &str, options: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/support").join(source);
    let library = folder.join("library.so");
    let mut command = Command::new("c++");
    command.args(["-shared", "-fPIC", "-pthread", "-o"]).arg(&library).arg(source).args(options).arg("-ldl");
    assert!(command.status().unwrap().success());
    library
}
