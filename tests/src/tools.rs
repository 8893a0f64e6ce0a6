//! Tools from PyPI that only tests need.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use crate::{root, succeed};

/// The `bin` folder of a virtual environment with `requirements`. It is made once, under `target/tools/`.
pub fn python_tools(requirements: &[&str]) -> PathBuf {
    let folder = root().join("target/tools").join(requirements.join("-").replace("==", "-"));
    fs::create_dir_all(&folder).expect("target is writable");
    let lock = File::create(folder.join("lock")).expect("target is writable");
    lock.lock().expect("a lock");
    if !folder.join("ready").exists() {
        succeed(Command::new("python3").args(["-m", "venv"]).arg(&folder));
        succeed(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(requirements));
        File::create(folder.join("ready")).expect("target is writable");
    }
    folder.join("bin")
}
