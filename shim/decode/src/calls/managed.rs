//! Prefetching, advising and attaching managed memory.

use umtrace_engine::op::{Action, Attachment, Claim, Op, Shape, Side};

use super::{Row, alone, early};
use crate::abi;
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    early(&["cuMemPrefetchAsync"], prefetch),
    early(&["cuMemAdvise"], advise),
    early(&["cuStreamAttachMemAsync"], attach),
    alone(&["cudaMemPrefetchAsync"], prefetch),
    alone(&["cudaMemAdvise"], advise),
    alone(&["cudaStreamAttachMemAsync"], attach),
];

fn on_range(call: &mut Call, action: Action) -> Option<()> {
    let [address, bytes] = call.arguments();
    call.transfer(action, Side::at(address, Claim::Any), Shape::linear(bytes))
}

fn prefetch(call: &mut Call) -> Option<()> {
    on_range(call, Action::Prefetch { device: call.location(2) })
}

fn advise(call: &mut Call) -> Option<()> {
    let names_device = matches!(
        call.argument(2) as u32,
        abi::ADVISE_SET_PREFERRED_LOCATION | abi::ADVISE_SET_ACCESSED_BY | abi::ADVISE_UNSET_ACCESSED_BY
    );
    on_range(call, Action::Advise { device: call.location(3).filter(|_| names_device) })
}

fn attach(call: &mut Call) -> Option<()> {
    let [_, address, _, flags] = call.arguments();
    let attachment = match flags as u32 {
        abi::ATTACH_GLOBAL => Attachment::Global,
        abi::ATTACH_HOST => Attachment::Host,
        abi::ATTACH_SINGLE => Attachment::Single,
        _ => return call.emit(Op::UseStream(call.stream())),
    };
    call.emit(Op::Attach { address, stream: call.stream(), attachment })
}
