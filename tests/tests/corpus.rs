//! Scores umtrace on the corpus, on the simulator, in all four builds.

use std::process::Command;

use umtrace_tests::{Scratch, finish, fixture, succeed, umtrace};

fn score(folder: &str) {
    let mut score = Command::new(fixture("corpus/score"));
    succeed(score.arg(umtrace()).arg("--simcc").arg(fixture("simcc-cached")).arg(format!("{folder}/")));
}

macro_rules! score_folders {
    ($($folder:ident),*) => {$(
        #[test]
        fn $folder() {
            score(stringify!($folder));
        }
    )*};
}

score_folders!(clean, device, extent, launch, lifetime, managed, misuse, order, wrap);

#[test]
fn the_demo_shows_a_wrapped_size() {
    let scratch = Scratch::default();
    let program = scratch.build(&fixture("demo/wrap.cu"), &[]);
    assert_eq!(finish(&mut scratch.run(&[], &program)).status.code(), Some(1));
    assert_eq!(scratch.report().problems(), ["extent-overflow", "size-wrap"]);
}
