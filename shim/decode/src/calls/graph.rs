//! Stream capture and graphs.

use umtrace_engine::op::Op;

use super::{Row, early, late};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    early(&["cuStreamBeginCapture"], |call| call.emit(Op::BeginCapture(call.stream()))),
    early(&["cuStreamBeginCaptureToGraph"], capture_into_graph),
    early(&["cuStreamEndCapture"], end_capture),
    late(&["cuGraphInstantiate", "cuGraphInstantiateWithFlags", "cuGraphInstantiateWithParams"], instantiate),
    early(&["cuGraphLaunch"], |call| {
        call.emit(Op::LaunchGraph { executable: call.argument(0), stream: call.stream() })
    }),
    early(&["cuGraphDestroy", "cuGraphExecDestroy"], |call| call.emit(Op::DestroyGraph(call.argument(0)))),
    late(&["cuGraphCreate", "cuGraphClone"], |call| edit(call, call.output(0))),
    late(EDITS_FIRST_ARGUMENT, |call| edit(call, Some(call.argument(0)))),
    late(EDITS_SECOND_ARGUMENT, |call| edit(call, Some(call.argument(1)))),
    late(EDITS_A_NODE, |call| edit(call, None)),
];

const EDITS_FIRST_ARGUMENT: &[&str] = &[
    "cuGraphAddDependencies",
    "cuGraphExecBatchMemOpNodeSetParams",
    "cuGraphExecChildGraphNodeSetParams",
    "cuGraphExecEventRecordNodeSetEvent",
    "cuGraphExecEventWaitNodeSetEvent",
    "cuGraphExecExternalSemaphoresSignalNodeSetParams",
    "cuGraphExecExternalSemaphoresWaitNodeSetParams",
    "cuGraphExecHostNodeSetParams",
    "cuGraphExecKernelNodeSetParams",
    "cuGraphExecMemcpyNodeSetParams",
    "cuGraphExecMemsetNodeSetParams",
    "cuGraphExecNodeSetParams",
    "cuGraphExecUpdate",
    "cuGraphNodeSetEnabled",
    "cuGraphRemoveDependencies",
];

const EDITS_SECOND_ARGUMENT: &[&str] = &[
    "cuGraphAddBatchMemOpNode",
    "cuGraphAddChildGraphNode",
    "cuGraphAddEmptyNode",
    "cuGraphAddEventRecordNode",
    "cuGraphAddEventWaitNode",
    "cuGraphAddExternalSemaphoresSignalNode",
    "cuGraphAddExternalSemaphoresWaitNode",
    "cuGraphAddHostNode",
    "cuGraphAddKernelNode",
    "cuGraphAddMemAllocNode",
    "cuGraphAddMemFreeNode",
    "cuGraphAddMemcpyNode",
    "cuGraphAddMemsetNode",
    "cuGraphAddNode",
    "cuGraphConditionalHandleCreate",
];

const EDITS_A_NODE: &[&str] = &[
    "cuGraphBatchMemOpNodeSetParams",
    "cuGraphDestroyNode",
    "cuGraphEventRecordNodeSetEvent",
    "cuGraphEventWaitNodeSetEvent",
    "cuGraphExternalSemaphoresSignalNodeSetParams",
    "cuGraphExternalSemaphoresWaitNodeSetParams",
    "cuGraphHostNodeSetParams",
    "cuGraphKernelNodeCopyAttributes",
    "cuGraphKernelNodeSetAttribute",
    "cuGraphKernelNodeSetParams",
    "cuGraphMemcpyNodeSetParams",
    "cuGraphMemsetNodeSetParams",
    "cuGraphNodeSetParams",
];

fn edit(call: &mut Call, graph: Option<u64>) -> Option<()> {
    call.require_success()?;
    call.emit(Op::EditGraph(graph))
}

/// The captured work depends on nodes that the graph already has.
fn capture_into_graph(call: &mut Call) -> Option<()> {
    call.emit(Op::BeginCapture(call.stream()));
    edit(call, Some(call.argument(1)))?;
    call.emit(Op::UnseenOrder(call.stream()))
}

/// The capture ends even if the program does not ask for the graph.
fn end_capture(call: &mut Call) -> Option<()> {
    call.emit(Op::EndCapture { stream: call.stream(), graph: call.output(1).unwrap_or(0) })
}

fn instantiate(call: &mut Call) -> Option<()> {
    call.emit(Op::Instantiate { executable: call.output(0)?, graph: call.argument(1) })
}
