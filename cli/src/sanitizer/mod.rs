//! `umtrace [OPTIONS] PROGRAM [ARGS...]`, for scripts that were written for compute-sanitizer or cuda-memcheck.

mod log;
mod log_name;
mod options;

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;

use clap::CommandFactory;
use umtrace_trace::settings::variable;

use crate::failure::Failure;
use crate::run::{self, Job};
use crate::{options::Options, output};
pub use options::SanitizerOptions;

/// Bounds the size of a trace that is thrown away.
const CALLS_KEPT: &str = "1000000";

/// Whether the first argument is none of umtrace's own.
pub fn is_meant(first_argument: &OsString) -> bool {
    let is_own = ["help", "-h", "--help", "-V", "--version"].iter().any(|word| first_argument == word);
    !is_own && Options::command().find_subcommand(first_argument).is_none()
}

pub fn run(arguments: impl Iterator<Item = OsString>) -> Result<u8, Failure> {
    let options = SanitizerOptions::parse(arguments)?;
    let log_file = options.log_file.as_deref().map(create_log).transpose()?;

    let mut variables = options.variables();
    variables.insert(variable::QUIET, "1".into());
    // The tools that this stands in for leave nothing behind.
    let scratch = is_unset(variable::OUTPUT).then(|| tempfile::Builder::new().prefix("umtrace-").tempdir());
    let scratch =
        scratch.transpose().map_err(|error| format!("cannot create a folder: {}; set TMPDIR", error.kind()))?;
    if let Some(folder) = &scratch {
        variables.insert(variable::OUTPUT, folder.path().into());
        variables.extend(is_unset(variable::KEEP_LAST).then(|| (variable::KEEP_LAST, CALLS_KEPT.into())));
    }
    let outcome = run::execute(Job { command: &options.command, variables, children: options.checks_children() })?;
    // Ending by the program's signal runs no destructor.
    drop(scratch);

    let text = log::render(&outcome, &options);
    match log_file {
        Some(mut file) => file.write_all(text.as_bytes()).map_err(|error| format!("cannot write the log: {error}"))?,
        None => output::to_stdout(text.as_bytes())?,
    }
    Ok(outcome.conclude(0))
}

fn create_log(pattern: &std::ffi::OsStr) -> Result<File, String> {
    let path = log_name::expand(pattern, std::process::id(), |name| env::var_os(name))?;
    File::create(&path).map_err(|error| format!("cannot write {}: {error}", path.display()))
}

fn is_unset(name: &str) -> bool {
    env::var_os(name).is_none_or(|value| value.is_empty())
}
