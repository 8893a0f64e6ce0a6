//! `cargo xtask profile`: counts the branches that everyday calls take, for the compiler to lay the library out by.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::workspace::{self, fixture, root};

pub fn run() -> Result<()> {
    workspace::run_quietly(Command::new("llvm-profdata").args(["merge", "--version"]))?;
    let folder = root().join("target/profile");
    let (scratch, sources) = (folder.join("scratch"), root().join("fixtures/profile"));
    let [counts, program, library] = ["counts", "everyday", "everyday.so"].map(|name| scratch.join(name));
    if scratch.exists() {
        fs::remove_dir_all(&scratch)?;
    }
    fs::create_dir_all(&scratch)?;

    let build = ["build", "--release", "--package", "umtrace", "--target-dir"];
    workspace::run(workspace::cargo().args(build).arg(&folder).env("UMTRACE_COUNT_INTO", &counts))?;
    let as_library = ["-shared", "-Xcompiler", "-fPIC", "-cudart", "shared"];
    for (output, options) in [(&program, &[][..]), (&library, &as_library)] {
        let source = sources.join("everyday.cu");
        workspace::run(fixture("simcc").arg(source).args(["-O2", "-lcuda"]).args(options).arg("-o").arg(output))?;
    }
    for options in [&[][..], &["--pinpoint"], &["--guard"]] {
        let traced = || {
            let mut umtrace = Command::new(folder.join("release/umtrace"));
            umtrace.current_dir(&scratch).arg("run").args(options);
            umtrace
        };
        workspace::run(traced().arg(&program))?;
        workspace::run(traced().arg("python3").arg(sources.join("everyday.py")).arg(&library))?;
    }
    // Without --sparse, the compiler would optimise the functions that never ran for size.
    let profile = root().join("shim/branches.profdata");
    workspace::run(Command::new("llvm-profdata").args(["merge", "--sparse", "--output"]).arg(profile).arg(counts))
}
