//! A trace long enough to be read in many batches, and ahead on a second thread.

use std::io::{Cursor, Write};
use std::path::Path;

use umtrace_trace::schema::{Header, Record};
use umtrace_trace::{Problem, Reader, Skimmed};

const CALLS: u64 = 10_000;

/// The brace inside the string lies at a different offset in each line, and one line outgrows a batch.
fn args(seq: u64) -> String {
    let length = if seq == CALLS / 2 { 300_000 } else { seq % 70 };
    format!(r#"{{"name":"{}}}é","n":1}}"#, "x".repeat(length as usize))
}

fn header() -> String {
    serde_json::to_string(&Record::Header(Header::default())).unwrap() + "\n"
}

fn calls() -> String {
    let mut text = String::new();
    for seq in 0..CALLS {
        let args = args(seq);
        text += &format!(r#"{{"type":"call","seq":{seq},"api":"f","args":{args},"thread":1,"time":2,"stack":3}}"#);
        text.push('\n');
    }
    text
}

fn check_calls(reader: &mut Reader) {
    for seq in 0..CALLS {
        let Skimmed::Call(call) = reader.skim().unwrap().unwrap() else { panic!("not a call") };
        assert_eq!((call.seq, call.args.text()), (seq, args(seq).as_str()));
    }
}

/// Leaves the reader at `ending`.
fn read_calls(ending: &str) -> Reader {
    let mut reader = Reader::new(Path::new("long.jsonl"), Cursor::new(header() + &calls() + ending)).unwrap();
    check_calls(&mut reader);
    reader
}

#[test]
fn a_trace_that_grows_is_read_on() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(header().as_bytes()).unwrap();
    let mut reader = Reader::open(file.path()).unwrap();
    for _ in 0..3 {
        assert!((0..10).all(|_| reader.skim().is_none()));
        file.write_all(calls().as_bytes()).unwrap();
        check_calls(&mut reader);
    }
}

#[test]
fn a_cut_line_ends_it() {
    let mut reader = read_calls(r#"{"type":"ca"#);
    assert!((0..10).all(|_| reader.skim().is_none()));
    assert!(reader.is_cut_short());
}

#[test]
fn a_bad_line_has_its_number() {
    let error = read_calls("\nnonsense\n").skim().unwrap().unwrap_err();
    assert!(matches!(error.problem, Problem::BadLine { line, .. } if line == CALLS + 3), "{error}");
}
