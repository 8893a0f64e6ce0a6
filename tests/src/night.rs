//! Traces of `programs/post_mortem/night.cu`, for the tests that review a run afterwards.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, iter};

use crate::{Finished, Scratch, finish, fixture, root, succeed, umtrace};

const SOURCE: &str = "tests/programs/post_mortem/night.cu";

pub struct Night {
    pub scratch: Scratch,
    pub program: PathBuf,
}

impl Default for Night {
    fn default() -> Self {
        let scratch = Scratch::default();
        let program = scratch.path("night");
        let mut build = scratch.command(fixture("simcc-cached"));
        succeed(build.args(["-g", "-I"]).arg(fixture("corpus")).arg(root().join(SOURCE)).arg("-o").arg(&program));
        Self { scratch, program }
    }
}

impl Night {
    /// One run, whose program is gone afterwards.
    pub fn after(way: &str) -> Self {
        Self::after_ranks(&[way])
    }

    /// One process for each of `ways`, all tracing into one folder. If there are several, they have ranks.
    pub fn after_ranks(ways: &[&str]) -> Self {
        let night = Self::default();
        for (rank, way) in ways.iter().enumerate() {
            let rank = iter::once(("PMI_RANK", rank.to_string())).filter(|_| ways.len() > 1);
            finish(night.run(way).envs(rank));
        }
        fs::remove_file(&night.program).expect("the program was built");
        night
    }

    pub fn run(&self, way: &str) -> Command {
        let mut command = self.scratch.run(&[], &self.program);
        command.arg(way).envs([("CUDASIM_DEVICES", "2"), ("CUDASIM_FAULT_IN", "stray_write")]);
        command
    }

    /// Runs umtrace on the trace. `words` are split at spaces.
    pub fn ask(&self, words: &str) -> Finished {
        finish(self.scratch.command(umtrace()).args(words.split(' ')).arg("trace"))
    }

    /// As `ask`, which must succeed, without the folders of the source's path.
    #[track_caller]
    pub fn view(&self, words: &str) -> String {
        let finished = self.ask(words);
        assert!(finished.status.success(), "{finished:?}");
        shorten(&finished.stdout)
    }
}

pub fn shorten(text: &str) -> String {
    text.replace(&*root().join(SOURCE).to_string_lossy(), "night.cu")
}

/// `night.cu:14` for the line marked `// @name`.
pub fn place(name: &str) -> String {
    let source = fs::read_to_string(root().join(SOURCE)).expect("the source is there");
    let index = source.lines().position(|line| line.ends_with(&format!("// @{name}"))).expect("a marked line");
    format!("night.cu:{}", index + 1)
}

/// Each of `parts` is in `text`, in this order.
#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in\n{text}")).1);
}
