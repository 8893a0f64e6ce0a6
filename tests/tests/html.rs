//! `umtrace report --format html`, used in headless Chromium.

mod views;

use std::fmt::Write;

use serde_json::{Value, json};
use umtrace_tests::{Scratch, finish, fixture, umtrace};
use views::{AWKWARD, assert_holds, awkward_trace, examine, trace};

/// What the page shows at first, and after each of `steps`.
#[track_caller]
fn browse(scratch: &Scratch, trace: &str, steps: &[&str]) -> Vec<Value> {
    examine(scratch, trace, "html", "browse.py", steps)
}

#[test]
fn a_clean_run_shows_its_calls_and_memory_in_both_themes() {
    let scratch = trace("exec ./app");
    let shown = browse(&scratch, "trace", &["scheme=dark", "click=#theme"]);
    let page = &shown[0];
    assert_eq!(page["verdict"], "No errors found");
    assert_eq!(page["rows"].as_array().unwrap().len(), scratch.records("call").len());
    assert_holds(&page["rows"].to_string().into(), &["→ alloc#1+24", "scale<<<3, 32>>>(alloc#1)", "app.cu:11"]);
    assert_holds(&page["process-rows"], &["exited with status 0", "cudaFree"]);
    assert_holds(&page["peaks"], &["GPU 0 · device: 1,000 bytes"]);
    assert_holds(&page["lanes"], &["thread ", "legacy stream · GPU 0", "stream 0x"]);
    for look in ["background", "pictures"] {
        assert_ne!(shown[1][look], page[look]);
    }
    assert_eq!(shown[2]["background"], page["background"]);
}

#[test]
fn an_overflow_is_drawn_and_the_views_lead_to_each_other() {
    let steps = [
        "click=.finding button:text('timeline')",
        "press=Enter",
        "click=#inspector button:text('alloc#1+500')",
        "click=#peaks button",
    ];
    let shown = browse(&trace("exec ./app overflow"), "trace", &steps);
    assert_eq!(shown[0]["verdict"], "1 error");
    assert_holds(&shown[0]["findings"], &["error[extent-overflow]", "cudaMalloc(&device, 1000)"]);
    assert_holds(&shown[0]["findings"], &["starts at offset 500 and ends 1,000 bytes past the end"]);
    assert_eq!(shown[0]["extent"], json!([["held", 50], ["inside", 25], ["outside", 50]]));
    assert_eq!([&shown[1]["focus"], &shown[2]["focus"]], ["lanes", "grid"]);
    assert_holds(&shown[1]["selection"], &["cudaMemcpy cudaErrorInvalidValue", "app.cu:15"]);
    assert_holds(&shown[2]["inspector"], &["error[extent-overflow]", "1,500 bytes", "main at "]);
    assert_holds(&shown[3]["matches"], &["5 of "]);
    assert_holds(&shown[4]["selected"], &["cudaMalloc"]);
}

#[test]
fn rows_of_a_pitched_copy_are_drawn_with_their_gaps() {
    let scratch = Scratch::default();
    finish(&mut scratch.run(&[], &scratch.build(&fixture("corpus/extent/pitched_rows.cu"), &[])));
    let page = &browse(&scratch, "trace", &[])[0];
    let message = scratch.report().finding("extent-overflow")["message"].as_str().unwrap().to_owned();
    let excess = &message[message.rfind("ends ").unwrap()..];
    assert_eq!(page["findings"].as_str().unwrap().matches(excess).count(), 2, "{}", page["findings"]);
}

#[test]
fn the_keyboard_is_enough() {
    let steps = [
        "press=/",
        "type=MEMCPY app.cu",
        "press=Tab",
        "press=End",
        "press=ArrowUp",
        "press=Enter",
        "press=]",
        "press=0",
        "press=+",
        "press=0",
    ];
    let shown = browse(&trace("exec ./app overflow"), "trace", &steps);
    assert_holds(&shown[2]["matches"], &["2 of "]);
    assert_holds(&shown[4]["selected"], &["alloc#1+500"]);
    assert_holds(&shown[5]["selected"], &["alloc#1+24"]);
    assert_holds(&shown[7]["selection"], &["LaunchKernel"]);
    assert_ne!(shown[9]["pictures"][0], shown[8]["pictures"][0]);
    assert_ne!(shown[9]["pictures"][1], shown[8]["pictures"][1]);
    assert_eq!(shown[10]["pictures"], shown[8]["pictures"]);
}

#[test]
fn a_killed_run_does_not_look_clean() {
    let page = &browse(&trace("exec ./app kill"), "trace", &[])[0];
    assert_holds(&page["verdict"], &["1 process failed"]);
    assert_holds(&page["process-rows"], &["killed by SIGKILL", "cudaStreamSynchronize"]);
}

