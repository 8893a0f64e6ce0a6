use std::fs;

use serde_json::{Value, json};
use umtrace_engine::op::Stream;
use umtrace_spool::Effect;
use umtrace_trace::schema::{Ending, MemoryKind};
use umtrace_trace::spool::belongs_to_run;
use umtrace_trace::spool::layout::CHUNK_BYTES;
use umtrace_trace::{Conversion, Frames};

use super::*;

fn write_every_kind(spool: &Spool) {
    let params = vec![
        Param { output: Some(ValueKind::Hex), ..param("ptr", ValueKind::Hex) },
        param("size", ValueKind::U64),
        param("i", ValueKind::I32),
        param("u", ValueKind::U32),
        param("long", ValueKind::I64),
        param("f", ValueKind::F32),
        param("grid", ValueKind::Dim3),
        param("kind", ValueKind::Named(vec!["zero".into(), "one".into()])),
        Param { words: 2, ..param("struct", ValueKind::Words) },
    ];
    spool.journal(&Entry::Api(Api { index: 0, name: "odd\"name".into(), layer: Layer::Runtime, params }));
    spool.journal(&Entry::module(1, Path::new("/missing/app"), &[0xab, 0x01]));
    spool.journal(&Entry::Stack { id: 0, frames: vec![(1, 0x10), (9, 0x7000), (1, 0x10)] });
    let mut lane = spool.lane();
    let half = 0.5_f32.to_bits().into();
    lane.begin(0, 0, 7, 0, [0, 1 << 53, u64::MAX, u64::MAX, 1 << 63, half, 1 | 2 << 32, 3, 1, 10, u64::MAX]);
    lane.effect(Effect::Stream(Stream::Handle(0x50)));
    lane.effect(Effect::Allocated { address: 0x1000, bytes: (1 << 53) - 1, kind: MemoryKind::Array });
    lane.effect(Effect::Freed { address: 0x2000 });
    for bytes in 1..=3 {
        lane.effect(Effect::Transfer { bytes, target: Some(0), source: (bytes == 1).then_some(0xf) });
    }
    lane.effect(Effect::Launch { kernel: 4, grid: [1, 2, 3], block: [4, 5, 6], shared: 7, pointers: &[8, 9] });
    lane.effect(Effect::Reset { device: 2 });
    lane.outputs([0x1000]);
    lane.finish(0, Some(2));
}

#[test]
fn every_kind_of_value_and_effect_arrives() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    write_every_kind(&spool);
    spool.end(3);
    let trace = Conversion::open(&path, Frames::Resolved).unwrap().unwrap().finish(None).unwrap();
    assert!(!path.exists() && belongs_to_run(&trace, "run.1") && !belongs_to_run(&trace, "run"));

    let text = fs::read_to_string(&trace).unwrap();
    let rewritten = Reader::open(&trace).unwrap().map(|record| serde_json::to_string(&record.unwrap()).unwrap());
    assert_eq!(rewritten.collect::<Vec<_>>(), text.lines().skip(1).collect::<Vec<_>>());

    let mut lines: Vec<Value> = text.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect();
    let call = lines[4].as_object_mut().unwrap();
    assert!(call.remove("time").is_some() && call.remove("duration").is_some());
    let expected = json!([
        {"type": "module", "id": 1, "path": "/missing/app", "build_id": "ab01"},
        {"type": "frame", "id": 0, "module": 1, "offset": "0x10"},
        {"type": "frame", "id": 1, "offset": "0x7000"},
        {"type": "stack", "id": 0, "frames": [0, 1, 0]},
        {
            "type": "call", "seq": 0, "api": "odd\"name",
            "args": {
                "ptr": "0x0", "size": "9007199254740992", "i": -1, "u": u32::MAX, "long": "-9223372036854775808",
                "f": 0.5, "grid": [1, 2, 3], "kind": "one", "struct": ["0xa", "0xffffffffffffffff"],
            },
            "out": {"ptr": "0x1000"}, "status": "cudaSuccess", "thread": 7, "device": 2, "stack": 0, "stream": "0x50",
            "allocated": {"address": "0x1000", "bytes": 9_007_199_254_740_991_u64, "kind": "array"},
            "freed": "0x2000",
            "transfer": {"bytes": 1, "target": "0x0", "source": "0xf"},
            "more_transfers": [{"bytes": 2, "target": "0x0"}, {"bytes": 3, "target": "0x0"}],
            "launch": {"kernel": 4, "grid": [1, 2, 3], "block": [4, 5, 6], "shared": 7, "pointers": ["0x8", "0x9"]},
            "reset": 2,
        },
        {"type": "end", "ending": {"exit": 3}, "counted": {}, "lacking": 0},
    ]);
    assert_eq!(Value::from(lines), expected);
}

