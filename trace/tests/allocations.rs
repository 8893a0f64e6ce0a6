//! The tracker of allocations.

use umtrace_trace::CallLine;
use umtrace_trace::allocations::Allocations;
use umtrace_trace::schema::MemoryKind;

/// Each call lasts 5 ns, and any unmapping is of 0x200 bytes.
fn apply(allocations: &mut Allocations, time: u64, effect: &str) {
    let text = format!(
        r#"{{"type":"call","seq":{time},"api":"f","args":{{"size":512}},"status":"0","thread":1,"device":0,"time":{time},"duration":5,"stack":0,{effect}}}"#
    );
    allocations.apply(&CallLine::scan(&text).unwrap(), |_, _| {});
}

fn allocate(allocations: &mut Allocations, time: u64, address: u64, kind: &str) {
    apply(allocations, time, &format!(r#""allocated":{{"address":"{address:#x}","bytes":256,"kind":"{kind}"}}"#));
}

fn name(allocations: &Allocations, address: u64) -> Option<String> {
    allocations.find(address).map(|pointer| pointer.to_string())
}

#[test]
fn an_address_is_named_after_its_latest_owner() {
    let mut allocations = Allocations::default();
    allocate(&mut allocations, 0, 0x100, "device");
    assert_eq!(name(&allocations, 0x1ff).unwrap(), "alloc#1+255");
    assert_eq!([0xff, 0x200, u64::MAX].map(|address| name(&allocations, address)), [None, None, None]);
    apply(&mut allocations, 10, r#""freed":"0x100""#);
    assert_eq!(name(&allocations, 0x104).unwrap(), "alloc#1+4 (freed)");
    allocate(&mut allocations, 20, 0x100, "device");
    assert_eq!(name(&allocations, 0x100).unwrap(), "alloc#2");
    let seen_by = |seq| allocations.find_at(0x100, seq).unwrap().to_string();
    assert_eq!([0, 10, 15, 20].map(seen_by), ["alloc#1", "alloc#1", "alloc#1 (freed)", "alloc#2"]);
    let usage = allocations.usage()[&(Some(0), MemoryKind::Device)];
    assert_eq!((usage.live_bytes, usage.peak_bytes, usage.peak_call, usage.count), (256, 256, 0, 2));
}

#[test]
fn a_free_that_raced_an_allocation_is_of_the_older_one() {
    let mut allocations = Allocations::default();
    allocate(&mut allocations, 0, 0x100, "device");
    allocate(&mut allocations, 10, 0x100, "device");
    apply(&mut allocations, 12, r#""freed":"0x100""#);
    assert_eq!(name(&allocations, 0x100).unwrap(), "alloc#2");
    apply(&mut allocations, 20, r#""freed":"0x100""#);
    assert_eq!(allocations.live().count(), 0);
}

#[test]
fn a_reset_spares_pools_and_mappings_and_an_unmapping_covers_its_range() {
    let mut allocations = Allocations::default();
    for (index, kind) in (1..).zip(["device", "pool", "mapped", "mapped", "mapped"]) {
        allocate(&mut allocations, index * 10, index * 0x100, kind);
    }
    apply(&mut allocations, 60, r#""reset":0"#);
    apply(&mut allocations, 70, r#""freed":"0x300""#);
    assert_eq!(allocations.live().map(|block| block.number).collect::<Vec<_>>(), [2, 5]);
}
