//! Exit statuses. umtrace's own failures have those that `env` uses.

use std::ffi::OsStr;
use std::io;

pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug)]
pub struct Failure {
    /// One line.
    pub message: String,
    pub status: u8,
}

impl Failure {
    pub fn cannot_start(program: &OsStr, error: &io::Error) -> Self {
        let status = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
        Self { message: format!("cannot run {}: {error}", program.display()), status }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, status: OWN_FAILURE }
    }
}

/// The status when the program itself succeeded. What was not checked to the end never passes.
pub fn findings_status(has_errors: bool, complete: bool, error_exitcode: Option<i32>) -> u8 {
    match error_exitcode.unwrap_or(1) as u8 {
        status @ 1.. if has_errors => status,
        _ if complete => 0,
        _ => OWN_FAILURE,
    }
}
