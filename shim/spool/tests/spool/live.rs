use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, thread};

use umtrace_trace::schema::Ending;
use umtrace_trace::spool::trace_path;
use umtrace_trace::{Conversion, Frames};

use super::*;

fn convert(spool: &Path) -> Option<Conversion> {
    Conversion::open(spool, Frames::Unresolved).unwrap()
}

fn grows(conversion: &mut Conversion) -> bool {
    let mut has_grown = false;
    let note = |_: &_| {
        has_grown = true;
        Ok(())
    };
    conversion.advance(note).unwrap();
    has_grown
}

fn written_calls(spool: &Path) -> usize {
    Reader::open(&trace_path(spool)).unwrap().filter(|record| matches!(record, Ok(Record::Call(_)))).count()
}

#[test]
fn many_threads_are_converted_while_they_run() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    spool.journal(&Entry::Counter { slot: 63, name: "cudaGetDevice".into() });
    let mut conversion = convert(&path).unwrap();
    let next_seq = AtomicU64::new(0);
    let work = |thread| {
        for _ in 0..10 {
            let mut lane = spool.lane();
            for _ in 0..100 {
                plain_call(&mut lane, next_seq.fetch_add(1, Ordering::Relaxed), thread);
                lane.count(63);
            }
            thread::yield_now();
        }
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..64).map(|thread| scope.spawn(move || work(thread))).collect();
        while workers.iter().any(|worker| !worker.is_finished()) {
            grows(&mut conversion);
        }
    });
    spool.end(0);
    assert!(Trace::read(&path).seqs().eq(0..64_000));

    let mut trace = Trace::read(&conversion.finish(None).unwrap());
    assert_eq!((trace.end.counted["cudaGetDevice"], trace.end.lacking), (64_000, 0));
    assert!((0..64).all(|thread| trace.calls.iter().filter(|call| call.thread == thread).is_sorted_by_key(|c| c.seq)));
    trace.calls.sort_by_key(|call| call.seq);
    assert!(trace.seqs().eq(0..64_000));
}

#[test]
fn a_call_in_flight_holds_back_later_ones() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    let mut conversion = convert(&path).unwrap();
    let (mut slow, mut fast) = (spool.lane(), spool.lane());
    plain_call(&mut fast, 0, 2);
    slow.begin(SET_DEVICE, 1, 1, 0, [1]);
    plain_call(&mut fast, 2, 2);
    assert!(grows(&mut conversion) && !grows(&mut conversion));
    assert_eq!(written_calls(&path), 1);
    slow.finish(0, None);
    assert!(grows(&mut conversion));
    assert_eq!(written_calls(&path), 3);
}

#[test]
fn one_converter_at_a_time_and_the_next_starts_over() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    plain_call(&mut spool.lane(), 0, 1);
    let first = convert(&path).unwrap();
    assert!(first.is_alive() && convert(&path).is_none());
    let trace = first.finish(None).unwrap();
    assert!(path.exists() && Trace::read(&trace).end.running);

    plain_call(&mut spool.lane(), 1, 1);
    fs::write(&trace, "half a line".repeat(1000)).unwrap();
    // Another test's child can share the lock for the moment between its fork and its exec.
    let second = std::iter::repeat_with(|| convert(&path)).flatten().next().unwrap();
    second.finish(Some(Ending::Signal(9))).unwrap();
    assert!(convert(&path).is_none());
    assert!(Trace::read(&path).seqs().eq(0..2));
}

#[test]
fn an_abandoned_spool_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), None);
    let mut lane = spool.lane();
    plain_call(&mut lane, 0, 1);
    spool.abandon_in_child();
    (1..2000).for_each(|seq| plain_call(&mut lane, seq, 1));
    assert!(!spool.journal(&finding(0, "lost")) && spool.take_complaint().is_none());
    let trace = Trace::read(&path);
    assert!(trace.seqs().eq(0..1) && trace.notices.is_empty());
}
