//! Decodes calls that are laid out by the real function table, against a small fake driver.

mod fake_driver;
mod headers;
mod launches;
mod lifetimes;
mod rows;
mod transfers;

use std::ptr;

use umtrace_engine::op::Op;
use umtrace_intercept::{Frame, Function, functions};

use crate::{Decoder, Phase, Session, ThreadState};

fn address_of<T: ?Sized>(value: &T) -> u64 {
    ptr::from_ref(value).cast::<u8>() as u64
}

fn function(symbol: &str, major: u32) -> &'static Function {
    let found = functions().iter().find(|function| function.symbol == symbol && function.majors.contains(&major));
    found.unwrap_or_else(|| panic!("CUDA {major} has no {symbol}"))
}

/// Lays out `arguments`, which are the words of each parameter in turn, as the calling convention does.
fn with_frame(function: &Function, arguments: &[u64], inspect: impl FnOnce(&Frame)) {
    let places: Vec<u8> = function.params.iter().flat_map(|param| param.word..param.word + param.words).collect();
    assert_eq!(places.len(), arguments.len(), "the words of {}", function.symbol);
    let mut words = [0; 20];
    for (place, &argument) in places.into_iter().zip(arguments) {
        words[usize::from(place)] = argument;
    }
    Frame::with_words(&words, inspect);
}

struct Program {
    session: Session,
    thread: ThreadState,
    major: u32,
}

impl Program {
    fn new() -> Self {
        Self::with_driver_lacking(&[])
    }

    fn with_driver_lacking(missing: &[&str]) -> Self {
        let session = Session::new();
        session.adopt(fake_driver::without(missing));
        Self { session, thread: ThreadState::new(), major: 13 }
    }

    fn decode(&mut self, symbol: &str, arguments: &[u64], phase: Phase, emit: &mut dyn FnMut(&Op)) {
        let function = function(symbol, self.major);
        let decoder = Decoder::find(function).expect("it has a decoder");
        with_frame(function, arguments, |frame| {
            // SAFETY: tests pass readable pointers, except in the phases that check them.
            unsafe { decoder.decode(function, frame, phase, &self.session, &mut self.thread, emit) }
        });
    }

    #[track_caller]
    fn expect(&mut self, symbol: &str, arguments: &[u64], phase: Phase, expected: &[Op]) {
        let mut found = Vec::new();
        self.decode(symbol, arguments, phase, &mut |op| found.push(format!("{op:?}")));
        assert_eq!(found, expected.iter().map(|op| format!("{op:?}")).collect::<Vec<_>>(), "{symbol}");
    }
}

fn register(symbol: &str, arguments: &[u64]) {
    let function = function(symbol, 13);
    // SAFETY: tests pass readable pointers.
    with_frame(function, arguments, |frame| unsafe { crate::register(function, frame) });
}
