//! Findings for unit tests.

use serde_json::json;

use crate::schema::Finding;

pub fn finding() -> Finding {
    let file = "/project/src/solver.cu";
    let record = json!({
        "id": 0, "rule": "extent-overflow", "severity": "error", "count": 1, "call": 2, "stack": 1,
        "message": "cudaMemcpy writes 8 bytes into an allocation of 4", "help": "copy less",
        "returned": "cudaErrorInvalidValue", "kernel": "scale<float>", "api": "cudaMemcpy",
        "label": "starts at offset 0",
        "location": {
            "file": file, "line": 88, "source": "  cudaMemcpy(u, host, 8, kind);  // upload",
            "function": "Solver::upload(int)", "function_offset": "0x2a",
            "module": "/project/libsolver.so.1", "offset": "0x112a",
            "callers": [{"function": "main", "module": "/project/app", "offset": "0x2000"}],
        },
        "related": [{
            "label": "allocated here", "call": 1, "stack": 0,
            "location": {"file": file, "line": 71, "source": "  cudaMalloc(&u, 4);"},
        }],
    });
    serde_json::from_value(record).unwrap()
}

pub fn without_lines(mut finding: Finding) -> Finding {
    (finding.location.file, finding.location.line, finding.location.source) = (None, None, None);
    finding
}
