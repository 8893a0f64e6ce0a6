//! umtrace sees the calls to NVIDIA's own runtimes, however they are linked or loaded.
//!
//! No device is visible, so every call fails. That is enough to show that it was caught.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use umtrace_tests::{Scratch, finish, root, succeed, toolchain};

const PLUGIN: [&str; 2] = ["-shared", "-fPIC"];

fn compile(scratch: &Scratch, output: &str, sources: &[&str], flags: &[String]) -> PathBuf {
    let sources = sources.iter().map(|source| root().join("tests/programs/runtimes").join(source));
    succeed(scratch.command("cc").args(["-g", "-o", output]).args(sources).args(flags).arg("-ldl"));
    scratch.path(output)
}

/// `extra`, and the flags that link the shared runtime `major`.
fn shared(major: u32, extra: &[&str]) -> Vec<String> {
    let cuda = toolchain(major).display().to_string();
    let flags = [format!("-I{cuda}/include"), format!("-L{cuda}/lib"), format!("-Wl,-rpath,{cuda}/lib")];
    flags.into_iter().chain(extra.iter().chain(&["-lcudart"]).map(ToString::to_string)).collect()
}

/// `extra`, and the flags that link the static runtime `major`.
fn embedded(major: u32, extra: &[&str]) -> Vec<String> {
    let cuda = toolchain(major).display().to_string();
    let flags = [format!("-I{cuda}/include"), format!("{cuda}/lib/libcudart_static.a")];
    flags.into_iter().chain(extra.iter().chain(&["-lstdc++", "-lpthread", "-lrt"]).map(ToString::to_string)).collect()
}

/// The traced calls, once it is checked that they are just those that the program prints when run natively.
#[track_caller]
fn trace(scratch: &Scratch, program: &Path, arguments: &[PathBuf]) -> Vec<Value> {
    let run = |mut command: Command| finish(command.args(arguments).env("CUDA_VISIBLE_DEVICES", ""));
    let native = run(scratch.command(program));
    let traced = run(scratch.run(&[], program));
    assert!(native.status.success() && !native.stdout.is_empty(), "{native:?}");
    assert_eq!(traced.stdout, native.stdout, "{traced:?}");

    let calls = scratch.records("call");
    let line = |call: &Value| format!("{} {}\n", call["api"].as_str().unwrap(), call["status"].as_str().unwrap());
    assert_eq!(calls.iter().map(line).collect::<String>(), native.stdout, "{traced:?}");
    calls
}

/// Checks the arguments of the calls of `calls.c`, which ran once for each of `majors`.
#[track_caller]
fn assert_arguments(calls: &[Value], majors: &[u32]) {
    assert_eq!(calls.len(), 2 * majors.len());
    for (pair, &major) in calls.chunks(2).zip(majors) {
        assert_eq!(pair[0]["args"]["size"], major);
        let mut prefetch = json!({"devPtr": "0x7000", "count": 5_000_000_000_u64, "stream": "0x2"});
        if major >= 13 {
            // A struct is traced word by word: type 1 is the low half of this one, device 3 the high half.
            prefetch["location"] = json!(["0x300000001"]);
            prefetch["flags"] = json!(9);
        } else {
            prefetch["dstDevice"] = json!(3);
        }
        assert_eq!(pair[1]["args"], prefetch);
    }
}

#[track_caller]
fn assert_linked_runtime_is_seen(major: u32, flags: &[String]) {
    let scratch = Scratch::default();
    let program = compile(&scratch, "linked", &["linked.c", "calls.c"], flags);
    assert_arguments(&trace(&scratch, &program, &[]), &[major]);
}

/// Builds `calls.c` into a library for each set of flags, and traces a program that opens them all.
#[track_caller]
fn trace_plugins(flags: &[Vec<String>]) -> Vec<Value> {
    let scratch = Scratch::default();
    let build = |(index, flags): (usize, &Vec<String>)| compile(&scratch, &format!("{index}.so"), &["calls.c"], flags);
    let plugins: Vec<_> = flags.iter().enumerate().map(build).collect();
    trace(&scratch, &compile(&scratch, "open_plugins", &["open_plugins.c"], &[]), &plugins)
}

#[test]
fn shared_runtimes() {
    for major in [11, 12, 13] {
        assert_linked_runtime_is_seen(major, &shared(major, &[]));
    }
}

#[test]
fn static_runtimes() {
    for major in [12, 13] {
        assert_linked_runtime_is_seen(major, &embedded(major, &[]));
    }
}

#[test]
fn a_static_runtime_in_a_program_at_a_fixed_address() {
    assert_linked_runtime_is_seen(13, &embedded(13, &["-no-pie"]));
}

#[test]
fn the_per_thread_default_stream_forms() {
    assert_linked_runtime_is_seen(13, &shared(13, &["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]));
}

#[test]
fn several_versions_opened_rtld_local_in_one_process() {
    let plugins = [shared(12, &PLUGIN), shared(13, &PLUGIN), shared(11, &PLUGIN), embedded(13, &PLUGIN)];
    assert_arguments(&trace_plugins(&plugins), &[12, 13, 11, 13]);
}

#[test]
fn calls_from_the_constructor_of_an_opened_library() {
    assert_arguments(&trace_plugins(&[embedded(13, &["-shared", "-fPIC", "-DAT_LOAD"])]), &[13, 13]);
}

/// A `-pg` program has its own `__gmon_start__`, so there only `dlsym` tells of the new runtime.
#[test]
fn functions_found_with_dlsym() {
    for flags in [vec![], vec!["-pg".to_owned(), "-rdynamic".to_owned()]] {
        let scratch = Scratch::default();
        let program = compile(&scratch, "look_up", &["look_up.c"], &flags);
        let calls = trace(&scratch, &program, &[toolchain(13).join("lib/libcudart.so")]);
        assert_eq!(calls[0]["args"]["size"], 13);
    }
}
