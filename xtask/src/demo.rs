//! Runs a program whose allocation size wraps at 4 GiB under umtrace.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace;

pub fn run() -> Result<()> {
    let umtrace = workspace::build_umtrace()?;
    let folder = workspace::root().join("target/demo");
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let program = folder.join("wrap");

    let (mut compiler, place) =
        if has_gpu() { (nvcc()?, "the GPU") } else { (workspace::fixture("simcc"), "the simulator (no GPU found)") };
    workspace::run(compiler.current_dir(workspace::root()).args(["-g", "fixtures/demo/wrap.cu", "-o"]).arg(&program))?;

    println!("Running fixtures/demo/wrap.cu under umtrace, on {place}.\n");
    let status = Command::new(umtrace).current_dir(workspace::root()).arg("run").arg(program).status()?;
    ensure!(status.code() == Some(1), "umtrace should have found an error, but ended with {status}");
    Ok(())
}

fn has_gpu() -> bool {
    Command::new("nvidia-smi").arg("--list-gpus").output().is_ok_and(|listing| listing.stdout.starts_with(b"GPU "))
}

/// The nvcc on `PATH`, or else one from PyPI.
fn nvcc() -> Result<Command> {
    if Command::new("nvcc").arg("--version").output().is_ok() {
        return Ok(Command::new("nvcc"));
    }
    workspace::run_quietly(workspace::fixture("toolchain").arg("13"))?;
    Ok(Command::new(workspace::fetched_tools().join("nvcc")))
}
