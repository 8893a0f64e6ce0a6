//! Builds the preloaded libraries with a nested cargo, so that `umtrace` is one file that can be copied anywhere.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Names a prebuilt shim to embed instead.
const PREBUILT: &str = "UMTRACE_SHIM";

/// Set by `cargo xtask profile`: builds a shim that counts its branches into this folder.
const COUNTS_FOLDER: &str = "UMTRACE_COUNT_INTO";

const SHIM_SOURCES: [&str; 6] = ["Cargo.lock", "Cargo.toml", "engine", "shim", "symbols", "trace"];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    println!("cargo::rerun-if-env-changed={COUNTS_FOLDER}");
    let library = match env::var_os(PREBUILT) {
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            path.into()
        }
        None => build("umtrace-shim", &SHIM_SOURCES, &out)?,
    };
    embed(&library, "SHIM", &out)?;
    embed(&build("umtrace-guard", &["shim/guard"], &out)?, "GUARD", &out)
}

/// Leaves `NAME.so` in `out`, and its hash in `NAME_HASH`.
fn embed(library: &Path, name: &str, out: &Path) -> Result<(), Box<dyn Error>> {
    let bytes = fs::read(library).map_err(|error| format!("cannot read {}: {error}", library.display()))?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
    Ok(fs::write(out.join(name).with_extension("so"), bytes)?)
}

fn build(package: &str, sources: &[&str], out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().ok_or("the package is outside its workspace")?;
    for source in sources {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    // OUT_DIR is <target>/<profile>/build/<package>/out. The outer cargo holds its own folder's lock, and one
    // folder beside it serves every profile and clippy.
    let target_dir = out.ancestors().nth(4).unwrap_or(out).join("shim");
    let target = env::var("TARGET")?;
    // A cross build's linker, such as zig for an older glibc, arrives in the environment and needs `--target`.
    let status = Command::new(env::var_os("CARGO").ok_or("cargo did not set CARGO")?)
        .current_dir(workspace)
        .args(["rustc", "--lib", "--release", "--package", package, "--target", &target, "--target-dir"])
        .arg(&target_dir)
        .arg("--")
        .args(shared_unwinder()?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags_with_profile(workspace)?)
        // C++ exceptions and thread cancellation unwind through the hooks.
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        // A call passes through six crates.
        .env("CARGO_PROFILE_RELEASE_LTO", "fat")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .env_remove("CLIPPY_CONF_DIR")
        .status()?;
    if !status.success() {
        return Err(format!("building {package} failed: {status}").into());
    }
    Ok(target_dir.join(target).join(format!("release/lib{}.so", package.replace('-', "_"))))
}

/// The profile lays the common calls out in straight lines, which a processor with cold caches runs faster.
fn flags_with_profile(workspace: &Path) -> Result<String, Box<dyn Error>> {
    let profile = match env::var(COUNTS_FOLDER) {
        Ok(folder) => format!("-Cprofile-generate={folder}"),
        Err(_) => format!("-Cprofile-use={}", workspace.join("shim/branches.profdata").display()),
    };
    let given = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    Ok(if given.is_empty() { profile } else { format!("{given}\x1f{profile}") })
}

/// zig replaces `libgcc_s` with a private unwinder, which cannot read the state of the one that the program throws with.
fn shared_unwinder() -> Result<Option<String>, Box<dyn Error>> {
    if !env::var("RUSTC_LINKER").is_ok_and(|linker| linker.contains("zigcc")) {
        return Ok(None);
    }
    let printed = Command::new("gcc").arg("-print-file-name=libgcc_s.so.1").output();
    let path = printed.map_err(|error| format!("cannot ask gcc for libgcc_s: {error}"))?.stdout;
    Ok(Some(format!("-Clink-arg={}", String::from_utf8(path)?.trim_end())))
}
