//! Tells a pointer to one result from a pointer to an array or an input. C writes them alike, so names decide.

use super::headers::BOOKKEEPING;
use super::types::Type;

/// Arrays, which may be empty.
const ARRAYS: &str = "args attributes attrsIdxs capabilities data dataSizes dependencies dependentNodes device_arr \
    dptrs dsts extra from functions jitOptions jitOptionsValues kernelParams kernels libraryOptions \
    libraryOptionValues nodes options optionValues pBorderColor pCudaDevices pDependencies pDependentNodes \
    prefetchLocIdxs pRootNodes resources rootNodes sizes srcs to";

/// Written only when the call fails.
const FAILURE_DETAILS: &str = "errorIndex failIdx hErrorNode_out pErrorNode phErrorNode";

/// The type of the single value that `function` writes through its parameter `name`, if it does.
pub fn written_value<'a>(function: &str, name: &str, ty: &'a Type) -> Option<&'a Type> {
    let Type::Pointer { target, to_const: false } = ty else { return None };
    let is_scalar = matches!(
        **target,
        Type::Integer { bytes: 4 | 8, .. } | Type::Size | Type::DevicePointer | Type::Float | Type::Pointer { .. }
    );
    let is_listed = [ARRAYS, FAILURE_DETAILS].iter().any(|list| list.split_whitespace().any(|listed| listed == name));
    // EGL stream functions take even their inputs by pointer.
    let is_egl_input = function.contains("EGLStream") && !function.contains("Connect") && name != "pCudaResource";
    let only_registers = BOOKKEEPING.contains(&function) && function.contains("Register");
    (is_scalar && !is_listed && !is_egl_input && !only_registers).then_some(target)
}
