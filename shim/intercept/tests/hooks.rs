//! What passes through a hook, and how scans follow the loader, shown on a stand-in for CUDA.

mod support;

use std::path::PathBuf;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use libloading::Library;
use support::{address, call, note_all, open, redirect, take_calls};
use tempfile::TempDir;
use umtrace_intercept::{
    IDLE, IN_RUNTIME, UNWATCHED, busy, hold_scans, loader_epoch, scan, set_busy, set_thread_data, thread_data,
};

static NOTIFICATIONS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
extern "C" fn umtrace_objects_changed() {
    NOTIFICATIONS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: the thread's own `errno`, which the trigger has to put back.
    unsafe { *libc::__errno_location() = libc::EIO };
}

struct Fake {
    library: Library,
    path: PathBuf,
    _folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Fake {
    fn load(soname: &str) -> Self {
        let turn = support::turn();
        let folder = tempfile::tempdir().unwrap();
        let path = support::build(folder.path(), "fake_runtime.cpp", &[&format!("-Wl,-soname,{soname}")]);
        Self { library: open(&path), path, _folder: folder, _turn: turn }
    }

    fn redirected(soname: &str) -> Self {
        let fake = Self::load(soname);
        let sighting = redirect(&fake.path);
        assert_eq!((sighting.failure, sighting.refused), (None, vec![]));
        fake
    }

    fn call(&self, symbol: &str, arguments: &[u64]) -> u32 {
        // SAFETY: the fake's functions follow no pointers.
        unsafe { call(&self.library, symbol, arguments) }
    }
}

fn noted_symbols() -> Vec<&'static str> {
    take_calls().iter().map(|call| call.hook.function.symbol).collect()
}

#[test]
fn register_and_stack_arguments_reach_the_handler_and_the_original() {
    let fake = Fake::redirected("libcudart.so.13");
    assert_eq!(fake.call("cudaLaunchKernel", &[1, 3 << 32 | 2, 4, 5, 6, 7, 8, 9]), 123_456_789);
    assert_eq!(take_calls()[0].arguments, [1, 3 << 32 | 2, 5, 7, 8, 9]);
    assert_eq!(fake.call("cudaMemset3DAsync", &[3, 5, 0, 0, 0, 0, 1, 0, 0, 2, 0, 0, 4]), 12_345);
    assert_eq!(take_calls()[0].arguments, [1, 3, 0, 5]);
}

#[test]
fn the_upper_half_of_an_int_is_ignored() {
    let fake = Fake::redirected("libcudart.so.13");
    fake.call("cudaSetDevice", &[0x1234_5678_ffff_fffe]);
    assert_eq!(take_calls()[0].arguments, [-2_i64 as u64]);
}

#[test]
fn float_arguments_reach_the_handler_and_the_original() {
    type Clamp = unsafe extern "C" fn(u64, f32, f32) -> u32;
    let fake = Fake::redirected("libcuda.so.1");
    // SAFETY: that is the function's signature.
    let result = unsafe { fake.library.get::<Clamp>("cuTexRefSetMipmapLevelClamp").unwrap()(1, 2.0, 3.0) };
    assert_eq!(result, 123);
    assert_eq!(take_calls()[0].arguments, [1, 2.0_f32.to_bits().into(), 3.0_f32.to_bits().into()]);
}

#[test]
fn an_exception_passes_through_a_hook() {
    let fake = Fake::redirected("libcudart.so.13");
    assert_eq!(fake.call("catch_exception", &[42]), 42);
    let call = &take_calls()[0];
    let caller = address(&fake.library, "catch_exception").unwrap();
    assert!((caller..caller + 64).contains(&call.return_address), "{call:x?}");
}

#[test]
fn cancellation_passes_through_a_hook() {
    assert_eq!(Fake::redirected("libcudart.so.13").call("destructors_run_by_cancellation", &[]), 1);
}

