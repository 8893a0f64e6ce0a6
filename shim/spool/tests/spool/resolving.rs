use std::{env, fs};

use umtrace_trace::policy::{Levels, Policy};
use umtrace_trace::{Conversion, Frames};

use super::*;

#[inline(never)]
fn landmark() {}

/// As if a call at the very start of `landmark` returned there.
fn offset_in_landmark() -> u64 {
    let (maps, program) = (fs::read_to_string("/proc/self/maps").unwrap(), env::current_exe().unwrap());
    let first = maps.lines().find(|line| line.ends_with(program.to_str().unwrap())).unwrap();
    landmark as *const () as u64 + 1 - u64::from_str_radix(first.split_once('-').unwrap().0, 16).unwrap()
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs line tables")]
fn findings_get_their_source_line_and_the_policy() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    let policy = Policy::load(&Levels { deny: vec![Rule::Leak], ..Levels::default() }, None).unwrap();
    spool.journal(&Entry::Policy(serde_json::to_value(policy).unwrap()));
    spool.journal(&Entry::module(0, &env::current_exe().unwrap(), &[]));
    spool.journal(&Entry::Stack { id: 0, frames: vec![(0, offset_in_landmark())] });
    spool.journal(&finding(0, "leaked"));
    spool.tally(0, 1, 0);
    let trace = Conversion::open(&path, Frames::Resolved).unwrap().unwrap().finish(None).unwrap();

    let [finding] = Trace::read(&trace).findings.try_into().unwrap();
    assert_eq!((finding.severity, finding.location.source.as_deref()), (Severity::Error, Some("fn landmark() {}")));
    let is_its_frame =
        |record| matches!(record, Ok(Record::Frame(frame)) if frame.source.line == finding.location.line);
    assert!(Reader::open(&trace).unwrap().any(is_its_frame));
}
