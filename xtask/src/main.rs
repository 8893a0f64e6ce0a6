//! The project's chores. Each does its own set-up.

mod bench;
mod demo;
mod generate;
mod profile;
mod workspace;

use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str =
    "usage: cargo xtask demo | bench [OPTIONS] | test [--long] [CARGO TEST ARGS...] | generate [--check] | profile";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match dispatch(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(arguments: &[&str]) -> Result<()> {
    match arguments {
        ["demo"] => demo::run(),
        ["bench", rest @ ..] => bench::run(rest),
        ["test", "--long", rest @ ..] => test(rest, true).and_then(|()| fuzz()).and_then(|()| test_install_routes()),
        ["test", rest @ ..] => test(rest, false),
        ["generate"] => generate::run(false),
        ["generate", "--check"] => generate::run(true),
        ["profile"] => profile::run(),
        _ => bail!(USAGE),
    }
}

fn test(cargo_arguments: &[&str], long: bool) -> Result<()> {
    workspace::run(&mut workspace::fixture("packages"))?;
    for version in ["11", "12", "13"] {
        workspace::run_quietly(workspace::fixture("toolchain").arg(version))?;
    }
    workspace::run_quietly(workspace::fixture("simcc").arg("--print-library-dir"))?;
    let umtrace = workspace::build_umtrace()?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let with_nvcc = std::env::split_paths(&path).chain([workspace::fetched_tools()]);
    workspace::run(
        workspace::cargo()
            .env("PATH", std::env::join_paths(with_nvcc)?)
            .args(["test", "--workspace", "--no-fail-fast"])
            .args(cargo_arguments)
            .envs(long.then_some(("UMTRACE_TEST_LONG", "1")))
            .env("UMTRACE", umtrace),
    )
}

fn fuzz() -> Result<()> {
    workspace::run(workspace::cargo().args(["test", "--workspace", "--", "--ignored", "long_fuzz"]))
}

/// Each makes an optimised build of its own, which takes minutes.
fn test_install_routes() -> Result<()> {
    let tests = ["test", "--package", "umtrace-tests", "--test", "install"];
    workspace::run(workspace::cargo().args(tests).args(["--", "--ignored", "--test-threads", "1"]))
}
