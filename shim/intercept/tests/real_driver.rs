//! NVIDIA's driver can be redirected in full. It needs no GPU for that, but PyPI does not have it.

mod support;

use std::collections::{BTreeSet, HashMap};
use std::ffi::CString;
use std::path::PathBuf;

use libloading::Library;
use support::{address, assert_all_redirected, call, exports, open};
use umtrace_intercept::Layer;

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;

#[test]
#[ignore = "needs UMTRACE_TEST_DRIVER, the path of a real libcuda.so.1"]
fn every_export_is_redirected_and_cu_get_proc_address_returns_only_those() {
    let path = PathBuf::from(std::env::var_os("UMTRACE_TEST_DRIVER").expect("UMTRACE_TEST_DRIVER is set"));
    // SAFETY: no other test runs in this process.
    unsafe { std::env::set_var("CUDA_VISIBLE_DEVICES", "") };
    let driver = open(&path);
    // SAFETY: without a device, the driver does nothing with its arguments but read or fill them.
    unsafe { assert_all_redirected(&driver, &path, Layer::Driver, 0) };

    let exports = exports(&driver, Layer::Driver, 0);
    let hooked: HashMap<_, _> = exports.iter().map(|it| (address(&driver, it.symbol).unwrap(), it.name)).collect();
    let mut strays = BTreeSet::new();
    for name in exports.iter().map(|function| function.name).collect::<BTreeSet<_>>() {
        for version in (11_030..=11_080).chain(12_000..=12_090).chain([13_000]).filter(|it| it % 10 == 0) {
            for flags in [LEGACY_STREAM, PER_THREAD_STREAM] {
                let entry = proc_address(&driver, name, version, flags);
                if entry.is_some_and(|entry| !hooked.contains_key(&entry)) {
                    strays.insert((name, version, flags));
                }
            }
        }
    }
    assert_eq!(proc_address(&driver, "cuMemAlloc", 13_000, LEGACY_STREAM), address(&driver, "cuMemAlloc_v2"));
    assert_eq!(strays, BTreeSet::new());
}

fn proc_address(driver: &Library, name: &str, version: u64, flags: u64) -> Option<usize> {
    let name = CString::new(name).unwrap();
    let mut entry = 0_usize;
    let arguments = [name.as_ptr() as u64, &raw mut entry as u64, version, flags];
    // SAFETY: the name and the place for the result outlive the call.
    let status = unsafe { call(driver, "cuGetProcAddress_v2", &arguments) };
    (status == 0 && entry != 0).then_some(entry)
}
