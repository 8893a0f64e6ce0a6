//! Writing to the user. Unlike `print!`, none of this panics when the reader has gone.

use std::io::{self, Write};

use umtrace_trace::render::escape;

use crate::failure::Failure;

pub fn to_stdout(bytes: &[u8]) -> Result<(), Failure> {
    stream_to_stdout(|stdout| stdout.write_all(bytes))
}

pub fn stream_to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("cannot print: {error}").into()),
        _ => Ok(()),
    }
}

pub fn to_stderr(text: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn complain(message: &str) {
    to_stderr(&format!("umtrace: {}\n", escape(message)));
}