#[test]
fn a_busier_thread_takes_fewer_routes() {
    let fake = Fake::redirected("libcudart.so.13");
    for (state, noted) in [(IDLE, &["cudaSetDevice", "cudaFree"][..]), (IN_RUNTIME, &["cudaFree"]), (UNWATCHED, &[])] {
        set_busy(state);
        let statuses = [fake.call("cudaSetDevice", &[7]), fake.call("cudaFree", &[8])];
        set_busy(IDLE);
        assert_eq!(statuses, [7, 1]);
        assert_eq!(noted_symbols(), noted);
    }
}

#[test]
fn each_thread_has_its_own_words() {
    let data = std::ptr::without_provenance_mut(0x40);
    set_busy(3);
    set_thread_data(data);
    assert!(thread::spawn(|| busy() == 0 && thread_data().is_null()).join().unwrap());
    assert_eq!((busy(), thread_data()), (3, data));
}

#[test]
fn a_library_is_reported_once_each_time_it_is_loaded() {
    let Fake { library, path, _folder, _turn } = Fake::load("libcudart.so.12");
    let first = redirect(&path);
    let epoch = loader_epoch();
    assert!(scan(note_all).is_empty());
    assert_eq!(loader_epoch(), epoch);

    // No scan sees it gone, and it is likely to come back at the same address.
    library.close().unwrap();
    let fake = Fake { library: open(&path), path, _folder, _turn };
    let second = redirect(&fake.path);
    assert_ne!(second.library.id, first.library.id);
    assert_ne!(loader_epoch(), epoch);
    assert_eq!(fake.call("cudaSetDevice", &[7]), 7);
    assert_eq!(take_calls()[0].hook.library, second.library);
}

#[test]
fn an_unknown_version_is_reported_and_left_alone() {
    let fake = Fake::load("libcudart.so.99");
    let sighting = redirect(&fake.path);
    assert_eq!((sighting.hooked, sighting.failure.as_deref()), (0, Some("CUDA 99 is not supported")));
    assert_eq!(fake.call("cudaSetDevice", &[7]), 7);
    assert!(take_calls().is_empty());
}

#[test]
fn a_deleted_library_is_reported() {
    let fake = Fake::load("libcudart.so.13");
    std::fs::remove_file(&fake.path).unwrap();
    assert!(redirect(&fake.path).failure.unwrap().starts_with("its file cannot be read"));
}

#[test]
fn a_function_under_a_breakpoint_is_refused() {
    let fake = Fake::load("libcudart.so.13");
    let entry = address(&fake.library, "cudaFree").unwrap();
    // SAFETY: changes the first byte of a function that is never called, in a library that only this test uses.
    unsafe {
        let page = std::ptr::with_exposed_provenance_mut(entry & !0xfff);
        assert_eq!(libc::mprotect(page, 1, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC), 0);
        *std::ptr::with_exposed_provenance_mut::<u8>(entry) = 0xcc;
    }
    assert_eq!(redirect(&fake.path).refused, ["cudaFree"]);
    fake.call("cudaSetDevice", &[]);
    assert_eq!(noted_symbols(), ["cudaSetDevice"]);
}

#[test]
fn looking_up_a_cuda_name_triggers_and_keeps_errno() {
    let fake = Fake::load("libcudart.so.13");
    let before = NOTIFICATIONS.load(Ordering::Relaxed);
    assert!(address(&fake.library, "cuserid").is_some());
    assert_eq!(NOTIFICATIONS.load(Ordering::Relaxed), before);

    // SAFETY: the thread's own `errno`.
    unsafe { *libc::__errno_location() = libc::EDOM };
    assert!(address(&fake.library, "cudaFree").is_some());
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EDOM));
    assert_eq!(NOTIFICATIONS.load(Ordering::Relaxed), before + 1);
}

#[test]
fn scans_go_on_once_they_are_no_longer_held() {
    let fake = Fake::load("libcudart.so.13");
    drop(hold_scans());
    assert!(redirect(&fake.path).hooked > 0);
}
