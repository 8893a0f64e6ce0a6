//! Running the workspace's tools.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(root());
    command
}

pub fn fixture(script: &str) -> Command {
    Command::new(root().join("fixtures").join(script))
}

/// Holds the nvcc that `fixtures/toolchain 13` installs.
pub fn fetched_tools() -> PathBuf {
    root().join("target/cuda/13/bin")
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

pub fn run_quietly(command: &mut Command) -> Result<()> {
    run(command.stdout(Stdio::null()))
}

/// Returns the path of the release binary.
pub fn build_umtrace() -> Result<PathBuf> {
    run(cargo().args(["build", "--release", "--package", "umtrace"]))?;
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    Ok(root().join(target).join("release/umtrace"))
}
