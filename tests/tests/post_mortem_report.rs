//! `umtrace report` tells how a run went, from its trace alone.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;
use umtrace_tests::night::{Night, assert_in_order, place, shorten};
use umtrace_tests::{finish, succeed, umtrace};

#[test]
fn a_clean_run_has_an_ending_and_no_last_calls() {
    let text = Night::after("clean").view("report");
    assert_in_order(&text, &["night (pid ", "): exited with status 0\n\numtrace: 0 errors"]);
}

#[test]
fn a_finding_keeps_its_source_line() {
    let report = Night::after("overflow").ask("report");
    assert_eq!(report.status.code(), Some(1));
    assert_in_order(
        &shorten(&report.stdout),
        &["error[extent-overflow]", &place("overflow"), "cudaMemcpy(small, host"],
    );
}

#[test]
fn a_killed_run_names_the_call_in_flight_and_each_threads_last_calls() {
    let night = Night::default();
    let in_flight = format!("cudaDeviceSynchronize() at {}", place("wait"));
    let run = finish(&mut night.run("killed"));
    assert_in_order(&shorten(&run.stderr), &[&format!("in flight: {in_flight}"), "killed by SIGKILL"]);

    fs::remove_file(&night.program).unwrap();
    let main_thread = ["last calls of thread", "cudaMalloc(", "cudaLaunchHostFunc(", "= ? (in flight)"];
    let worker = ["last calls of thread", "cudaMemset(devPtr=alloc#1+16, value=0, count=16)", &place("worker")];
    assert_in_order(&night.view("report"), &[&["killed by SIGKILL", &in_flight], &main_thread[..], &worker].concat());
    let process = &night.scratch.report().0["processes"][0];
    assert_eq!(process["fate"], json!({"signal": 9}));
    assert_eq!(process["threads"][0]["last_calls"][2]["in_flight"], true);
}

#[test]
fn ranks_merge() {
    let night = Night::after_ranks(&["overflow", "overflow", "overflow", "killed", "killed", "overflow"]);
    let text = shorten(&night.ask("report").stdout);
    let finding = format!("error[extent-overflow] at {}, 4 times, in ranks 0-2, 5", place("overflow"));
    assert_in_order(
        &text,
        &["night, ranks 3-4: killed by SIGKILL", "night, ranks 0-2, 5: exited with status 0", &finding],
    );
    assert_eq!([text.matches("error[extent-overflow]:").count(), text.matches("in flight on").count()], [1, 1]);
    assert_eq!(night.scratch.report().finding("extent-overflow")["processes"].as_array().unwrap().len(), 4);
}

#[test]
fn every_view_works_while_the_program_is_stuck() {
    let night = Night::default();
    let mut run =
        night.run("stuck").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(run.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

    assert_in_order(&night.view("report"), &["still running", "in flight on thread", &place("wait")]);
    let calls = night.ask("calls");
    assert!(calls.stdout.contains("cudaDeviceSynchronize() = ? (in flight)") && calls.stderr.contains("still running"));
    assert_in_order(&night.view("memory"), &["still running", "at the end: 1,024 bytes"]);

    drop(run.stdin.take());
    assert!(run.wait().unwrap().success());
    assert_in_order(&night.view("report"), &["exited with status 0"]);
}

#[test]
fn symbols_are_found_by_build_id() {
    let night = Night::default();
    let scratch = &night.scratch;
    fs::create_dir_all(scratch.path("symbols/deep")).unwrap();
    succeed(scratch.command("objcopy").args(["--only-keep-debug", "night", "symbols/deep/any-name"]));
    succeed(scratch.command("strip").args(["--strip-debug", "night"]));
    let shim = succeed(scratch.command(umtrace()).arg("shim-path")).stdout;
    let mut bare = scratch.command(&night.program);
    succeed(bare.arg("overflow").envs([("LD_PRELOAD", shim.trim_end()), ("UMTRACE_OUTPUT", "trace")]));
    fs::remove_file(&night.program).unwrap();

    assert_in_order(&night.view("calls --api cudaMemcpy"), &[" at night+0x"]);
    assert_in_order(&night.view("calls --api cudaMemcpy --symbols symbols"), &[&place("overflow")]);
    assert_in_order(&night.view("memory --symbols symbols"), &["cudaMalloc at night.cu:"]);
    assert!(!night.ask("report").stdout.contains("night.cu"));
    assert_in_order(&shorten(&night.ask("report --symbols symbols").stdout), &[&place("overflow"), "cudaMemcpy(small"]);

    fs::create_dir(scratch.path("other")).unwrap();
    fs::copy(shim.trim_end(), scratch.path("other/night")).unwrap();
    assert_in_order(&night.view("calls --api cudaMemcpy --symbols other"), &[" at night+0x"]);
    for folder in ["missing", "trace"] {
        let refused = night.ask(&format!("calls --symbols {folder}"));
        assert_eq!((refused.status.code(), refused.stderr.lines().count()), (Some(125), 1), "{refused:?}");
    }
}
