//! Every view on committed traces: one of format version 1, and one of PyTorch on a real GPU.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use umtrace_tests::night::assert_in_order;
use umtrace_tests::{Scratch, finish, fixture, root, succeed, umtrace};

const VIEWS: [&str; 6] = ["report", "calls", "calls --stats", "calls --around note", "memory", "memory --all"];

fn pytorch() -> PathBuf {
    fixture("traces/pytorch.jsonl.gz")
}

fn version_1() -> PathBuf {
    fixture("traces/version-1.jsonl")
}

fn unzipped_pytorch() -> String {
    succeed(Command::new("gzip").arg("-dc").arg(pytorch())).stdout
}

fn view(words: &str, trace: &Path) -> String {
    let finished = finish(Command::new(umtrace()).args(words.split(' ')).arg(trace));
    assert!(matches!(finished.status.code(), Some(0 | 1)), "{finished:?}");
    finished.stdout
}

#[test]
fn version_1_opens_in_every_view() {
    let in_flight = "cudaLaunchKernel scale<<<1, 32, 0, 0x50>>>(alloc#1) at app.cu:8";
    assert_in_order(
        &view("report", &version_1()),
        &["app, rank 2 (pid 41 on node): killed by SIGSEGV", in_flight, "size-wrap"],
    );
    assert_in_order(&view("calls", &version_1()), &["cudaMemset(devPtr=alloc#1, value=0, count=18446744073709551615)"]);
    assert_in_order(&view("memory", &version_1()), &["64  in 1  cudaMalloc at app.cu:8"]);
}

#[test]
fn pytorch_opens_in_every_view() {
    let trace = &pytorch();
    assert_in_order(&view("report", trace), &["python3 (pid 3418 on node): exited with status 0", "0 errors"]);
    assert_eq!(view("calls", trace).lines().count(), 5821);
    let history = ["cudaMalloc(devPtr=[alloc#20]", "layer_norm_kernel", "cudaMemcpyAsync(dst=alloc#20+12582912"];
    assert_in_order(&view("calls --pointer alloc#20", trace), &history);
    assert_in_order(&view("calls --stats", trace), &["281,018,368  cudaMalloc", "nchwToNhwcKernel"]);
    // The caching allocator never frees, and that is no leak.
    assert_in_order(
        &view("memory", trace),
        &["nothing kept growing", "281,018,368  in 41  cudaMalloc at c10::", "pinned"],
    );
}

#[test]
fn a_trace_that_jq_has_reshaped_reads_the_same() {
    let scratch = Scratch::default();
    let original = scratch.write("original.jsonl", &unzipped_pytorch());
    let reordered = succeed(scratch.command("jq").args(["-c", "del(.type) + {added: 1, type}"]).arg(&original));
    let reordered = scratch.write("reordered.jsonl", &reordered.stdout);
    for words in VIEWS {
        assert!(view(words, &original) == view(words, &reordered), "{words}");
    }
}

#[test]
fn a_closed_pipe_ends_the_listing_quietly() {
    let mut command = Command::new(umtrace());
    let mut calls = command.arg("calls").arg(pytorch()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(calls.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let ended = calls.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn the_programs_text_stays_text() {
    let scratch = Scratch::default();
    let mut text = fs::read_to_string(version_1()).unwrap();
    for name in
        ["scale", "app.cu", "node", "./app", "cudaMalloc", "devPtr", "0x50", "cudaErrorInvalidValue", "negative"]
    {
        text = text.replace(name, "a\\u001b[2J\\r\u{9b}\u{202e}");
    }
    let trace = scratch.write("t.jsonl", &text);
    for words in VIEWS.into_iter().chain(["calls --around error"]) {
        assert!(view(words, &trace).chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()), "{words}");
    }
}

#[test]
fn progress_shows_only_on_a_terminal() {
    let scratch = Scratch::default();
    scratch.write("long.jsonl", &(unzipped_pytorch() + &format!("{:1000}\n", "").repeat(4000)));
    let mut on_terminal = scratch.command("script");
    on_terminal
        .args(["-qec", "\"$UMTRACE\" memory long.jsonl", "/dev/null"])
        .env("UMTRACE", umtrace())
        .env("TERM", "xterm");
    assert_in_order(&succeed(&mut on_terminal).stdout, &["reading long.jsonl", "%", "\x1b[2K", "python3 (pid"]);
    assert_eq!(succeed(scratch.command(umtrace()).args(["memory", "long.jsonl"])).stderr, "");
}

#[test]
fn the_jq_recipes_print_what_the_docs_say() {
    let scratch = Scratch::default();
    fs::copy(version_1(), scratch.path("app.jsonl")).unwrap();
    let page = fs::read_to_string(root().join("docs/trace-format.md")).unwrap();
    let recipes: Vec<_> = page.split("```console\n$ ").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(recipes.len() > 4);
    for recipe in recipes {
        let (command, printed) = recipe.split_at(recipe.find("app.jsonl\n").unwrap() + "app.jsonl\n".len());
        assert_eq!(succeed(scratch.command("sh").args(["-c", command])).stdout, printed, "{command}");
    }
}

#[test]
fn every_value_survives_jq() {
    let values = |text: &str| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let scratch = Scratch::default();
    let text = fs::read_to_string(version_1()).unwrap() + &unzipped_pytorch();
    // Arithmetic makes even a newer jq hold a number as a double, as JavaScript does.
    let through_doubles = "walk(if type == \"number\" then . + 0 else . end)";
    let copied = succeed(scratch.command("jq").args(["-c", through_doubles]).arg(scratch.write("t.jsonl", &text)));
    assert!(values(&copied.stdout) == values(&text));
}