#[test]
fn ranks_merge_and_a_finding_leads_into_its_own_process() {
    let scratch = trace("export RANK=0; ./app; RANK=1 ./app overflow; RANK=2 ./app overflow");
    let shown = browse(&scratch, "trace", &["click=.finding button:text('call')", "click=#only-failed"]);
    assert_eq!(shown[0]["verdict"], "1 error");
    assert_holds(&shown[0]["findings"], &["2 times", "ranks 1-2"]);
    assert_holds(&shown[0]["lanes"], &["rank 0", "rank 1", "rank 2"]);
    assert_holds(&shown[1]["selected"], &["cudaErrorInvalidValue"]);
    assert_eq!(shown[2]["matches"], format!("2 of {} recorded calls", scratch.records("call").len()));
}

#[test]
fn the_programs_text_stays_text_and_its_numbers_exact() {
    let steps = ["click=#process-rows button", "press=/", &format!("type={AWKWARD}"), "click=#rows .row"];
    let shown = browse(&awkward_trace(), "awkward.jsonl", &steps);
    let path = format!("/src/{AWKWARD}.cu:8");
    assert_holds(&shown[0]["findings"], &[&path, &format!("Kernel {AWKWARD}")]);
    assert_holds(&shown[0]["process-rows"], &[AWKWARD, "SIGSEGV", "cudaLaunchKernel never returned"]);
    assert_holds(&shown[1]["selected"], &[&format!("{AWKWARD}<<<1, 32>>>")]);
    assert_holds(&shown[1]["inspector"], &[&path]);
    assert_eq!(shown[3]["matches"], "2 of 2 recorded calls");
    assert_holds(&shown[4]["inspector"], &["18,446,744,073,709,551,615 bytes", "0xffffffffffffff01"]);
    assert!(shown.iter().all(|page| page["images"] == 0));
}

#[test]
fn a_real_pytorch_trace_opens() {
    let trace = fixture("traces/pytorch.jsonl.gz");
    let steps = ["press=/", "type=cudaMemcpyAsync", "click=#rows .row"];
    let shown = browse(&Scratch::default(), trace.to_str().unwrap(), &steps);
    assert_holds(&shown[0]["verdict"], &["No errors found"]);
    assert_holds(&shown[0]["peaks"], &["GPU 0 · device"]);
    assert!(shown[2]["rows"].as_array().unwrap().iter().all(|row| row.to_string().contains("cudaMemcpyAsync")));
    assert_holds(&shown[3]["inspector"], &["alloc#", "libtorch_cuda.so"]);
}

#[test]
fn past_its_limit_the_page_says_so_and_keeps_findings_and_the_end() {
    let scratch = trace("exec ./app overflow");
    let [header, finding, end] = ["header", "finding", "end"].map(|kind| scratch.records(kind).remove(0));
    let calls = scratch.records("call");
    let mut text: String = [&header].into_iter().chain(&calls).map(|record| format!("{record}\n")).collect();
    for seq in 1000..1_600_000u64 {
        let call = format_args!(r#""seq":{seq},"api":"cuInit","args":{{"n":{seq}}},"status":"0","thread":1"#);
        writeln!(text, r#"{{"type":"call",{call},"time":{},"duration":9,"stack":0}}"#, seq << 24).unwrap();
    }
    scratch.write("long.jsonl", &format!("{text}{finding}\n{end}\n"));
    let shown = browse(&scratch, "long.jsonl", &["click=#rows .row", "press=End", "press=ArrowUp"]);
    assert_holds(&shown[0]["caveats"], &["at most 1,500,000 calls", "of 1,599,0"]);
    assert_holds(&shown[0]["findings"], &["starts at offset 500 and"]);
    assert_holds(&shown[3]["selected"], &["n=1599998"]);
}

#[test]
fn a_trace_without_calls_or_an_end_does_not_look_clean() {
    let scratch = awkward_trace();
    let text = std::fs::read_to_string(scratch.path("awkward.jsonl")).unwrap();
    scratch.write("cut.jsonl", text.split_inclusive('\n').next().unwrap());
    let written = finish(scratch.command(umtrace()).args(["report", "cut.jsonl", "--format", "html"]));
    assert_eq!(written.status.code(), Some(125));
    let page = &views::read_with(&scratch, "browse.py", scratch.write("cut.html", &written.stdout), &[])[0];
    assert_eq!([&page["verdict"], &page["matches"]], ["Checking was incomplete", "0 recorded calls"]);
}
