//! Adds Python frames to stacks, in a program that is linked with CPython.

use once_cell::sync::OnceCell;
use umtrace_python::{Announcer, Interpreter, Line, PythonThread};
use umtrace_spool::Entry;
use umtrace_trace::schema::Source;

use crate::lock;
use crate::process::Process;

static INTERPRETER: OnceCell<Interpreter> = OnceCell::new();

/// Called as the library loads: later, the loader's lock may be held by a thread that is waiting for ours.
pub fn find_interpreter() {
    if let Some(interpreter) = Interpreter::find() {
        let _ = INTERPRETER.set(interpreter);
    }
}

pub fn new_thread() -> Option<Box<PythonThread>> {
    INTERPRETER.get().map(|&interpreter| Box::new(PythonThread::new(interpreter)))
}

impl Process {
    #[inline(always)]
    pub fn with_python_frames(&self, thread: &mut Option<Box<PythonThread>>, native: u32) -> u32 {
        thread.as_mut().map_or(native, |thread| thread.combine(native, &self.python_stacks, self))
    }
}

impl Announcer for Process {
    fn line(&self, id: u32, line: &Line) {
        let source = Source { function: Some(line.function.clone()), file: Some(line.file.clone()), line: line.number };
        self.journal.write(&Entry::PythonLine { id, source: source.clone() });
        lock(&self.resolver).add_python_line(id, source);
    }

    fn stack(&self, native: u32, lines: &[u32]) -> u32 {
        let id = self.stacks.alias(native);
        self.journal.write(&Entry::PythonStack { id, native, lines: lines.to_vec() });
        lock(&self.resolver).add_python_stack(id, native, lines);
        id
    }
}
