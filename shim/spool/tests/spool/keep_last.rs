use umtrace_spool::Effect;
use umtrace_trace::schema::MemoryKind;

use super::*;

fn call_with(lane: &mut Lane, seq: u64, effect: Effect) {
    lane.begin(SET_DEVICE, seq, 1, 0, [seq]);
    lane.effect(effect);
    lane.finish(0, Some(0));
}

fn allocated(address: u64, kind: MemoryKind) -> Effect<'static> {
    Effect::Allocated { address, bytes: 1, kind }
}

#[test]
fn the_last_calls_and_live_allocations_stay_in_a_file_that_stops_growing() {
    const CALLS: u64 = 200_000;
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), Some(1000));
    let (mut idle, mut stuck, mut busy) = (spool.lane(), spool.lane(), spool.lane());
    call_with(&mut busy, 0, allocated(0x10, MemoryKind::Device));
    call_with(&mut busy, 1, allocated(0x20, MemoryKind::Pool));
    call_with(&mut busy, 2, Effect::Reset { device: 0 });
    call_with(&mut idle, 3, allocated(0x30, MemoryKind::Device));
    // The address is handed out again before its free has returned.
    call_with(&mut busy, 4, allocated(0x30, MemoryKind::Device));
    call_with(&mut busy, 5, Effect::Freed { address: 0x30 });
    stuck.begin(SET_DEVICE, 6, 2, 0, [6]);
    for seq in (7..CALLS).step_by(2) {
        call_with(&mut busy, seq, allocated(seq << 8, MemoryKind::Device));
        if seq + 1 < CALLS {
            call_with(&mut busy, seq + 1, Effect::Freed { address: seq << 8 });
        }
    }

    assert!(path.metadata().unwrap().len() <= 1 << 20);
    let trace = Trace::read(&path);
    assert!(trace.seqs().eq([1, 4, 6].into_iter().chain(CALLS - 1000..CALLS)));
    assert_eq!(trace.end.lacking, CALLS - 1003);
}

#[test]
fn a_mapping_outlives_a_reset() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), Some(10));
    let mut lane = spool.lane();
    call_with(&mut lane, 0, allocated(0x10, MemoryKind::Mapped));
    call_with(&mut lane, 1, Effect::Reset { device: 0 });
    (2..10_000).for_each(|seq| plain_call(&mut lane, seq, 1));
    assert!(Trace::read(&path).seqs().eq([0].into_iter().chain(9990..10_000)));
}

#[test]
fn it_can_be_read_while_it_is_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, path) = create(folder.path(), Some(2000));
    let mut lane = spool.lane();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| (0..30).all(|_| Trace::read(&path).seqs().is_sorted()));
        (0..).take_while(|_| !reader.is_finished()).for_each(|seq| plain_call(&mut lane, seq, 1));
        assert!(reader.join().unwrap());
    });
}
