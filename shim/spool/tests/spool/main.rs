//! Writes spools and reads them back as traces.

mod keep_last;
mod live;
mod process;
mod resolving;
mod round_trip;

use std::path::{Path, PathBuf};

use umtrace_engine::{Place, Rule, Severity};
use umtrace_spool::{Api, Entry, FindingText, Lane, Param, Spool, ValueKind, this_process};
use umtrace_trace::Reader;
use umtrace_trace::schema::{Call, End, Finding, Layer, NoticeKind, Record};

const SET_DEVICE: u16 = 3;

fn param(name: &str, kind: ValueKind) -> Param {
    Param { name: name.into(), words: if kind == ValueKind::Dim3 { 2 } else { 1 }, kind, output: None }
}

fn create(folder: &Path, keep_last: Option<u64>) -> (Spool, PathBuf) {
    let spool = Spool::create(folder, this_process(Some("run.1".into())), keep_last).unwrap();
    let params = vec![param("device", ValueKind::U64)];
    spool.journal(&Entry::Api(Api { index: SET_DEVICE, name: "cudaSetDevice".into(), layer: Layer::Runtime, params }));
    spool.journal(&Entry::StatusName { layer: Layer::Runtime, code: 0, name: "cudaSuccess".into() });
    let path = spool.path().unwrap().to_owned();
    (spool, path)
}

/// Its argument is its `seq`, which lets [`Trace::read`] notice a torn record.
fn plain_call(lane: &mut Lane, seq: u64, thread: u32) {
    lane.begin(SET_DEVICE, seq, thread, 0, [seq]);
    lane.finish(0, Some(0));
}

fn finding(id: u32, message: &str) -> Entry {
    let finding = umtrace_engine::Finding {
        rule: Rule::Leak,
        severity: Severity::Note,
        message: message.into(),
        help: String::new(),
        returned: None,
        kernel: None,
        place: Place { label: "here".into(), api: "cudaMalloc".into(), stack: 0, call: 0 },
        related: Vec::new(),
    };
    Entry::FindingText(Box::new(FindingText { id, finding, resolved: None, printed: false }))
}

#[derive(Default)]
struct Trace {
    calls: Vec<Call>,
    findings: Vec<Finding>,
    notices: Vec<NoticeKind>,
    end: End,
}

impl Trace {
    fn read(path: &Path) -> Self {
        let mut trace = Self::default();
        let mut reader = Reader::open(path).unwrap();
        for record in &mut reader {
            match record.unwrap() {
                Record::Call(call) => {
                    assert!(call.args.get("device").is_none_or(|argument| *argument == call.seq), "{call:?}");
                    trace.calls.push(*call);
                }
                Record::Finding(finding) => trace.findings.push(*finding),
                Record::Notice(notice) => trace.notices.push(notice.kind),
                Record::End(end) => trace.end = end,
                _ => {}
            }
        }
        assert!(!reader.is_cut_short());
        trace
    }

    fn seqs(&self) -> impl Iterator<Item = u64> {
        self.calls.iter().map(|call| call.seq)
    }
}
