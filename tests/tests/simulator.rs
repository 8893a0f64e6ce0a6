//! The simulator answers as CUDA does.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use umtrace_tests::{Scratch, finish, fixture, succeed, umtrace};

/// For each case, the calls of each of its processes.
fn recordings(path: &Path) -> BTreeMap<String, Vec<Vec<String>>> {
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::from_str(&text).expect("the output of fixtures/record")
}

#[test]
fn calls_and_statuses_match_a_real_gpu() {
    let real = recordings(&fixture("recordings.json"));
    let scratch = Scratch::default();
    succeed(scratch.command(fixture("record")).arg(umtrace()).args([".", "--simcc"]).arg(fixture("simcc-cached")));
    let simulated = recordings(&scratch.path("recordings.json"));

    assert!(real.keys().eq(simulated.keys()), "the corpus has changed: run fixtures/record on a GPU");
    let differences: Vec<_> = real
        .iter()
        .filter(|(case, calls)| simulated[*case] != **calls)
        .map(|(case, calls)| format!("{case}\n  GPU:       {calls:?}\n  simulator: {:?}", simulated[case]))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn the_tour_gets_its_statuses_in_every_kind_of_build() {
    for flags in ["-arch=native", "-cudart shared", "--default-stream per-thread -rdc=true"] {
        let scratch = Scratch::default();
        let flags: Vec<_> = flags.split(' ').chain(["-lcuda"]).collect();
        let tour = scratch.build(&fixture("tour/tour.cu"), &flags);
        succeed(scratch.command(tour).env("CUDASIM_DEVICES", "2").env("CUDASIM_FAULT_IN", "stray"));
    }
}

#[test]
fn managed_memory_is_lost_to_a_kernel_only_without_concurrent_access() {
    const SIGSEGV: i32 = 11;
    let scratch = Scratch::default();
    let program = scratch.build(&fixture("corpus/managed/host_writes_during_kernel.cu"), &[]);
    succeed(&mut scratch.command(&program));
    assert_eq!(finish(scratch.command(&program).env("CUDASIM_CONCURRENT_MANAGED", "0")).status.signal(), Some(SIGSEGV));
}
