//! `programs/steps.cu`, which makes the mistakes that its arguments name.

use std::path::PathBuf;
use std::process::Command;

use crate::{Finished, Scratch, finish, umtrace};

pub const SOURCE: &str = include_str!("../programs/steps.cu");

/// The number of the line that ends with `comment`.
pub fn line_of(comment: &str) -> usize {
    1 + SOURCE.lines().position(|line| line.ends_with(comment)).expect("a line with this comment")
}

/// A folder that holds `steps.cu` and the program `steps`.
pub fn build() -> (Scratch, PathBuf) {
    build_with(&[])
}

pub fn build_with(flags: &[&str]) -> (Scratch, PathBuf) {
    let scratch = Scratch::default();
    let program = scratch.build(&scratch.write("steps.cu", SOURCE), flags);
    (scratch, program)
}

/// `umtrace` with the arguments that `words` separates by spaces.
pub fn cli(scratch: &Scratch, words: &str) -> Command {
    let mut command = scratch.command(umtrace());
    command.args(words.split_whitespace());
    command
}

#[track_caller]
pub fn exits(command: &mut Command, status: i32) -> Finished {
    let finished = finish(command);
    assert_eq!(finished.status.code(), Some(status), "{command:?}\n{}{}", finished.stdout, finished.stderr);
    finished
}
