//! `umtrace calls`.

use serde_json::Value;
use umtrace_tests::night::{Night, assert_in_order, place};

fn chosen(night: &Night, filters: &str) -> Vec<Value> {
    let text = night.view(format!("calls --json {filters}").trim_end());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbers(night: &Night, filters: &str) -> Vec<u64> {
    chosen(night, filters).iter().map(|call| call["seq"].as_u64().unwrap()).collect()
}

#[test]
fn calls_read_like_strace() {
    let night = Night::after("clean");
    let parts = [
        "cudaMalloc(devPtr=[alloc#1], size=4194304) = cudaSuccess (alloc#1 is 0x",
        &place("grid"),
        "cudaMemcpy(dst=alloc#1+4096, src=0x",
        "count=4096, kind=cudaMemcpyHostToDevice) = cudaSuccess <0.",
        &place("upload"),
        "fill<<<4, 256, 0, 0x",
        ">>>(alloc#2)",
        "scan<<<(2,2,1), 256",
        "cudaFree(devPtr=alloc#2) =",
    ];
    assert_in_order(&night.view("calls"), &parts);
    assert_eq!(chosen(&night, ""), night.scratch.records("call"));
}

#[test]
fn each_filter_chooses_its_calls() {
    let night = Night::after("clean");
    let all = chosen(&night, "");
    let text = |call: usize, field: &str| all[call][field].to_string().replace('"', "");
    let cases: [(String, &[u64]); 11] = [
        ("--api cudaMalloc,cudaFree".into(), &[0, 1, 2, 8, 10, 11]),
        ("--api cudaLaunch*".into(), &[5, 6]),
        ("--kernel sca".into(), &[6]),
        ("--device 1 --api cudaMalloc".into(), &[10]),
        (format!("--stream {}", text(5, "stream")), &[5, 6, 7]),
        ("--stream legacy".into(), &[4]),
        (format!("--thread {}", text(10, "thread")), &[9, 10, 11]),
        (format!("--since {}ns --until {}ns", text(2, "time"), text(4, "time")), &[2, 3, 4]),
        ("--failed".into(), &[]),
        ("--pointer alloc#2".into(), &[1, 5, 8]),
        (format!("--pointer {}", all[4]["args"]["dst"].as_str().unwrap()), &[0, 4, 6]),
    ];
    for (filters, expected) in cases {
        assert_eq!(numbers(&night, &filters), expected, "{filters}");
    }
    for bad in ["--pointer here", "--since soon", "--stream main", "--around nothing", "--pid 0", "--api ["] {
        let refused = night.ask(&format!("calls {bad}"));
        assert_eq!((refused.status.code(), &*refused.stdout), (Some(125), ""), "{bad}");
    }
}

#[test]
fn a_buggy_run_shows_its_failures_and_what_led_to_them() {
    let night = Night::after("overflow");
    assert_in_order(&night.view("calls --failed"), &["= cudaErrorInvalidValue", "cudaMemset(devPtr=alloc#1+4 (freed)"]);
    assert_eq!(numbers(&night, "--around extent-overflow --context 1"), [0, 1, 20, 21, 22]);
    assert_eq!(numbers(&night, "--pointer alloc#1"), [0, 21, 22, 23]);
    let parts =
        ["cudaMalloc(", "^ extent-overflow: allocated here", "cudaMemcpy(", "^ extent-overflow: cudaMemcpy writes"];
    assert_in_order(&night.view("calls --around error"), &parts);
}

#[test]
fn processes_are_named_chosen_and_added_up() {
    let night = Night::after_ranks(&["clean", "overflow", "killed"]);
    let text = night.view("calls");
    assert!((0..3).all(|rank| text.contains(&format!("night, rank {rank} (pid "))), "{text}");
    assert_in_order(&night.view("calls --rank 2 --failed"), &["rank 2", "cudaDeviceSynchronize() = ? (in flight)"]);
    let headers = night.scratch.records("header");
    let buggy = headers.iter().find(|header| header["rank"] == 1).unwrap();
    assert_eq!(numbers(&night, &format!("--pid {}", buggy["pid"])).len(), 24);

    let stats: Value = serde_json::from_str(&night.view("calls --stats --json")).unwrap();
    let row = |list: &str, name: &str| {
        let row = stats[list].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        ["calls", "failures", "bytes"].map(|field| row[field].as_u64().unwrap())
    };
    assert_eq!(row("apis", "cudaMalloc"), [6, 0, (15 << 20) + 2048]);
    assert_eq!(row("apis", "cudaMemcpy"), [2, 1, 4096]);
    assert_eq!(row("kernels", "fill"), [1, 0, 0]);
    assert_in_order(
        &night.view("calls --stats"),
        &["15,730,688  cudaMalloc", "launches", "fill", "1  cudaGetLastError"],
    );
}
