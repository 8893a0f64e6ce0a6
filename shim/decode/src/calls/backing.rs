//! Pools and physical memory: which device holds them, and which devices may reach them.

use umtrace_engine::op::Op;

use super::{Row, late};
use crate::abi::{self, Access, BackingProperties, Location};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    late(&["cuMemPoolCreate"], |call| from_properties(call, 1)),
    late(&["cuMemCreate"], |call| from_properties(call, 2)),
    late(&["cuDeviceGetDefaultMemPool", "cuDeviceGetMemPool"], pool_of_device).incidental(),
    late(&["cuMemGetDefaultMemPool", "cuMemGetMemPool"], pool_at_location).incidental(),
    late(&["cuMemPoolImportFromShareableHandle", "cuMemImportFromShareableHandle", "cuMulticastCreate"], elsewhere),
    late(&["cuMemPoolSetAccess"], grant_pool),
    late(&["cuMemSetAccess"], grant_range),
];

fn create(call: &mut Call, device: Option<u32>) -> Option<()> {
    call.emit(Op::CreateBacking { handle: call.output(0)?, device })
}

/// Managed memory belongs to no device, whichever one it prefers.
fn home(kind: u32, location: Location) -> Option<u32> {
    location.device().filter(|_| kind == abi::ALLOCATION_PINNED)?.try_into().ok()
}

fn from_properties(call: &mut Call, position: usize) -> Option<()> {
    let BackingProperties { kind, location, .. } = call.input(position)?;
    create(call, home(kind, location))
}

fn pool_of_device(call: &mut Call) -> Option<()> {
    create(call, call.argument(1).try_into().ok())
}

fn pool_at_location(call: &mut Call) -> Option<()> {
    create(call, home(call.argument(2) as u32, call.input(1)?))
}

fn elsewhere(call: &mut Call) -> Option<()> {
    create(call, None)
}

fn grant_pool(call: &mut Call) -> Option<()> {
    let [pool, list, count] = call.arguments();
    grant_each(call, list, count, |device, allowed| Op::GrantPool { pool, device, allowed })
}

fn grant_range(call: &mut Call) -> Option<()> {
    let [address, bytes, list, count] = call.arguments();
    grant_each(call, list, count, |device, allowed| Op::GrantRange { address, bytes, device, allowed })
}

fn grant_each(call: &mut Call, list: u64, count: u64, grant: impl Fn(u32, bool) -> Op<'static>) -> Option<()> {
    call.require_success()?;
    for index in 0..count {
        let Access { location, flags } = call.reader.element(list, index)?;
        if let Some(device) = location.device() {
            call.emit(grant(device as u32, flags != abi::ACCESS_NONE));
        }
    }
    Some(())
}
