//! Every release reads `version-1.jsonl`, and what tools and accidents make of it.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use umtrace_trace::schema::Record;
use umtrace_trace::{Error, Reader, Skimmed};

const TRACE: &str = include_str!("../../fixtures/traces/version-1.jsonl");

fn open(bytes: impl Into<Vec<u8>>) -> Result<Reader, Error> {
    Reader::new(Path::new("t"), Cursor::new(bytes.into()))
}

fn records(bytes: impl Into<Vec<u8>>) -> Result<Vec<Record>, Error> {
    open(bytes)?.collect()
}

fn gzipped() -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(TRACE.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn header() -> &'static str {
    TRACE.split_inclusive('\n').next().unwrap()
}

#[test]
fn version_1_is_read_without_loss() {
    let reader = open(TRACE).unwrap();
    let all = [Record::Header(reader.header().clone())].into_iter().chain(reader.map(Result::unwrap));
    assert_eq!(all.map(|record| serde_json::to_string(&record).unwrap() + "\n").collect::<String>(), TRACE);
}

#[test]
fn other_spellings_read_the_same() {
    let expected = records(TRACE).unwrap();
    let windows = format!("\u{feff}\r\n{}", TRACE.replace('\n', "\r\n\r\n"));
    let spaced = TRACE.replace("{\"type\":", "{ \"added\": 1, \"type\": ");
    for variant in [windows.into(), spaced.into(), TRACE.trim_end().into(), gzipped()] {
        assert_eq!(records(variant.clone()).unwrap(), expected);
        let mut reader = open(variant).unwrap();
        let mut calls = Vec::new();
        while let Some(item) = reader.skim() {
            if let Skimmed::Call(call) = item.unwrap() {
                calls.push((call.status.is_some(), call.failed()));
            }
        }
        assert_eq!(calls, [(true, false), (true, true), (false, false)]);
        assert!(!reader.is_cut_short());
    }
    assert_eq!(records(format!("{}{{\"type\":\"later\",\"x\":1}}\n", header())).unwrap(), [Record::Unknown]);
}

#[test]
fn a_cut_trace_opens_up_to_the_cut() {
    let expected = records(TRACE).unwrap();
    let zipped = gzipped();
    let plain = (header().len()..TRACE.len() - 1).map(|length| &TRACE.as_bytes()[..length]);
    for cut in plain.chain((zipped.len() / 2..zipped.len() - 20).map(|length| &zipped[..length])) {
        let mut reader = open(cut).unwrap();
        let read: Vec<_> = reader.by_ref().map(Result::unwrap).collect();
        assert!(expected.starts_with(&read) && reader.is_cut_short());
    }
}

#[test]
fn bad_input_gets_one_line() {
    let complaint = |text: &str| records(text).unwrap_err().to_string();
    for text in ["", "hello\n", "{\"version\":1}\n", &TRACE[header().len()..]] {
        assert_eq!(complaint(text), "t: not an umtrace trace");
    }
    assert!(complaint("{\"type\":\"header\",\"version\":2}").contains("format 2 needs a newer umtrace"));
    let deep = format!("{}{{\"type\":\"call\",\"args\":{{\"a\":{}\n", header(), "[".repeat(100_000));
    assert!(complaint(&deep).starts_with("t: line 2 is not a valid record"));
    assert!(!complaint(&TRACE.replace("size-wrap", "\\u001b\\n")).contains(char::is_control));

    let mut endless = Reader::new(Path::new("t"), header().as_bytes().chain(io::repeat(b'x'))).unwrap();
    assert_eq!(endless.next().unwrap().unwrap_err().to_string(), "t: line 2 is longer than 16 MiB");
    assert!(endless.next().is_none());
}
