use std::fs;

use serde_json::json;
use tempfile::TempDir;
use umtrace_engine::op::Stream;
use umtrace_fuzz::proptest::collection::vec;
use umtrace_fuzz::proptest::prelude::*;
use umtrace_fuzz::proptest::sample::{Index, select};
use umtrace_fuzz::{EDGE_WORDS, fuzz, with_odd_values};
use umtrace_trace::schema::MemoryKind;
use umtrace_trace::spool::Effect;
use umtrace_trace::spool::layout::{CHUNK_WORDS, MAGIC, Progress, Shape, WORD_BYTES, call, chunk, kind, pack, root};
use umtrace_trace::{Conversion, Frames, Reader};

const CALLS: u64 = 7;

fn journal() -> String {
    let param = |name, kind, words| json!({"name": name, "kind": kind, "words": words, "output": "Hex"});
    let params = [param("a", json!("F32"), 1), param("b", json!("Dim3"), 2), param("c", json!({"Named": ["x"]}), 1)];
    let place = json!({"label": "here", "api": "cudaMalloc", "stack": 1, "call": 1});
    let finding =
        json!({"rule": "leak", "severity": "note", "message": "m", "help": "h", "place": place, "related": []});
    let entries = [
        json!({"Header": {"version": 1, "pid": 2, "parent": 1, "host": "h", "command": ["app"], "start": 5000}}),
        json!({"Policy": {"levels": {"leak": "deny"}, "suppressions": []}}),
        json!({"Api": {"index": 1, "name": "cudaMalloc", "layer": "runtime", "params": params}}),
        json!({"StatusName": {"layer": "runtime", "code": 0, "name": "cudaSuccess"}}),
        json!({"Counter": {"slot": 0, "name": "cudaGetDevice"}}),
        json!({"Module": {"id": 0, "path": b"/missing", "build_id": [1]}}),
        json!({"Stack": {"id": 0, "frames": [[0, 4096], [9, 8192]]}}),
        json!({"PythonLine": {"id": 0, "source": {"function": "f", "file": "missing.py", "line": 1}}}),
        json!({"PythonStack": {"id": 1, "native": 0, "lines": [0]}}),
        json!({"Kernel": {"id": 0, "name": "k"}}),
        json!({"FindingText": {"id": 0, "finding": finding, "printed": false}}),
    ];
    entries.map(|entry| format!("{entry}\n")).concat()
}

fn record(seq: u64, returned: bool) -> Vec<u64> {
    let effects = [
        Effect::Allocated { address: 0x1000, bytes: 64, kind: MemoryKind::Device },
        Effect::Transfer { bytes: 8, target: Some(0x1000), source: None },
        Effect::Launch { kernel: 0, grid: [1; 3], block: [1; 3], shared: 0, pointers: &[0x1000] },
        Effect::Freed { address: 0x1000 },
        Effect::Reset { device: 0 },
        Effect::DeviceMemory { free: 1, total: 2 },
        Effect::Stream(Stream::Handle(0x50)),
    ];
    let mut effect = Vec::new();
    effects[seq as usize].encode(|head, tail| effect = [head, tail].concat());
    let shape = Shape { api: 1, arguments: 4, effects: effect.len() as u8, outputs: 1, returned };
    let fixed: [u64; call::FIXED_WORDS] = [shape.to_word(), seq, pack(2, 1), seq, seq + 1, 0];
    [&fixed[..], &[0; 4], &effect, &[0x1000]].concat()
}

/// The words in use of each chunk.
fn chunks(journal: &str) -> Vec<Vec<u64>> {
    let new = |kind, body: &[u64], calls, in_flight: Vec<u64>| {
        let progress = Progress { words: body.len() as u16, calls, in_flight: !in_flight.is_empty(), sealed: false };
        let mut header = [0; chunk::HEADER_WORDS];
        (header[chunk::KIND], header[chunk::PROGRESS]) = (kind, progress.to_word());
        [&header, body, &in_flight].concat()
    };
    let text = " ".repeat(journal.len().next_multiple_of(WORD_BYTES) - journal.len()) + journal;
    let text: Vec<_> = text.as_bytes().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let records = |seqs: [u64; 3]| seqs.map(|seq| record(seq, true)).concat();
    let mut chunks = vec![
        vec![0; root::WORDS],
        new(kind::JOURNAL, &text, 0, Vec::new()),
        new(kind::CALLS, &records([0, 2, 4]), 3, record(6, false)),
        new(kind::CALLS, &records([1, 3, 5]), 3, Vec::new()),
        new(kind::PINS, &record(0, true), 0, Vec::new()),
        new(kind::COUNTERS, &[0], 0, Vec::new()),
        new(kind::TALLIES, &[1, 1], 0, Vec::new()),
    ];
    let count = chunks.len() as u64;
    let first = &mut chunks[0];
    (first[root::MAGIC], first[root::CHUNKS], first[root::KEEP_LAST]) = (MAGIC, count, u64::MAX);
    first[root::NANOSECONDS_PER_TICK] = 1.0_f64.to_bits();
    chunks
}

/// Reads the spool in place, then converts it. Returns how many calls it had.
fn check(mut chunks: Vec<Vec<u64>>) -> Option<u64> {
    let folder = TempDir::new().unwrap();
    let spool = folder.path().join("app.spool");
    let mut bytes = vec![0; chunks.len() * CHUNK_WORDS * WORD_BYTES];
    for (words, room) in chunks.drain(..).zip(bytes.as_chunks_mut().0.chunks_mut(CHUNK_WORDS)) {
        words.into_iter().zip(room).for_each(|(word, place)| *place = word.to_le_bytes());
    }
    fs::write(&spool, bytes).unwrap();
    let direct = crate::report(Reader::open(&spool)).ok().map(|report| report.summary());
    let converted = Conversion::open(&spool, Frames::Unresolved).ok().flatten().and_then(|mut conversion| {
        conversion.advance(|_| Ok(())).ok()?;
        conversion.finish(None).ok()
    });
    match converted {
        Some(trace) => _ = crate::report(Reader::open(&trace)).expect("the spool gave way to a trace that opens"),
        None => assert!(spool.exists()),
    }
    direct.map(|summary| summary.calls)
}

#[test]
fn the_sample_is_a_whole_spool() {
    assert_eq!(check(chunks(&journal())), Some(CALLS));
}

#[test]
fn a_spool_that_lost_its_header_is_kept() {
    let whole = journal();
    for journal in ["", whole.split_once('\n').unwrap().1] {
        assert_eq!(check(chunks(journal)), None);
    }
}

/// A chunk, a word in it, and the bits to keep and to flip there.
fn changes() -> impl Strategy<Value = Vec<(Index, Index, (u64, u64))>> {
    let change = prop_oneof![
        (0..48).prop_map(|bit| (u64::MAX, 1_u64 << bit)),
        select(EDGE_WORDS).prop_map(|word| (0, word)),
        any::<u64>().prop_map(|word| (0, word)),
    ];
    vec((any::<Index>(), any::<Index>(), change), 1..6)
}

fuzz!(damaged_words, 400, changes(), |changes| {
    let mut chunks = chunks(&journal());
    for (chunk, word, (kept, flipped)) in changes {
        let chunk: &mut Vec<_> = chunk.get_mut(&mut chunks);
        let word = word.get_mut(chunk);
        *word = *word & kept ^ flipped;
    }
    check(chunks);
});

fuzz!(odd_journal, 200, with_odd_values(&journal()), |journal| _ = check(chunks(&journal)));