#[test]
fn odd_calls_keep_their_neighbours_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    let mut lane = spool.lane();
    lane.begin(SET_DEVICE, 0, 1, 0, [0]);
    for seq in 1..100 {
        lane.begin(999, seq, 1, 0, [1; 500]);
        lane.effect(Effect::Freed { address: 1 });
        (0..500).for_each(|bytes| lane.effect(Effect::Transfer { bytes, target: None, source: None }));
        lane.outputs([1; 500]);
        lane.finish(77, None);
    }
    lane.finish(0, None);
    plain_call(&mut lane, 100, 1);

    let trace = Trace::read(&path);
    assert!(trace.seqs().eq(0..=100));
    assert_eq!(trace.calls[0].status, None);
    let failed = &trace.calls[99];
    assert!(failed.failed() && failed.freed.is_none() && failed.api == "function 999");
}

#[test]
fn only_the_last_text_counts_and_suspicions_wait_for_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    let long = "x".repeat(3 * CHUNK_BYTES);
    for (id, message, count, suspected) in [(0, "old", 1, 0), (0, &long, 2, 1), (1, "cleared", 0, 0), (5000, "", 0, 4)]
    {
        assert!(spool.journal(&finding(id, message)) && spool.tally(id, count, suspected));
    }
    let counts = |trace: &Trace| trace.findings.iter().map(|finding| (finding.id, finding.count)).collect::<Vec<_>>();
    let running = Trace::read(&path);
    assert!(running.end.running && running.findings[0].message == long);
    assert_eq!(counts(&running), [(0, 2)]);

    spool.end(0);
    let ended = Trace::read(&path);
    assert_eq!((counts(&ended), ended.end.ending), (vec![(0, 3), (5000, 4)], Some(Ending::Exit(0))));
}

#[test]
fn an_unsaved_spool_takes_everything() {
    let spool = Spool::unsaved();
    write_every_kind(&spool);
    spool.lane().count(1);
    assert!(!spool.tally(0, 1, 0) && spool.path().is_none() && spool.take_complaint().is_none());
}

#[test]
fn a_damaged_spool_never_panics_and_a_cut_one_is_not_clean() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), Some(10));
    write_every_kind(&spool);
    spool.tally(0, 1, 0);
    let whole = fs::read(&path).unwrap();
    let copy = folder.path().join("copy.spool");
    let used = &whole[..6 * CHUNK_BYTES];
    let mut refused = 0;
    for word in (0..6).flat_map(|chunk| (0..64).map(move |word| chunk * CHUNK_BYTES + word * 8)) {
        for byte in [0x00, 0x01, 0xff] {
            let mut damaged = used.to_vec();
            damaged[word..word + 8].fill(byte);
            fs::write(&copy, damaged).unwrap();
            refused += usize::from(Reader::open(&copy).and_then(Iterator::collect::<Result<Vec<_>, _>>).is_err());
        }
    }
    assert!(refused > 0);

    fs::write(&copy, &whole[..3 * CHUNK_BYTES + 100]).unwrap();
    assert_eq!(Trace::read(&copy).notices, [NoticeKind::CheckingOff]);
}
