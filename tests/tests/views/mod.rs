//! What the tests of the HTML and Perfetto formats share.

use std::path::PathBuf;

use serde_json::{Value, json};
use umtrace_tests::{Scratch, finish, root, succeed, umtrace};

/// Each argument is a step.
const PROGRAM: &str = r#"#include "case.h"
#include <csignal>
static char host[4096];
__global__ void scale(char *data) { *data *= 2; }
int main(int count, char **steps) {
  char *device;
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMalloc(&device, 1000));
  CHECK(cudaMemcpy(device + 24, host, 100, H2D));
  scale<<<3, 32, 0, stream>>>(device);
  CHECK(cudaGetLastError());
  CHECK(cudaStreamSynchronize(stream));
  for (int i = 1; i < count; i++) {
    if (!strcmp(steps[i], "overflow") && cudaMemcpy(device + 500, host, input(1500), H2D)) puts("refused");
    if (!strcmp(steps[i], "kill")) raise(SIGKILL);
  }
  CHECK(cudaFree(device));
}
"#;

pub const AWKWARD: &str = r#"</script><img src=x>"'&amp;<!--<script>"#;

/// Traces a shell script, in which `./app` is the program above.
pub fn trace(script: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.build(&scratch.write("app.cu", PROGRAM), &[]);
    finish(scratch.run(&[], "sh".as_ref()).args(["-c", script]));
    scratch
}

/// A crash inside a launch, as `awkward.jsonl`, with [`AWKWARD`] in each of the program's texts.
pub fn awkward_trace() -> Scratch {
    let location = json!({"file": format!("/src/{AWKWARD}.cu"), "line": 8, "function": AWKWARD, "source": AWKWARD});
    let records = [
        json!({"type": "header", "version": 1, "pid": 41, "parent": 1, "host": AWKWARD, "command": [AWKWARD], "start": 1}),
        json!({"type": "frame", "id": 0, "offset": "0x10", "file": location["file"], "line": 8, "function": AWKWARD}),
        json!({"type": "stack", "id": 0, "frames": [0]}),
        json!({"type": "kernel", "id": 0, "name": AWKWARD}),
        json!({"type": "call", "seq": 0, "api": "cudaMemset", "args": {"name": AWKWARD}, "status": "cudaErrorInvalidValue",
            "thread": 41, "time": 10, "duration": 50, "stack": 0, "stream": "legacy",
            "transfer": {"bytes": u64::MAX.to_string(), "target": "0xffffffffffffff01"}}),
        json!({"type": "call", "seq": 1, "api": "cudaLaunchKernel", "args": {}, "thread": 42, "time": 30, "stack": 0,
            "stream": "legacy", "launch": {"kernel": 0, "grid": [1, 1, 1], "block": [32, 1, 1], "shared": 0}}),
        json!({"type": "finding", "id": 0, "rule": "bad-launch", "severity": "error", "message": AWKWARD, "help": AWKWARD,
            "count": 1, "kernel": AWKWARD, "location": location, "call": 1, "stack": 0}),
        json!({"type": "end", "ending": {"signal": 11}}),
    ];
    let scratch = Scratch::default();
    scratch.write("awkward.jsonl", &records.map(|record| format!("{record}\n")).concat());
    scratch
}

/// Writes `trace` in `format`, and returns what `script` prints about the file.
#[track_caller]
pub fn examine(scratch: &Scratch, trace: &str, format: &str, script: &str, arguments: &[&str]) -> Vec<Value> {
    let file = format!("report.{format}");
    let options = ["report", trace, "--format", format, "--error-exitcode", "0", "-o", &file];
    succeed(scratch.command(umtrace()).args(options));
    read_with(scratch, script, scratch.path(&file), arguments)
}

#[track_caller]
pub fn read_with(scratch: &Scratch, script: &str, file: PathBuf, arguments: &[&str]) -> Vec<Value> {
    let folder = root().join("tests/views");
    let printed = succeed(scratch.command(folder.join("python")).arg(folder.join(script)).arg(file).args(arguments));
    serde_json::from_str(&printed.stdout).expect("a JSON list")
}

#[track_caller]
pub fn assert_holds(text: &Value, parts: &[&str]) {
    for part in parts {
        assert!(text.as_str().expect("a text").contains(part), "no {part:?} in {text}");
    }
}
