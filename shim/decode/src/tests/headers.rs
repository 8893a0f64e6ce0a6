//! Has the C compiler compare `abi` with CUDA's headers.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::abi::{CONSTANT_FACTS, LAYOUT_FACTS};

/// Things that are read through the declaration or the constant of another.
const EQUIVALENTS: &[&str] = &[
    "offsetof(CUmemAllocationProp, type) == offsetof(CUmemPoolProps, allocType)",
    "offsetof(CUmemAllocationProp, location) == offsetof(CUmemPoolProps, location)",
    "offsetof(CUDA_MEMCPY3D, srcPitch) == offsetof(CUDA_MEMCPY3D_PEER, srcPitch)",
    "offsetof(CUDA_MEMCPY3D, dstPitch) == offsetof(CUDA_MEMCPY3D_PEER, dstPitch)",
    "sizeof(CUDA_MEMCPY3D) == sizeof(CUDA_MEMCPY3D_PEER)",
    "offsetof(CUmemcpy3DOperand, op.ptr.rowLength) == offsetof(CUmemcpy3DOperand, op.array.offset.x)",
    "offsetof(CUmemcpy3DOperand, op.ptr.layerHeight) == offsetof(CUmemcpy3DOperand, op.array.offset.y)",
    "sizeof(struct cudaMemcpy3DBatchOp) == sizeof(CUDA_MEMCPY3D_BATCH_OP)",
    "offsetof(struct cudaMemcpy3DBatchOp, extent) == offsetof(CUDA_MEMCPY3D_BATCH_OP, extent)",
    "(int)cudaMemcpyOperandTypeArray == CU_MEMCPY_OPERAND_TYPE_ARRAY",
    "sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute)",
    "(int)cudaLaunchAttributeCooperative == CU_LAUNCH_ATTRIBUTE_COOPERATIVE",
    "(int)cudaLaunchAttributeClusterDimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION",
    "offsetof(CUlaunchAttributeValue, programmaticEvent.event) == 0",
    "offsetof(CUlaunchAttributeValue, launchCompletionEvent.event) == 0",
    "(int)cudaMemLocationTypeDevice == CU_MEM_LOCATION_TYPE_DEVICE",
    "(int)cudaMemAdviseSetAccessedBy == CU_MEM_ADVISE_SET_ACCESSED_BY",
    "(int)cudaDevAttrConcurrentManagedAccess == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS",
    "cudaCpuDeviceId == CU_DEVICE_CPU",
    "cudaMemAttachHost == CU_MEM_ATTACH_HOST",
    "cudaMemAttachSingle == CU_MEM_ATTACH_SINGLE",
    "(long long)cudaStreamPerThread == (long long)CU_STREAM_PER_THREAD",
];

#[test]
fn layouts_and_constants_match() {
    let toolchain = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/toolchain");
    let root = Command::new(toolchain).arg("13").stderr(Stdio::inherit()).output().unwrap();
    assert!(root.status.success());
    let include = format!("{}/include", String::from_utf8(root.stdout).unwrap().trim());

    let layouts = LAYOUT_FACTS.iter().map(|(expression, value)| format!("{expression} == {value}"));
    let constants = CONSTANT_FACTS.iter().map(|(name, value)| format!("(long long){name} == {value}"));
    let facts = layouts.chain(constants).chain(EQUIVALENTS.iter().map(|&fact| fact.to_owned()));
    let assertions: String = facts.map(|fact| format!("_Static_assert({fact}, \"{fact}\");\n")).collect();

    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-I", &include, "-x", "c", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let includes = "#include <stddef.h>\n#include <cuda.h>\n#include <cuda_runtime_api.h>\n";
    write!(compiler.stdin.take().unwrap(), "{includes}{assertions}").unwrap();
    assert!(compiler.wait().unwrap().success());
}
