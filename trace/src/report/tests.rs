use serde_json::{Value, json};

use super::samples::{finding, without_lines};
use super::*;
use crate::schema::{Header, Hex};

/// One whole process with a counted call, and `records`.
fn report(records: impl IntoIterator<Item = Record>) -> Report {
    let end = End { counted: [("cudaGetDevice".to_owned(), 1)].into(), ..End::default() };
    let mut report = Report::new();
    let all = [Record::Header(Header::default())].into_iter().chain(records).chain([Record::End(end)]);
    all.for_each(|record| report.add(&record));
    report
}

fn report_of<const N: usize>(findings: [Finding; N]) -> Report {
    report(findings.map(|finding| Record::Finding(finding.into())))
}

fn call(api: &str, status: &str, effect: &str, value: Value) -> Record {
    let call = json!({"seq": 0, "api": api, "status": status, "thread": 1, "time": 0, "stack": 0, effect: value});
    Record::Call(serde_json::from_value(call).unwrap())
}

#[test]
fn only_effects_that_happened_are_counted() {
    let launch = json!({"kernel": 0, "grid": [1, 1, 1], "block": [1, 1, 1], "shared": 0});
    let summary = report([
        call("cudaMalloc", "cudaSuccess", "allocated", json!({"address": 1, "bytes": 1, "kind": "device"})),
        call("cuModuleGetGlobal", "CUDA_SUCCESS", "allocated", json!({"address": 2, "bytes": 1, "kind": "symbol"})),
        call("cudaLaunchKernel", "cudaSuccess", "launch", launch.clone()),
        call("cudaLaunchKernel", "cudaErrorInvalidValue", "launch", launch),
        call("cudaMemcpy", "cudaSuccess", "transfer", json!({"bytes": 1})),
        call("cudaMemset", "cudaSuccess", "transfer", json!({"bytes": 1})),
    ])
    .summary();
    assert_eq!((summary.calls, summary.failed_calls), (7, 1));
    assert_eq!((summary.allocations, summary.launches, summary.copies), (1, 1, 1));
}

#[test]
fn findings_at_one_line_fold_into_the_most_severe() {
    let mut warning = Finding { severity: Severity::Warning, count: 2, printed: true, ..finding() };
    warning.location.offset = Some(Hex(1));
    let other_kernel = Finding { kernel: None, ..finding() };
    let report = report_of([warning, finding(), other_kernel]);
    let folded: Vec<_> = report.findings().iter().map(|found| (found.severity, found.count, found.printed)).collect();
    assert_eq!(folded, [(Severity::Error, 3, false), (Severity::Error, 1, false)]);
}

#[test]
fn without_lines_whole_stacks_are_compared_across_processes() {
    let process = |module: u32, caller_offset: u64| {
        let records = [
            json!({"type": "module", "id": module, "path": "/project/app"}),
            json!({"type": "frame", "id": 0, "module": module, "offset": 16}),
            json!({"type": "frame", "id": 1, "module": module, "offset": caller_offset}),
            json!({"type": "stack", "id": finding().stack, "frames": [0, 1]}),
        ];
        let records = records.into_iter().map(|record| serde_json::from_value(record).unwrap());
        report(records.chain([Record::Finding(without_lines(finding()).into())]))
    };
    let mut report = process(0, 32);
    report.merge(process(5, 32));
    report.merge(process(0, 48));
    assert_eq!(report.findings().iter().map(|finding| finding.count).collect::<Vec<_>>(), [2, 1]);
    assert_eq!((report.summary().processes, report.summary().calls, report.summary().complete), (3, 3, true));
}

#[test]
fn suppressed_findings_are_only_counted() {
    let text = report_of([Finding { suppressed: true, ..finding() }]).text(TextOptions::default());
    assert!(text.starts_with("umtrace: 0 errors, 1 suppressed\n") && !text.contains("extent-overflow"), "{text}");
}

#[test]
fn notes_are_a_count_unless_asked_for_or_the_program_failed() {
    let mut report = report_of([Finding { severity: Severity::Note, ..finding() }]);
    assert!(report.text(TextOptions::default()).starts_with("umtrace: 0 errors, 1 note (--show-notes)\n"));
    assert!(report.text(TextOptions { show_notes: true, ..TextOptions::default() }).starts_with("note["));
    report.add(&Record::End(End { ending: Some(Ending::Signal(11)), ..End::default() }));
    assert!(report.text(TextOptions::default()).starts_with("note["));
}

#[test]
fn what_was_not_checked_never_reads_as_clean() {
    assert_eq!(Report::new().text(TextOptions::default()), "umtrace: no CUDA calls were seen\n");
    let off = report([Record::Notice(Notice { kind: NoticeKind::CheckingOff, message: "out of memory".into() })]);
    let mut cut_short = report([]);
    cut_short.add(&Record::Header(Header::default()));
    for report in [off, cut_short] {
        let text = report.text(TextOptions::default());
        assert!(!report.summary().complete && text.contains("incomplete") && !text.contains("0 errors"), "{text}");
    }
}
