//! `umtrace report --format perfetto`, read back with Perfetto's protobuf schema.

mod views;

use serde_json::Value;
use umtrace_tests::{Scratch, finish, fixture, umtrace};
use views::{AWKWARD, assert_holds, awkward_trace, examine, trace};

#[track_caller]
fn events(scratch: &Scratch, trace: &str) -> Vec<Value> {
    examine(scratch, trace, "perfetto", "read_perfetto.py", &[])
}

fn on<'a>(events: &'a [Value], track: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["track"].as_str().unwrap().starts_with(track)).collect()
}

fn column<'a>(events: &[&'a Value], key: &str) -> Vec<&'a Value> {
    events.iter().map(|event| &event[key]).collect()
}

#[test]
fn each_call_is_a_slice_and_memory_is_a_counter() {
    let scratch = trace("exec ./app");
    let (events, calls) = (events(&scratch, "trace"), scratch.records("call"));
    let start = scratch.records("header")[0]["start"].as_u64().unwrap() * 1000;
    let slices = on(&events, "thread");
    assert_eq!(slices.len(), calls.len());
    for (slice, call) in slices.iter().zip(&calls) {
        assert_eq!([&slice["name"], &slice["duration"]], [&call["api"], &call["duration"]]);
        assert_eq!(slice["time"], start + call["time"].as_u64().unwrap());
        assert_eq!(serde_json::from_str::<Value>(slice["args"].as_str().unwrap()).unwrap(), call["args"]);
    }
    assert!(on(&events, "stream 0x").iter().any(|slice| slice["name"] == "scale"));
    assert_eq!(column(&on(&events, "GPU 0 · device"), "value"), [1000, 0]);
    assert_eq!(column(&on(&events, "findings"), "name"), ["exited with status 0"]);
}

#[test]
fn a_finding_lies_at_its_call_and_the_ending_follows() {
    let events = events(&trace("exec ./app overflow kill"), "trace");
    let marks = on(&events, "findings");
    assert_eq!(column(&marks, "name"), ["error[extent-overflow]", "killed by SIGKILL"]);
    assert_holds(&marks[0]["place"], &["app.cu:15"]);
    let refused = events.iter().find(|event| event["status"] == "cudaErrorInvalidValue").unwrap();
    assert_eq!(marks[0]["time"], refused["time"]);
}

#[test]
fn processes_stay_apart_even_with_one_pid() {
    let scratch = trace("./app; ./app overflow");
    for twin in ["trace/a.jsonl", "trace/b.jsonl"] {
        std::fs::copy(awkward_trace().path("awkward.jsonl"), scratch.path(twin)).unwrap();
    }
    let mut pids: Vec<_> = events(&scratch, "trace").iter().map(|event| event["pid"].as_u64()).collect();
    pids.sort_unstable();
    pids.dedup();
    assert_eq!(pids.len(), 4);
}

#[test]
fn a_call_in_flight_has_no_end_and_text_is_kept() {
    let events = events(&awkward_trace(), "awkward.jsonl");
    let launch = on(&events, "thread 42")[0];
    assert_eq!([&launch["kernel"], &launch["status"]], [AWKWARD, "never returned"]);
    assert!(launch["duration"].is_null());
    assert_eq!(on(&events, "thread 41")[0]["bytes"], u64::MAX);
}

#[test]
fn a_real_pytorch_trace_converts() {
    let events = events(&Scratch::default(), fixture("traces/pytorch.jsonl.gz").to_str().unwrap());
    let launches = on(&events, "thread").into_iter().filter(|slice| slice["kernel"].is_string());
    assert!(launches.count() > 1000);
    assert!(!on(&events, "GPU 0 · device").is_empty());
}

#[test]
fn a_bad_trace_leaves_the_output_alone() {
    let scratch = Scratch::default();
    scratch.write("bad.jsonl", "not a trace\n");
    let output = scratch.write("old", "kept");
    let refused = finish(scratch.command(umtrace()).args(["report", "bad.jsonl", "--format", "perfetto", "-o", "old"]));
    assert_eq!((refused.status.code(), refused.stderr.lines().count()), (Some(125), 1));
    assert_eq!(std::fs::read_to_string(output).unwrap(), "kept");
}
