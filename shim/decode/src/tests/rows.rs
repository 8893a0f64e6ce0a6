//! The rows against the function table.

use std::collections::HashSet;

use umtrace_engine::op::{Op, Stream};
use umtrace_intercept::{Frame, Kind, Layer, functions};

use super::{Program, address_of, function};
use crate::calls::ROWS;
use crate::{Decoder, Phase, When};

#[test]
fn every_name_is_a_function_and_has_one_row() {
    let mut seen = HashSet::new();
    for name in ROWS.iter().copied().flatten().flat_map(|row| row.names) {
        assert!(functions().iter().any(|function| function.name == *name), "no function is called {name}");
        assert!(seen.insert(name), "{name} has two rows");
    }
}

#[test]
fn rows_belong_to_their_layer() {
    for function in functions() {
        match Decoder::find(function).map(|decoder| decoder.when) {
            Some(When::Always) => assert_eq!(function.layer, Layer::Driver, "{}", function.symbol),
            Some(When::Alone) => assert_eq!(function.layer, Layer::Runtime, "{}", function.symbol),
            _ => {}
        }
    }
}

#[test]
fn every_copy_memset_launch_and_graph_edit_is_decoded() {
    let starts =
        ["cuMemcpy", "cuMemset", "cuMemAlloc", "cuLaunch", "cuGraphAdd", "cudaMemcpy", "cudaMemset", "cudaMalloc"];
    for function in functions() {
        let edits = function.name.starts_with("cuGraph") && function.name.contains("NodeSet");
        if edits || starts.iter().any(|start| function.name.starts_with(start)) {
            let mut versions = functions().iter().filter(|other| other.name == function.name);
            assert!(versions.any(|version| Decoder::find(version).is_some()), "{}", function.symbol);
        }
    }
}

#[test]
fn the_32_bit_forms_are_left_alone() {
    let is_narrow = |function: &&umtrace_intercept::Function| function.version == 1 && function.name == "cuMemcpyHtoD";
    assert!(functions().iter().filter(is_narrow).all(|function| Decoder::find(function).is_none()));
    assert!(Decoder::find(function("cuMemcpyHtoD_v2", 13)).is_some());
}

/// Also shows that no decoder asks for a parameter that one of its signatures lacks.
#[test]
fn no_decoder_trips_over_null_zeroed_or_wild_arguments() {
    let mut program = Program::new();
    let zeros = [0_u64; 64];
    let all = [Phase::Before, Phase::Succeeded, Phase::Failed];
    let mut decoded = 0;
    for function in functions() {
        let Some(decoder) = Decoder::find(function) else { continue };
        for (pointer, number, phases) in [(0, 0, &all[..]), (address_of(&zeros), 1, &all), (8, 3, &[Phase::Failed])] {
            let mut words = [number; 20];
            for param in function.params {
                match param.kind {
                    Kind::Pointer => words[usize::from(param.word)] = pointer,
                    Kind::Handle => words[usize::from(param.word)] = super::fake_driver::PRIMARY,
                    _ => {}
                }
            }
            for &phase in phases {
                Frame::with_words(&words, |frame| {
                    let Program { session, thread, .. } = &mut program;
                    // SAFETY: pointers are null or readable, except after a failure.
                    unsafe { decoder.decode(function, frame, phase, session, thread, &mut |_| decoded += 1) }
                });
            }
        }
    }
    assert!(decoded > 1000);
}

#[test]
fn any_other_driver_call_uses_its_stream() {
    let mut program = Program::new();
    program.expect("cuStreamGetFlags", &[0x50, 0], Phase::Before, &[Op::UseStream(Stream::Handle(0x50))]);
    program.expect("cuStreamGetFlags_ptsz", &[0, 0], Phase::Before, &[Op::UseStream(Stream::PerThread)]);
    program.expect("cuStreamGetFlags_ptsz", &[1, 0], Phase::Before, &[Op::UseStream(Stream::Legacy)]);
    assert!(Decoder::find(function("cuStreamGetFlags", 13)).unwrap().incidental);
}
