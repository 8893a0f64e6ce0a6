//! `cargo xtask bench`: fixtures/bench/run, on a GPU if there is one and else on the simulator.

use std::process::Command;

use anyhow::Result;

use crate::workspace;

pub fn run(arguments: &[&str]) -> Result<()> {
    let mut bench = workspace::fixture("bench/run");
    bench.arg(workspace::build_umtrace()?).args(arguments);
    if !has_gpu() {
        bench.arg("--simcc").arg(workspace::fixture("simcc").get_program());
    }
    workspace::run(&mut bench)
}

fn has_gpu() -> bool {
    let listing = Command::new("nvidia-smi").arg("--list-gpus").output();
    listing.is_ok_and(|listing| listing.stdout.starts_with(b"GPU "))
}
